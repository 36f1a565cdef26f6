"""How a waiting run stands with each of its candidates."""

import time

from tpustack.formatting import format_duration
from tpustack.record.ledger import Ledger
from tpustack.record.plan import Machine, Request
from tpustack.supervisor.regions.egress import Egress


def answers(ledger: Ledger, requests: dict[str, Request], run_id: str) -> list[tuple[str, str]]:
    run, request = ledger.runs.get(run_id), requests.get(run_id)
    if run is None or request is None or run.files.finished or run.awaited_stage or not request.has_choices:
        return []
    egress, now = Egress(ledger, requests), time.time()
    asked = run.open_attempt.lease.candidate if run.open_attempt else None

    def standing(machine: Machine) -> str:
        last = ledger.cooling.get(machine.candidate.name)
        if machine.candidate == asked:
            next_try = "being asked now"
        elif obstacle := egress.obstacle(run, machine.bucket):
            next_try = f"not tried, because {obstacle}"
        elif last and last.until > now:
            next_try = f"next try in {format_duration(last.until - now)}, or sooner if all the others refuse"
        else:
            next_try = "next try in its turn"
        if last and last.answer:
            return f"{next_try}; {format_duration(max(now - last.at, 0))} ago: {last.answer}"
        return next_try

    return [(machine.candidate.name, standing(machine)) for machine in request.machines]

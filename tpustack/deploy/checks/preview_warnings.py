"""What a preview says when going ahead would cut a live run short."""

import time
from collections.abc import Iterator

from tpustack.deploy.checks.preflight import Preflight
from tpustack.deploy.requests import Launch
from tpustack.record.lease import Lease
from tpustack.record.ledger import ENDED, Ledger, Run
from tpustack.record.plan import Limits, Request
from tpustack.supervisor.rules.budget import Budget

NAMED = 3
_RESUMES = "It resumes from its last checkpoint."


def _what_changed(lease: Lease, request: Request) -> str:
    if any(each.candidate == lease.candidate for each in request.machines):
        return "Its runtime, disk, network or another of its settings is different"
    return f"It was {lease.candidate}, and will be {request.machine.candidate}"


def why_all_go(going: list[str]) -> str:
    return f"the stack no longer has {going[0].rpartition('/')[2]}, which its machines may use"


def where(runs: list[Run]) -> str:
    def one(run: Run) -> str:
        step, whose = run.metrics.get("step"), f" of {run.owner}" if run.ticket else ""
        return f"run {run.id}{whose} " + (f"while it is {run.state}" if step is None else f"at step {step:,.0f}")

    more = f" and {len(runs) - NAMED:,} more" if len(runs) > NAMED else ""
    return ", ".join(map(one, runs[:NAMED])) + more


def live_runs(ledger: Ledger) -> list[Run]:
    """Those that have a machine come first."""
    return sorted((run for run in ledger.runs.values() if run.state not in ENDED), key=lambda run: not run.current)


def run_ending_warnings(launch: Launch, limits: Limits, going: list[str], found: Preflight) -> Iterator[str]:
    """`going` is what replaces the Guard."""
    ledger = found.deployed_ledger
    if ledger is None:
        return
    wanted = {request.id: request for request in launch.requests}
    live = live_runs(ledger)
    continued = {request.job.resume_from for request in launch.requests}
    if ended := [run for run in live if run.id not in wanted and not run.awaited_stage]:
        first, successors = ended[0], [each for each in launch.requests if each.stage == ended[0].stage]
        if len(successors) == 1 == sum(run.stage == first.stage for run in live) and first.id not in continued:
            line = f" to the stage {first.stage}:\n  resumeFrom" if first.stage else ":\n  tpustack:resumeFrom"
            yield (
                f"The job has changed, so this ends {where([first])} and starts "
                f"{successors[0].id}. To resume from its checkpoint, add{line}: {first.id}"
            )
        else:
            yield f"The job has changed, so this ends {where(ended)}. The checkpoints stay."
    yield from of_runs_that_stay(live, wanted, going, Budget(limits, time.time(), ledger.cost))


def of_runs_that_stay(live: list[Run], wanted: dict[str, Request], going: list[str], budget: Budget) -> Iterator[str]:
    kept = [run for run in live if run.id in wanted and run.open_attempt]
    changed_machines = [run for run in kept if not wanted[run.id].machine_with(run.attempts[-1].lease.shape)]
    if going and kept:
        yield f"Every machine goes, because {why_all_go(going)}. This ends {where(kept)} for now. {_RESUMES}"
    elif changed_machines:
        why = _what_changed(changed_machines[0].attempts[-1].lease, wanted[changed_machines[0].id])
        yield f"The machine changed, so this ends {where(changed_machines)} for now. {why}. {_RESUMES}"
    over = {run.id: reached for run in live if run.id in wanted and (reached := budget.exceeded(run))}
    if over:
        reached = next(iter(over.values()))
        runs = [run for run in live if run.id in over]
        yield f"With this {reached.setting}, {reached.sentence}, so this ends {where(runs)}."

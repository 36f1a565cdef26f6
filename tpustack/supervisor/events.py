"""One line of JSON for each decision. Cloud Logging keeps them, and reads their `severity` and `message`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from tpustack.record.ledger import Ledger, Run

Event = dict[str, Any]


def event(name: str, message: str, severity: str = "INFO", **facts: Any) -> Event:
    return {"severity": severity, "event": name, "message": message, **facts}


def of_action(name: str, slot: str, error: str, **facts: Any) -> Event:
    if error:
        return event(name, f"{name} {slot} failed: {error}", "WARNING", slot=slot, error=error, **facts)
    return event(name, f"{name} {slot}", slot=slot, **facts)


def utc(when: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(when))


def changes(before: Ledger, after: Ledger) -> Iterator[Event]:
    for run in after.runs.values():
        earlier = before.runs.get(run.id) or Run(run.id)
        if _standing(run) != _standing(earlier):
            yield _of_run(run)
    if after.trouble and after.trouble != before.trouble:
        yield event("trouble", after.trouble, "WARNING")


def moves(before: Ledger, after: Ledger) -> Iterator[Event]:
    for run in after.runs.values():
        files, earlier = run.files, (before.runs.get(run.id) or run).files
        if (files.bucket, files.egress_cost, files.progress) != (earlier.bucket, earlier.egress_cost, earlier.progress):
            message = files.progress or f"its files are in gs://{files.bucket or after.bucket}"
            yield event("copy", f"run {run.id}: {message}", run=run.id, egress_cost=round(files.egress_cost, 4))


def _standing(run: Run) -> tuple[Any, ...]:
    if not run.attempts:
        return (run.state,)
    lease = run.attempts[-1].lease
    return run.state, len(run.attempts), run.phase, lease.is_billing, lease.hourly, lease.candidate


def _of_run(run: Run) -> Event:
    facts: Event = {"run": run.id, "state": run.state, "reason": run.reason, "cost": round(run.cost, 4)}
    if run.attempts:
        attempt = run.attempts[-1]
        facts |= {"attempt": attempt.number, "phase": attempt.phase.value}
        facts |= {"slot": attempt.lease.slot, "lease": attempt.lease.phase.value, "hourly": attempt.lease.hourly}
        facts |= {"candidate": attempt.lease.candidate.name, "reused": attempt.lease.reused}
    return event("run", f"run {run.id} is {run.state}", **facts)

"""Runs that are over leave the ledger, and only their sums stay. One comes back when a plan names it again."""

from __future__ import annotations

from dataclasses import replace

from tpustack.record.ledger import Ledger, Run
from tpustack.record.timeouts import Timeouts


def with_returning(ledger: Ledger, runs: dict[str, Run]) -> Ledger:
    """Only a run that was over can have left, and a job can write any status."""
    returning = {run.id: run for run in runs.values() if run.is_over and run.id not in ledger.runs}
    past = ledger.past
    for run in returning.values():
        past = past.minus(run)
    return replace(ledger, runs={**ledger.runs, **returning}, past=past)


def let_go(ledger: Ledger, before: Ledger, published: set[str], timeouts: Timeouts) -> None:
    """Edits `ledger`, which is the decision's own copy. A run stays while its last request may bring a machine."""
    for run_id in sorted(published):
        run = ledger.runs[run_id]
        lease = run.attempts[-1].lease if run.attempts else None
        may_come = lease and not lease.is_answered and (ledger.ticked_at or 0) - lease.watched_at < timeouts.boot
        if run == before.runs[run_id] and not may_come:
            ledger.past = ledger.past.plus(ledger.runs.pop(run_id))

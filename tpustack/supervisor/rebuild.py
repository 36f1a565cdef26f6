"""A new ledger, with the stack's past runs in it. They come from their public copies in the results bucket."""

from __future__ import annotations

from tpustack.record.buckets import Results
from tpustack.record.candidate import NO_CANDIDATE
from tpustack.record.ledger import ENDED, Ledger, Run
from tpustack.record.plan import LedgerSeed, Place
from tpustack.supervisor.rules import transitions


def from_results(seed: LedgerSeed, epoch: str, results: Results, now: float) -> Ledger:
    """A run's status and the board each fill in for the other. A run whose folder was erased is forgotten."""
    runs = {status.id: status.history for status in results.statuses(seed.stack)}
    board = results.board(seed.stack).get_or_none()
    folders = set(results.run_ids()) if board else set()
    for run in board.runs.values() if board else ():
        known = runs.get(run.id)
        if (known and _age(run) > _age(known)) or (not known and (run.id in folders or run.current)):
            runs[run.id] = run
    ledger = Ledger(seed.stack, epoch, seed.bucket, [], runs, index=results.index_or_none(seed.stack))
    ledger.take_seed(seed)
    ledger.stocked = sorted({bucket for run in runs.values() for bucket in run.files.copies})
    settle_leases(ledger, now)
    return ledger


def settle_leases(ledger: Ledger, now: float) -> None:
    """End the attempts of an earlier Guard, which deleted their machines. Their reports are read once more."""
    slots = {slot.name: slot for slot in ledger.slots}
    held: set[str] = set()
    for run in sorted(ledger.runs.values(), key=lambda run: -run.current.lease.opened_at if run.current else 0):
        attempt = run.current
        if attempt is None:
            continue
        lease = attempt.lease
        if lease.epoch == ledger.epoch and lease.slot in slots.keys() - held:
            held.add(lease.slot)
            if lease.candidate != NO_CANDIDATE:
                slots[lease.slot] = slots[lease.slot].at(Place(lease.kind, lease.zone))
            continue
        if run.state not in ENDED:
            transitions.end(run, transitions.BY_STACK, now)
        attempt.ended_at = attempt.ended_at or now
        lease.released, lease.hold_until, lease.offered_at = True, None, None
        attempt.reports_unread = True
    ledger.slots = list(slots.values())
    ledger.note_places((), ())


def _age(run: Run) -> tuple[int, int, float, float, float]:
    return len(run.attempts), run.endings, run.seconds, run.waited, run.files.egress_cost

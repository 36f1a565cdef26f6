"""A new ledger, with the stack's past runs in it. They come from their public copies in the results bucket."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tpustack.record.buckets import Results
from tpustack.record.candidate import NO_CANDIDATE
from tpustack.record.lease import LeaseEvent
from tpustack.record.ledger import ENDED, Board, Ledger, Past, Run
from tpustack.record.plan import LedgerSeed, Place
from tpustack.supervisor.rules import transitions


def from_results(seed: LedgerSeed, epoch: str, results: Results, now: float, named: Sequence[str] = ()) -> Ledger:
    """`named` are the plan's runs, which may be newer than the board. Of a deleted run, only the cost stays."""
    board = results.board(seed.stack).get_or_none() or _board_from_statuses(results, seed.stack)
    runs, past = dict(board.runs), board.past
    histories = results.histories(seed.stack, {*runs, *named})
    for run_id in sorted(runs.keys() - histories.keys() - set(board.behind)):
        if runs[run_id].is_over and not results.store.stat(results.run(run_id).status.name):
            past = past.plus(runs.pop(run_id))
    for run in histories.values():
        is_newer = _age(run) > _age(runs[run.id]) if run.id in runs else not (run.is_over and board.past.runs)
        if is_newer:
            runs[run.id] = run
    ledger = Ledger(seed.stack, epoch, seed.bucket, [], runs, past, index=results.index_or_none(seed.stack))
    ledger.take_seed(seed)
    ledger.stocked = sorted({bucket for run in runs.values() for bucket in run.files.copies})
    settle_leases(ledger, now)
    return ledger


def _board_from_statuses(results: Results, stack: str) -> Board:
    runs = [status.history for status in results.statuses(stack)]
    past = functools.reduce(Past.plus, (run for run in runs if run.is_over), Past())
    return Board({run.id: run for run in runs if not run.is_over}, past=past)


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
        lease.counted_seconds, lease.counted_cost = lease.seconds, lease.cost
        lease.on(LeaseEvent.RELEASE)
        lease.hold_until = lease.offered_at = None
        attempt.reports_unread = True
    ledger.slots = list(slots.values())
    ledger.note_places((), ())


def _age(run: Run) -> tuple[int, int, float, float, float]:
    return len(run.attempts), run.endings, run.seconds, run.waited, run.files.egress_cost

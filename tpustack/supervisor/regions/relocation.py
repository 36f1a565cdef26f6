"""One tick's work on the files of runs that change their region: measure, pay, copy, and remove old copies.

The price of what a tick may copy is put into the ledger first, and what it did not copy is given back. So a tick that
dies counts too much against `maxEgress`, and never too little.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tpustack.cloud import parallel
from tpustack.cloud.api import ApiError, retry
from tpustack.record.buckets import Control, Results
from tpustack.record.ledger import ENDED, Ledger, Run
from tpustack.record.plan import HOME, Request
from tpustack.record.timeouts import FUNCTION_TIMEOUT
from tpustack.supervisor.regions import missing_files
from tpustack.supervisor.regions.bucket_copy import PART, Copier
from tpustack.supervisor.regions.egress import Egress, destination, inputs_key
from tpustack.supervisor.regions.missing_files import Difference, Transfer

WORK_SECONDS = FUNCTION_TIMEOUT - 10  # from the start of the tick
MOST_BYTES = 256 * PART  # in one tick
MOST_RUNS = 32
MOST_PARTIAL_COPIES = 100


@dataclass
class Chores:
    moves: dict[str, str]  # by run, the bucket to copy to
    measures: list[str]  # runs whose files have changed since they were priced
    removals: list[tuple[str, str]]  # a bucket, and the run whose copy goes; no run means all of the bucket

    @classmethod
    def of(cls, ledger: Ledger, requests: dict[str, Request]) -> Chores:
        egress, runs = Egress(ledger, requests), list(ledger.runs.values())
        wanted = [(run, bucket) for run in runs if (bucket := destination(run)) is not None]
        wanted.sort(key=lambda pair: pair[0].current is None)  # a machine that waits is billed
        at_rest = [run for run in runs if run.state in ENDED and not run.current and run.files.bucket == HOME]
        removals = [(bucket, run.id) for run in at_rest for bucket in run.files.copies]
        if len(at_rest) == len(runs):
            removals = [(bucket, "") for bucket in {*ledger.stocked, *(bucket for bucket, _ in removals)}]
        return cls(
            moves=dict([(run.id, bucket) for run, bucket in wanted if egress.allows(run, bucket)][:MOST_RUNS]),
            measures=[run.id for run in runs if run.id in requests and _needs_measuring(run)][:MOST_RUNS],
            removals=removals[:MOST_RUNS],
        )

    def __bool__(self) -> bool:
        return bool(self.moves or self.measures or self.removals)


def _last_worked(run: Run) -> int:
    """The last attempt that has ended, and may have written files."""
    ended = (each for each in run.attempts if not each.open and not each.awaits_copy)
    return max((each.number for each in ended if each.lease.booted_at), default=0)


def _needs_measuring(run: Run) -> bool:
    is_waiting = run.state not in ENDED and not run.files.finished and not (run.current and run.current.started)
    has_just_ended = run.state not in ENDED and run.current is not None and not run.current.open
    return (is_waiting or has_just_ended) and run.files.measured_after != _last_worked(run)


@dataclass
class Move:
    run: Run  # as it was when its files were listed
    bucket: str
    found: Difference | None = None
    error: str = ""
    approved: bool = False
    allowed: list[tuple[Transfer, int, float]] = field(default_factory=list)  # with its bytes, and the price of one
    billed: float = 0.0
    has_progressed: bool = False
    has_arrived: bool = False

    @property
    def charged(self) -> float:
        return sum(count * price for _, count, price in self.allowed)

    def is_still_for(self, run: Run) -> bool:
        before = self.run
        same_files = len(run.attempts) == len(before.attempts) and run.files.bucket == before.files.bucket
        return same_files and destination(run) == self.bucket


class Mover:
    def __init__(
        self,
        control: Control,
        results: Results,
        ledger: Ledger,
        requests: dict[str, Request],
        clock: Callable[[], float],
    ) -> None:
        """`ledger` is the one that this tick has stored."""
        self._control, self._results, self._ledger, self._requests = control, results, ledger, requests
        self._clock, self._started = clock, ledger.ticked_at or clock()
        self._copier = Copier(ledger.partial_copies, lambda: clock() - self._started < WORK_SECONDS)
        self._has_turn = False
        self._removals: list[tuple[str, str]] = []

    def work(self, chores: Chores) -> bool:
        """Returns whether the ledger has changed."""
        if self._ledger.copying_until > self._clock():
            return False
        moves = parallel.each(self._compare, [Move(self._ledger.runs[run], to) for run, to in chores.moves.items()])
        measured = parallel.each(self._measure, [each for each in chores.measures if each not in chores.moves])
        self._change_ledger(lambda ledger: self._begin(ledger, moves, measured, chores))
        if not self._has_turn:
            return False
        approved = [move for move in moves if move.approved]
        self._copy(approved)
        removed = [each for each in self._removals if self._remove(*each)]
        self._change_ledger(lambda ledger: self._end(ledger, approved, removed))
        return True

    def _change_ledger(self, edit: Callable[[Ledger], None]) -> None:
        """This tick has just written the ledger, and Cloud Storage takes about one write a second."""

        def is_too_soon(error: ApiError, failures: int) -> bool:
            return "rate limit" in error.message and failures < 4

        retry(lambda: self._control.ledger.change(edit), is_too_soon)

    # Reading

    def _compare(self, move: Move) -> Move:
        try:
            move.found = missing_files.difference(self._results, move.run, self._requests.get(move.run.id), move.bucket)
        except ApiError as error:
            move.found, move.error = None, str(error)
        return move

    def _measure(self, run_id: str) -> list[Move]:
        """Against each bucket that has some of the files. Any other would need them all."""
        run = self._ledger.runs[run_id]
        return [self._compare(Move(run, bucket)) for bucket in dict.fromkeys([HOME, *run.files.copies])]

    def _quote(self, move: Move, egress: Egress) -> float:
        crossing = move.found.crossing if move.found else []
        return sum(self._copier.missing(each) * egress.price(each.priced_from, move.bucket) for each in crossing)

    # The first change of the ledger. It is made again if another tick has changed the ledger meanwhile.

    def _begin(self, ledger: Ledger, moves: list[Move], measured: list[list[Move]], chores: Chores) -> None:
        self._has_turn = (ledger.copying_until, ledger.epoch) == (self._ledger.copying_until, self._ledger.epoch)
        if not self._has_turn:
            return
        ledger.copying_until = self._clock() + FUNCTION_TIMEOUT
        self._removals = [each for each in Chores.of(ledger, self._requests).removals if each in chores.removals]
        prices = Egress(ledger, self._requests)
        for compared in measured:
            if (home := compared[0].found) and all(each.found for each in compared):
                quotes = {each.bucket: self._quote(each, prices) for each in compared}
                after = _last_worked(compared[0].run)
                ledger.runs[compared[0].run.id].note_files(size=home.size, quotes=quotes, measured_after=after)
        planned: dict[str, int] = {}
        for move in moves:
            move.approved, move.allowed = move.is_still_for(ledger.runs[move.run.id]), []
            if move.approved and move.found:
                self._charge(ledger, move, move.found, planned)

    def _charge(self, ledger: Ledger, move: Move, found: Difference, planned: dict[str, int]) -> None:
        """`planned` has the bytes that this tick will copy. The runs of a sweep share their inputs."""
        run, prices = ledger.runs[move.run.id], Egress(ledger, self._requests)
        unplanned = [each for each in found.crossing if each.key not in planned]
        quote = sum(self._copier.missing(each) * prices.price(each.priced_from, move.bucket) for each in unplanned)
        run.note_files(size=found.size, quotes={**run.files.quotes, move.bucket: quote})
        move.approved = Egress(ledger, self._requests).allows(run, move.bucket)
        if not move.approved:
            return
        room = MOST_BYTES - sum(planned.values())
        for each in unplanned:
            if room >= min(missing := self._copier.missing(each), PART):
                planned[each.key] = min(missing, room)
                room -= planned[each.key]
                move.allowed.append((each, planned[each.key], prices.price(each.priced_from, move.bucket)))
        _pay(run, move.bucket, move.charged)
        if move.bucket != HOME:
            ledger.stocked.setdefault(move.bucket, "")
            run.note_files(copies=list(dict.fromkeys([*run.files.copies, move.bucket])))

    # Writing

    def _copy(self, moves: list[Move]) -> None:
        for move in moves:  # first, as the objects that they are copied from may be replaced next
            if move.found and move.found.crossing:
                self._copier.copy_within(move.found)
        work = [(move, *each) for move in moves for each in move.allowed]
        for (move, _, _, price), copied in zip(
            work, parallel.each(lambda each: self._copier.copy(each[1], each[2]), work), strict=True
        ):
            move.billed += copied.billed * price
            move.has_progressed |= copied.billed > 0 and not copied.error
            move.error = move.error or copied.error
        for move in moves:
            if move.found and move.found.crossing and not move.error:
                self._compare(move)
            if move.found and not move.found.crossing:
                try:
                    move.has_arrived = self._copier.complete(move.found, self._results.in_bucket(move.bucket).store)
                except ApiError as error:
                    move.error = str(error)

    def _remove(self, bucket: str, run_id: str) -> bool:
        there = self._results.in_bucket(bucket)
        try:
            items = list(there.store.listing(there.run(run_id).prefix if run_id else ""))
            return self._copier.delete(there.store, items)
        except ApiError as error:
            return error.status == 404

    # The second change of the ledger

    def _end(self, ledger: Ledger, moves: list[Move], removed: list[tuple[str, str]]) -> None:
        now = self._clock()
        ledger.copying_until = now
        ledger.partial_copies = dict(list(self._copier.partial_copies.items())[-MOST_PARTIAL_COPIES:])
        for move in moves:
            run = ledger.runs[move.run.id]
            _pay(run, move.bucket, move.billed - move.charged)
            if move.has_arrived and move.is_still_for(run):
                self._arrive(ledger, run, move.bucket)
            elif move.error and not move.has_progressed:
                since = run.files.failing_since or now
                run.note_files(progress=f"its files cannot be copied: {move.error[:300]}", failing_since=since)
            elif move.found:
                left = sum(map(self._copier.missing, move.found.crossing))
                run.note_files(progress=f"{left / 1e9:,.1f} GB are left to copy", failing_since=None)
        for bucket, run_id in removed:
            for run in [ledger.runs[run_id]] if run_id else ledger.runs.values():
                if bucket in run.files.copies:
                    run.note_files(copies=[each for each in run.files.copies if each != bucket], quotes={})
            if not run_id:
                ledger.stocked.pop(bucket, None)

    def _arrive(self, ledger: Ledger, run: Run, bucket: str) -> None:
        run.note_files(bucket=bucket, quotes={}, progress="", failing_since=None)
        if run.current:
            run.current.awaits_copy = False
        if bucket != HOME and run.id in self._requests:
            ledger.stocked[bucket] = inputs_key(self._requests[run.id])


def _pay(run: Run, bucket: str, dollars: float) -> None:
    """What is paid for is no longer part of the quote."""
    quotes = dict(run.files.quotes)
    if bucket in quotes:
        quotes[bucket] = max(round(quotes[bucket] - dollars, 12), 0.0)
    run.note_files(egress_cost=max(run.files.egress_cost + dollars, 0.0), quotes=quotes)

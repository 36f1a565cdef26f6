"""The work on files in other regions that a ledger calls for."""

from __future__ import annotations

from dataclasses import dataclass

from tpustack.record.ledger import ENDED, Ledger, Run
from tpustack.record.plan import HOME, Request
from tpustack.supervisor.regions.egress import Egress
from tpustack.supervisor.regions.routes import Route, destination, resumes_from, routes_to, unpriced

MOST_AT_ONCE = 32  # of each kind of work, in one tick


@dataclass(frozen=True)
class Move:
    run: Run  # as it was before its files were listed
    bucket: str
    routes: list[Route]

    def is_wanted(self, ledger: Ledger) -> bool:
        """The ledger may be a later tick's."""
        run = ledger.runs.get(self.run.id)
        if run is None or destination(run) != self.bucket:
            return False
        return len(run.attempts) == len(self.run.attempts) and run.files.bucket == self.run.files.bucket


@dataclass(frozen=True)
class Removal:
    bucket: str
    run_id: str = ""  # empty for all that the bucket holds


@dataclass(frozen=True)
class Pending:
    moves: list[Move]
    unpriced: list[Route]
    removals: list[Removal]

    @classmethod
    def of(cls, ledger: Ledger, requests: dict[str, Request]) -> Pending:
        return cls(
            _moves(ledger, requests)[:MOST_AT_ONCE],
            unpriced(ledger, requests)[:MOST_AT_ONCE],
            removals(ledger, requests)[:MOST_AT_ONCE],
        )

    def __bool__(self) -> bool:
        return bool(self.moves or self.unpriced or self.removals)


def _moves(ledger: Ledger, requests: dict[str, Request]) -> list[Move]:
    """Those for which a machine waits come first, because it is billed."""
    egress, moves = Egress(ledger, requests), []
    for run in ledger.runs.values():
        bucket = destination(run)
        if bucket is not None and egress.allows(run, bucket):
            moves.append(Move(run, bucket, routes_to(bucket, run, requests.get(run.id))))
    return sorted(moves, key=lambda move: move.run.current is None)


def removals(ledger: Ledger, requests: dict[str, Request]) -> list[Removal]:
    """The copies of runs that are at rest, unless another is to resume from them. The inputs go with the last."""
    at_rest = [run for run in ledger.runs.values() if _is_at_rest(run)]
    if len(at_rest) == len(ledger.runs):
        buckets = {*ledger.stocked, *(bucket for run in at_rest for bucket in run.files.copies)}
        return [Removal(bucket) for bucket in sorted(buckets)]
    live = [run for run in ledger.runs.values() if run.state not in ENDED and run.id in requests]
    needed = {resumes_from(run, requests[run.id]) for run in live}
    return [Removal(bucket, run.id) for run in at_rest if run.id not in needed for bucket in run.files.copies]


def _is_at_rest(run: Run) -> bool:
    return run.state in ENDED and not run.current and run.files.bucket == HOME

"""Copies the ledger into the results bucket: each run's status, and the board that holds them all.

The board also says what has been published, so that a tick reads and writes only the statuses that have changed.
"""

from __future__ import annotations

import logging

from tpustack.cloud import parallel
from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import NO_GENERATION, Conflict
from tpustack.record import codec
from tpustack.record.buckets import MANIFEST_BYTES, Results
from tpustack.record.ledger import Board, Ledger, Status
from tpustack.supervisor import holds

log = logging.getLogger(__name__)
MOST_STATUSES = 250  # in a tick; the rest follow in the next
SPOT_CHECKS = 10  # unchanged statuses that a tick looks at in turn, as a job can damage them


class Publication:
    """Reads what is published now, and raises ApiError if the bucket does not answer."""

    def __init__(self, results: Results, ledger: Ledger) -> None:
        self.results, self.ledger, self.record = results, ledger, results.board(ledger.stack)
        self.board = Board()
        content, self.generation = results.store.read(self.record.name, MANIFEST_BYTES)
        try:
            self.board = codec.load(Board, content) if content else self.board
        except codec.Unreadable as error:
            log.warning("the board is written anew, as %s", error)
        runs, behind = ledger.runs, set(self.board.behind)
        self.changed = [run.id for run in runs.values() if run.id in behind or run != self.board.runs.get(run.id)]
        self.changed.sort(key=lambda run_id: not runs[run_id].attempts)
        ids = sorted(runs)
        turn = int((ledger.ticked_at or 0) // 60) * SPOT_CHECKS
        checked = [ids[(turn + number) % len(ids)] for number in range(min(SPOT_CHECKS, len(ids)))]
        chosen = list(dict.fromkeys([*self.changed[:MOST_STATUSES], *checked]))
        found = parallel.each(lambda run_id: self._read(results.run(run_id).status.name), chosen)
        self.statuses = dict(zip(chosen, found, strict=True))

    def _read(self, name: str) -> tuple[bytes | None, int]:
        try:
            return self.results.store.read(name, MANIFEST_BYTES)
        except ApiError as error:
            log.warning("cannot read %s: %s", name, error)
            return None, NO_GENERATION

    def write(self) -> bool:
        """Returns whether everything is now published."""
        written = dict(zip(self.statuses, parallel.each(self._write_status, self.statuses), strict=True))
        unwritten = {run_id for run_id in {*self.changed, *written} if not written.get(run_id)}
        behind = sorted(unwritten | self._update_holds())
        board = Board(self.ledger.runs, behind, self.ledger.index, self.ledger.past)
        return (board == self.board or self._put(self.record.name, codec.dump(board), self.generation)) and not behind

    def _update_holds(self) -> set[str]:
        """After the statuses, so that they are held too. Returns the runs that are not done yet."""
        runs = [self.ledger.runs[run_id] for run_id in self.changed[:MOST_STATUSES]]
        published = {run.id: self.board.runs.get(run.id) for run in runs if run.id not in self.board.behind}
        return holds.update(self.results, [run for run in runs if holds.needs_a_look(run, published.get(run.id))])

    def _write_status(self, run_id: str) -> bool:
        content = codec.dump(Status.of(self.ledger.stack, self.ledger.runs[run_id]))
        published, generation = self.statuses[run_id]
        return content == published or self._put(self.results.run(run_id).status.name, content, generation)

    def _put(self, name: str, content: bytes, generation: int) -> bool:
        try:
            self.results.store.write(name, content, generation)
        except Conflict:  # another tick has just written it
            return False
        except ApiError as error:
            log.warning("cannot write %s: %s", name, error)
            return error.status == 404  # a deleted bucket will stay so
        return True

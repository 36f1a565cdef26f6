"""A deployed stack: its buckets, and its runs by their ids or their swept values."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tpustack.cloud import parallel
from tpustack.cloud.api import ApiError
from tpustack.record import ranking
from tpustack.record.attempt import Phase
from tpustack.record.buckets import Control, Results, RunFolder
from tpustack.record.ledger import ENDED, Board, Ledger, Run
from tpustack.record.plan import Index, Plan
from tpustack.record.submission import Submission, looks_like_an_id
from tpustack.runs import capacity_report
from tpustack.runs.views import RunReader, RunView, as_submitted, by_creation
from tpustack.spec import sweep
from tpustack.spec.experiment import Experiment
from tpustack.spec.loading import locate
from tpustack.spec.parsing import values
from tpustack.spec.parsing.stackfile import StackFile
from tpustack.spec.problems import BadInput, suggest
from tpustack.workspace.connection import Connection, connect, lend_secrets
from tpustack.workspace.owner import owner_of

T = TypeVar("T")
BEST = "best"
_HAS_MACHINE = (Phase.PREPARING, Phase.WORKING)


@dataclass(frozen=True)
class DeployedStack:
    """A stack's buckets. They are found from its file alone, so no Pulumi state is needed."""

    stack: Experiment
    connection: Connection
    _known: dict[str, Any] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, file: StackFile) -> "DeployedStack":
        stack = locate(file)
        try:
            connection = connect(stack.local, stack.file.root)
        except BadInput as error:
            raise BadInput(f"{stack.file.path.name}: {error} To name another stack, give -s.") from None
        for secrets in stack.lent_secrets:
            lend_secrets(connection, secrets)
        return cls(stack, connection)

    @property
    def results(self) -> Results:
        return Results(self.connection.store(self.stack.bucket))

    @property
    def control(self) -> Control:
        return Control(self.connection.store(self.stack.control))

    @property
    def ledger(self) -> Ledger | None:
        """As it was when first asked for."""
        return self._once(self._read_ledger)

    def _read_ledger(self) -> Ledger | None:
        return self.control.ledger.get_or_none()

    def _once(self, read: Callable[[], T]) -> T:
        """In Python 3.11 `cached_property` has one lock for all objects, so `ls` would read its stacks in turn."""
        if read.__name__ not in self._known:
            self._known[read.__name__] = read()
        return self._known[read.__name__]

    def board(self) -> Board:
        """As it was when first asked for."""
        return self._once(self._read_board)

    def _read_board(self) -> Board:
        """The ledger is newer than its public copies."""
        if self.ledger:
            return Board(self.ledger.runs, past=self.ledger.past)
        return self.results.board(self.stack.names.base).get_or_none() or Board(self._from_statuses())

    def has_plan(self) -> bool:
        """`destroy` deletes it first."""
        return self.control.store.stat(self.control.plan.name) is not None

    def history(self) -> list[Run]:
        """Every run that the stack has had."""
        board = self.board()
        return list(((self._from_statuses() if board.past.runs else {}) | board.runs).values())

    def _from_statuses(self) -> dict[str, Run]:
        return {status.id: status.history for status in self.results.statuses(self.stack.names.base)}

    def index(self) -> Index:
        """The stack's current runs. The board has the plan's copy after `destroy`."""
        return self._index_with(self.control.plan.get_or_none())

    def _index_with(self, plan: Plan | None) -> Index:
        """That of a pool has its queue, its live runs and the last that have ended, the oldest first."""
        if self.ledger and (plan.pool if plan else self.ledger.pool):
            runs = sorted((run for run in self.ledger.runs.values() if run.ticket), key=by_creation)
            unseen = (run_id for submission in self.unseen_submissions() for run_id in submission.index.runs)
            return Index([*(run.id for run in runs), *unseen], control=self.stack.control)
        is_pool_without_ledger = self.stack.settings.pool and not self.ledger
        if is_pool_without_ledger and (runs := sorted(self.board().runs.values(), key=by_creation)):
            return Index([run.id for run in runs])
        if index := (plan and plan.index) or self.results.index_or_none(self.stack.names.base):
            return index
        return (self.ledger and self.ledger.index) or Index(list(self.ledger.runs) if self.ledger else [])

    def unseen_submissions(self) -> list[Submission]:
        """Those in a pool's queue that no tick has read yet, the oldest first."""
        return self._once(self._read_unseen_submissions)

    def _read_unseen_submissions(self) -> list[Submission]:
        seen = {run.submission for run in self.ledger.runs.values()} if self.ledger else set()
        try:
            names = self.control.submitted().keys() - seen
        except ApiError as error:
            if error.status != 404:  # a pool that is not deployed has no bucket for its queue
                raise
            return []
        found = parallel.each(self.control.queued, names)
        return sorted((each.submission for each in found if each and each.submission), key=lambda each: each.at)

    def _submitted_index(self, run: str) -> Index | None:
        """That of the submission with this id. For another name, that of the caller's last which it could fit."""
        is_id = looks_like_an_id(run)
        for name in [run] if is_id else reversed(self._own_runs_by_submission()):
            submission = self.results.submission(name).get_or_none()
            if submission and (is_id or _could_name_a_run(submission, run)):
                return submission.index
        return None

    def run_ids(self, run: str | None = None) -> list[str]:
        """`run` is an id, a stage, `best`, or swept values such as `seed=1,rate=0.1`, which may fit several runs.

        Without it, these are the current runs. In a pool they are those that the caller submitted last, if any.
        """
        index, name = self.index(), self.stack.file.stack
        is_for_a_member = self.stack.settings.pool and not run
        if self.stack.settings.pool and run and run not in index.runs and (own := self._submitted_index(run)):
            index, run = own, None if looks_like_an_id(run) else run
        if not index.runs and self.stack.settings.pool:
            raise BadInput(f"The pool {name} has no runs yet. Give it one: `tpustack submit -s {name} -- COMMAND`.")
        if not index.runs:
            made = b"encryptionsalt" in self.stack.file.path.read_bytes()
            first = "" if made else f", after `pulumi stack init {name}` if you wrote its file yourself"
            raise BadInput(f"The stack {name} has no runs yet. Start one with `pulumi up`{first}.")
        if is_for_a_member and (submissions := self.own_submissions()):
            return submissions[-1]
        if run in index.runs or not run:
            return [run] if run else index.runs
        if run in index.stages:
            return index.runs_of(run)
        if run == BEST:
            return [self._best_of(index.runs)]
        if "=" in run:
            return _having(run, index)
        if re.fullmatch(r"[\w.-]+", run) and self.results.histories(self.stack.names.base, [run]):
            return [run]
        past = [each.id for each in self.history()]
        known = [*(each for each in past if each not in index.runs), *index.runs]
        if run not in known:
            hint = suggest(run, [*known, *index.stages], "`tpustack status --all` lists them.")
            kinds = "a run or a stage" if index.stages else "a run"
            raise BadInput(f"{run} is not {kinds} of the stack {name}. {hint}")
        return [run]

    def _best_of(self, ids: list[str]) -> str:
        """That of the last search among these runs."""
        searches = ranking.by_search(view.status.history for view in self.views(ids))
        if not searches:
            raise BadInput("--run best needs `search` in the stack file. Give an id from `tpustack status`.")
        if not (best := ranking.best(searches[-1])):
            raise BadInput("There is no best run, as none has succeeded with the metric. See `tpustack status`.")
        return best.id

    def only(self, ids: list[str]) -> str:
        """For a command that takes one run. Raises BadInput."""
        if not ids:
            raise BadInput("No run was named. Name one.")
        first, *others = ids
        if others:
            view = self.view(first)
            own = sweep.label(view.values) or view.stage
            example = f"--run {first}" + (f" or --run {shlex.quote(own)}" if own else "")
            raise BadInput(f"That could be any of {len(others) + 1:,} runs. Name one, as in {example}.")
        return first

    def folder(self, run: str | None) -> tuple[str, RunFolder]:
        run_id = self.only(self.run_ids(run))
        return run_id, self.results.run(run_id)

    def files(self, view: RunView) -> RunFolder:
        """Where a run's MODEL_DIR and checkpoints are now."""
        return self.results.files_of(view.status.history)

    def candidates(self, view: RunView) -> list[tuple[str, str]]:
        """For a run that waits, and has several: each with its last answer and its next try."""
        run = view.status.history
        if not self.ledger or run.state in ENDED or run.phase in _HAS_MACHINE:
            return []
        plan = self.control.plan.get_or_none()
        request = self.control.request_of(plan, run) if plan and plan.pool and run.current else None
        requests = {run.id: request} if request else plan.requests() if plan else {}
        return capacity_report.answers(self.ledger, requests, run.id)

    def _make_reader(self) -> RunReader:
        plan = self.control.plan.get_or_none()
        requests = plan.requests() if plan else {}
        submitted = self._submitted_runs() if plan and plan.pool else {}
        return RunReader(self.results, self.stack.names.base, self._index_with(plan), requests, submitted)

    def _submitted_runs(self) -> dict[str, Run]:
        """Those on a pool's board, and those that its next tick will add."""
        unseen = (view.status.history for each in self.unseen_submissions() for view in as_submitted(each))
        return self.board().runs | {run.id: run for run in unseen}

    def _own_runs_by_submission(self) -> dict[str, list[str]]:
        """The oldest first. The last one has no runs here if they have all left the ledger."""
        owner, found = owner_of(self.connection), dict[str, list[str]]()
        own = [run for run in self._submitted_runs().values() if run.ticket and run.owner == owner]
        for run in sorted(own, key=lambda run: run.created_at or 0):
            found.setdefault(run.submission, []).append(run.id)
        last = self.board().past.last_jobs.get(owner)
        if last and all((run.created_at or 0) < last.at for run in own):
            found[last.submission] = []
        return found

    def own_submissions(self) -> list[list[str]]:
        """The runs of each of the caller's submissions that a pool still lists, and of the last. The oldest first."""
        found = self._own_runs_by_submission()
        indexes = {name: self._submitted_index(name) for name, ids in found.items() if len(ids) != 1}  # for their order
        return [index.runs if (index := indexes.get(name)) else ids or [name] for name, ids in found.items()]

    @property
    def reader(self) -> RunReader:
        return self._once(self._make_reader)

    def views(self, ids: list[str]) -> list[RunView]:
        return self.reader.views(ids) if ids else []

    def view(self, run_id: str) -> RunView:
        return self.views([run_id])[0]


def _could_name_a_run(submission: Submission, name: str) -> bool:
    if "=" in name:
        return any(submission.index.values)
    return name in submission.index.stages or (name == BEST and any(each.search for each in submission.runs))


def _having(wanted: str, index: Index) -> list[str]:
    found = {run: own for run, own in index.values_by_run().items() if own}
    swept = list(dict.fromkeys(name for own in found.values() for name in own))
    for part in re.split(r"[,;]\s*(?=[\w.-]+\s*=)", wanted):
        name, _, text = (each.strip() for each in part.partition("="))
        if name not in swept:
            raise BadInput(f"--run: {name} is not swept. {suggest(name, swept, 'Give an id from `tpustack status`.')}")
        found = {run: each for run, each in found.items() if name in each}
        typed, known = values.typed(values.Bare(values.word(text))), [each[name] for each in found.values()]
        found = {run: each for run, each in found.items() if each[name] == typed or sweep.shown(each[name]) == text}
        if not found:
            raise BadInput(f"--run: no run has {name}={text}. {suggest(text, map(sweep.shown, known))}")
    return list(found)

"""The public class. Each method is one call of `runs/` or `deploy/`, with one kind of exception."""

import contextlib
import datetime
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpustack.api.results import Run
from tpustack.cloud.api import ApiError
from tpustack.cloud.transfer import Damaged
from tpustack.record.codec import Unreadable
from tpustack.runs import comparison, download, history, pools, retrying, stopping
from tpustack.runs.client import DeployedStack
from tpustack.runs.comparison import Difference
from tpustack.runs.logs import LogChoice, copy_logs
from tpustack.runs.wait import usual_ids, wait_for
from tpustack.spec.parsing import stackfile
from tpustack.spec.parsing.stackfile import StackFile
from tpustack.spec.problems import BadInput, Error

if TYPE_CHECKING:
    from tpustack.api.checking import Check

# A run, its id, a stage, or swept values such as "seed=1"; or several of these. None stands for the current runs.
Runs = Run | str | Iterable[Run | str] | None


@contextlib.contextmanager
def _one_kind_of_error() -> Iterator[None]:
    try:
        yield
    except (ApiError, Unreadable, Damaged, OSError) as error:
        raise Error(str(error)) from error


class Stack:
    """A stack of the project in or above `root`, by its name or its file's path. Every method may raise `Error`.

    `progress` gets the lines that a command would show while it works.
    """

    @_one_kind_of_error()
    def __init__(
        self, name: str, root: str | os.PathLike[str] = ".", progress: Callable[[str], None] | None = None
    ) -> None:
        file = stackfile.find_stack(name, Path(root))
        self.name, self.root, self._path = file.stack, file.root, file.path
        self._say = progress or (lambda line: None)

    def __repr__(self) -> str:
        return f"Stack({self.name!r}, root={str(self.root)!r})"

    @_one_kind_of_error()
    def check(self) -> "Check":
        """Check the settings, code, packages and data. If they are not valid, the error's `problems` say why."""
        from tpustack.api.checking import check_stack

        return check_stack(self._file(), self._say)

    @_one_kind_of_error()
    def submit(
        self,
        command: str | Sequence[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        source: str | os.PathLike[str] | None = None,
        again: Run | str | None = None,
        priority: int = 0,
    ) -> list[Run]:
        """Queue a job in this pool, with its code as it is now. Returns its runs: several for a sweep or stages.

        `command` is bash, or a list of words. `settings` look like `{"params.lr": 0.1, "maxDuration": "2h"}`.
        `source` is a stack, or a stack file's path from `root`, whose job to take. `again` is a run to repeat.
        """
        from tpustack.deploy.pool.order import Order
        from tpustack.deploy.pool.submitting import submit

        file = None if source is None else stackfile.find_stack(os.fspath(source), self.root)
        order = Order(command, settings or {}, file, again.id if isinstance(again, Run) else again, priority)
        submitted = submit(self._deployed(), order, self._say)
        runs = map(Run.of, submitted.views)
        return [replace(run, warnings=[*run.warnings, *submitted.warnings]) for run in runs]

    @_one_kind_of_error()
    def runs(
        self,
        run: Runs = None,
        *,
        all: bool = False,
        owner: str | None = None,
        state: str | Iterable[str] = (),
        since: str | datetime.datetime | datetime.timedelta | None = None,
    ) -> list[Run]:
        """The current runs. With `all` or a filter, also the earlier ones, and the oldest comes first."""
        deployed, wanted = self._deployed(), history.Filter.of(owner, state, since)
        ids = None if run is None else _ids(deployed, run)
        if ids is None and not (all or wanted):
            ids = deployed.index().runs
        return [*map(Run.of, history.choose(deployed, ids, wanted, self._say))]

    @_one_kind_of_error()
    def wait(self, run: Runs = None, *, timeout: float | None = None) -> list[Run]:
        """Until the runs have ended and their machines are gone. A failed run is no error: look at its `state`."""
        deployed = self._deployed()
        views = wait_for(deployed, usual_ids(deployed) if run is None else _ids(deployed, run), self._say, timeout)
        if left := [view for view in views if not view.status.settled]:
            why = " ".join(left[0].warnings) or "The wait has ended, and the run goes on."
            raise Error(f"Run {left[0].status.id} is {left[0].line()}. {why}")
        return [*map(Run.of, views)]

    @_one_kind_of_error()
    def logs(self, run: Runs = None, *, worker: int = 0, attempt: int | None = None, tail: int | None = None) -> str:
        """What one run's host has logged so far, or its last `tail` lines."""
        deployed, log = self._deployed(), io.BytesIO()
        named = None if run is None else _only(deployed, run)
        copy_logs(deployed, named, LogChoice(worker, attempt, tail), log, self._say)
        return log.getvalue().decode()

    @_one_kind_of_error()
    def stop(self, run: Runs = None, *, everyone: bool | None = None) -> list[Run]:
        """End these runs, or all that are live, and wait until their machines are gone. Returns those that it ended.

        If a pool has live runs of other people, `everyone` must say whether those end too.
        """
        deployed = self._deployed()
        ids = None if run is None else _ids(deployed, run)
        return [*map(Run.of, stopping.stop(deployed, ids, self._say, everyone))]

    @_one_kind_of_error()
    def retry(
        self,
        run: Runs = None,
        *,
        fresh: bool = False,
        previous: bool = False,
        failed: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> list[Run]:
        """Start runs again that have failed, stalled or been stopped. Returns those that start.

        In a pool, `settings` gives them new limits, and without `run` only your current jobs start.
        """
        deployed = self._deployed()
        ids = pools.own_runs(deployed) if run is None and deployed.stack.settings.pool else _ids(deployed, run)
        started = retrying.retry(deployed, ids, self._say, fresh, previous, failed, settings)
        return [*map(Run.of, deployed.views(started))]

    @_one_kind_of_error()
    def pull(
        self,
        folder: str | os.PathLike[str],
        run: Runs = None,
        *,
        code: bool = False,
        checkpoints: bool = False,
        force: bool = False,
    ) -> Path:
        """Fetch a run's results into `folder`, and return that. Several runs get a folder each."""
        deployed = self._deployed()
        download.pull(deployed, _ids(deployed, run), Path(folder), self._say, force, checkpoints, code)
        return Path(folder)

    @_one_kind_of_error()
    def diff(self, first: Run | str, second: Run | str) -> Difference:
        """What differs between two runs: settings, packages, data and code."""
        deployed = self._deployed()
        return comparison.compare(deployed, _only(deployed, first), _only(deployed, second))

    def _file(self) -> StackFile:
        return stackfile.read_file(self._path, self.root)

    def _deployed(self) -> DeployedStack:
        """A new one for each call, as it keeps what it has read."""
        return DeployedStack.of(self._file())


def _ids(deployed: DeployedStack, runs: Runs) -> list[str]:
    if runs is None:
        return deployed.run_ids()
    named = [runs] if isinstance(runs, Run | str) or not isinstance(runs, Iterable) else list(runs)
    if wrong := [each for each in named if not (each and isinstance(each, Run | str))]:
        raise BadInput(f"{wrong[0]!r} names no run. Give a run, its id, or a list of them.")
    found = ([each.id] if isinstance(each, Run) else deployed.run_ids(each) for each in named)
    return list(dict.fromkeys(run_id for ids in found for run_id in ids))


def _only(deployed: DeployedStack, runs: Runs) -> str:
    return deployed.only(_ids(deployed, runs))

"""What `pulumi up` does about a pool's runs. It leaves them alone, and says so where a change would not."""

import contextlib
import shlex
import time
from dataclasses import replace
from http import HTTPStatus

from tpustack.cloud import parallel
from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import NO_GENERATION, Conflict
from tpustack.deploy.checks import notices
from tpustack.deploy.checks.preflight import Preflight
from tpustack.deploy.checks.preview_warnings import live_runs, of_runs_that_stay, where
from tpustack.record import admission
from tpustack.record.buckets import Control, Results
from tpustack.record.ledger import ENDED, Run
from tpustack.record.plan import Limits, Pool, Request
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import BadInput
from tpustack.spec.settings import RESTART
from tpustack.supervisor.rules import allowances
from tpustack.supervisor.rules.budget import Budget
from tpustack.workspace.connection import Connection
from tpustack.workspace.progress import Say


def check_work_is_kept(stack: Experiment, found: Preflight, say: Say) -> None:
    """Raises BadInput if the stack becomes a pool, stops being one, or takes a pool's results elsewhere."""
    ledger, is_pool = found.deployed_ledger, stack.settings.pool
    if ledger is None or stack.settings.on_change == RESTART or not (is_pool or ledger.pool):
        return
    runs = [*live_runs(ledger), *(run for run in ledger.runs.values() if run.is_paused)]
    if ledger.bucket != stack.bucket:
        change = f"The results bucket was gs://{ledger.bucket}"
    else:
        change = "The stack becomes a pool" if is_pool else "The stack is no longer a pool"
        runs = [run for run in runs if bool(run.ticket) != is_pool]
    if not runs:
        return
    refusal = (
        f"{change}, so this would end {where(runs)}. Nothing was changed. Wait for the runs to end, or run "
        f"`tpustack stop -s {shlex.quote(stack.file.stack)}` first, or set `tpustack:onChange: restart`."
    )
    if not stack.lenient:
        raise BadInput(refusal)
    say(notices.tagged(notices.ENDS_RUN, refusal))  # a review goes on, to show the rest of the change


def warnings(pool: Pool, limits: Limits, going: list[str], found: Preflight, connection: Connection) -> list[str]:
    ledger = found.deployed_ledger
    if ledger is None or not (ledger.pool and ledger.index):
        return []
    try:
        queue = Control(connection.store(ledger.index.control)).queue()
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:  # which is what a pull request's account gets
            raise
        live = live_runs(ledger)
        return [f"The pool's queue cannot be read here, so it is not known if this ends {where(live)}."] if live else []
    wanted: dict[str, Request] = {}
    refused: dict[str, list[Run]] = {}
    for request in (each for queued in queue.values() for each in queued.requests.values()):
        run = ledger.runs.get(request.id) or Run(request.id)
        try:
            wanted[run.id] = admission.admitted(request, pool)
        except admission.Refused as why:
            if run.state not in ENDED or run.is_paused:
                refused.setdefault(f"{why.setting}: {why.value}", []).append(run)
    now = time.time()
    shares = allowances.of_runs(replace(ledger, limits=limits), wanted, now, connection.timeouts)
    granted = frozenset(each.id for each in wanted.values() if each.machine.grant)
    budget = Budget(limits, now, ledger.cost, allowances=shares, granted=granted)
    ending = [f"The pool no longer has {what}, so this ends {where(runs)}." for what, runs in refused.items()]
    return [*ending, *of_runs_that_stay(live_runs(ledger), wanted, going, budget)]


def _unfinished(stack: Experiment, results: Results) -> list[Run]:
    board = results.board(stack.names.base).get_or_none()
    runs = [run for run in board.runs.values() if run.ticket and not run.held_up] if board else []
    return [run for run in runs if run.state not in ENDED or run.resumes_on_up or run.is_paused]


def resumed_runs(stack: Experiment, found: Preflight, connection: Connection) -> str | None:
    """A warning, as whoever deploys a pool again may expect it to be empty and to rent nothing."""
    runs = [] if found.deployed_plan else _unfinished(stack, Results(connection.store(stack.bucket)))
    if not runs:
        return None
    owners = ", ".join(sorted({run.owner for run in runs}))
    return (
        f"{len(runs):,} run(s) of {owners} had not finished when the pool was destroyed. They now go on, as far as the "
        f"budget allows. To end them, run `tpustack stop -s {shlex.quote(stack.file.stack)} --everyone` afterwards."
    )


def restore_queue(stack: Experiment, connection: Connection) -> None:
    """The queue goes with the control bucket, so `up` brings back the submissions that `destroy` has cut short."""
    results, control = Results(connection.store(stack.bucket)), Control(connection.store(stack.control))
    unfinished = {run.submission for run in _unfinished(stack, results)}

    def restore(name: str) -> None:
        if submission := results.submission(name).get_or_none():
            with contextlib.suppress(Conflict):
                control.submission(name).put(submission, NO_GENERATION)

    parallel.each(restore, sorted(unfinished - control.submitted().keys()))

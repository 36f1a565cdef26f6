"""A deployed pool: whether it takes jobs, whose runs a `stop` would end, and `retry` for a submitted run."""

import contextlib
import math
import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import Conflict
from tpustack.record import admission
from tpustack.record.buckets import SWAP_TRIES
from tpustack.record.codec import NewerFormat
from tpustack.record.ledger import ENDED, Ledger
from tpustack.record.plan import POOL_PROTOCOL, Limits, Plan
from tpustack.record.submission import Submission
from tpustack.record.ticket import Ticket
from tpustack.runs.client import DeployedStack
from tpustack.spec import overrides, pool_jobs
from tpustack.spec.overrides import Config
from tpustack.spec.parsing.stackfile import is_empty
from tpustack.spec.parsing.validation import validate
from tpustack.spec.problems import BadInput, Problem, Problems
from tpustack.spec.settings import Settings
from tpustack.supervisor.rules import submissions

_UPGRADE = "was deployed with a newer tpustack than this one. Upgrade tpustack on this computer."


def open_pool(deployed: DeployedStack) -> tuple[Plan, Ledger]:
    """Raises BadInput unless the stack is a pool that takes this release's jobs."""
    file = deployed.stack.file
    name, up = file.stack, f"`pulumi up -s {shlex.quote(file.stack)}`"
    if not deployed.stack.settings.pool:
        raise BadInput(
            f"{file.path.name} is not a pool. Name a pool with -s, or add `tpustack:pool: true` and run {up}."
        )
    try:
        plan = deployed.control.plan.get()
    except NewerFormat:
        raise BadInput(f"The pool {name} {_UPGRADE}") from None
    except ApiError as error:
        if error.status != 403:
            raise
        raise BadInput(f"You may not use the pool {name}: {error}. `tpustack doctor` names the rights.") from None
    if plan is None or plan.pool is None:
        raise _not_deployed(name)
    if plan.pool.protocol > POOL_PROTOCOL:
        raise BadInput(f"The pool {name} {_UPGRADE}")
    if plan.pool.protocol < POOL_PROTOCOL:
        raise BadInput(f"The pool {name} was deployed with an older tpustack than this one. Upgrade it with {up}.")
    if not (deployed.ledger and deployed.ledger.pool and deployed.ledger.follows(plan)):
        raise BadInput(f"A `pulumi up` or `destroy` of the pool {name} has not finished, so no job starts. Run {up}.")
    return plan, deployed.ledger


def check_still_open(deployed: DeployedStack) -> None:
    """Raises BadInput once `destroy` has begun, which later deletes the queue."""
    if not deployed.has_plan():
        raise _not_deployed(deployed.stack.file.stack)


def _not_deployed(name: str) -> BadInput:
    up = f"`pulumi up -s {shlex.quote(name)}`"
    return BadInput(f"The pool {name} is not deployed, or is being changed. Run {up}, or wait until that has ended.")


def live_runs(deployed: DeployedStack) -> dict[str, list[str]]:
    """By owner, the submitted runs that have a machine or may still get one."""
    ledger, found = deployed.ledger, dict[str, list[str]]()
    retried = submissions.endings_named(submissions.retries(deployed.control.queue() if ledger else {}).values())
    for run in ledger.runs.values() if ledger else ():
        goes_on = run.is_paused or run.resumes_on_up or (run.id, run.endings) in retried
        if run.ticket and (run.state not in ENDED or run.current or goes_on):
            found.setdefault(run.owner, []).append(run.id)
    for submission in deployed.unseen_submissions():
        found.setdefault(submission.owner, []).extend(submission.index.runs)
    return found


def current_runs(deployed: DeployedStack) -> list[str]:
    """Those of the caller's last job, and of the earlier ones that had not ended when it was submitted."""
    jobs = deployed.own_submissions()
    if len(jobs) > 1:
        views = {view.status.id: view for view in deployed.views([run_id for ids in jobs for run_id in ids])}
        submitted_at = views[jobs[-1][0]].created_at or 0
        begun = (view for view in views.values() if not view.status.history.held_up)  # such a stage never ends
        recent = {view.status.id for view in begun if (view.ended_at or math.inf) > submitted_at}
        jobs = [*(ids for ids in jobs[:-1] if recent.intersection(ids)), jobs[-1]]
    return [run_id for ids in jobs for run_id in ids]


def own_runs(deployed: DeployedStack) -> list[str]:
    """Those of `current_runs` that a tick has seen."""
    open_pool(deployed)
    unseen = {run_id for submission in deployed.unseen_submissions() for run_id in submission.index.runs}
    return [run_id for run_id in current_runs(deployed) if run_id not in unseen]


@dataclass(frozen=True)
class NewLimits:
    """Those of `retry --set`."""

    given: Config
    settings: Settings

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "NewLimits":
        """Raises Problems."""
        given, known = overrides.applied({}, settings), (*pool_jobs.LIMITS, "maxCost")
        advice = f"`retry` can set {', '.join(known)}. For a changed job, use `tpustack submit --again`."
        problems = [Problem(key, None, f"is not a limit. {advice}") for key in given if key not in known]
        problems += (Problem(key, None, "has no value. Give one.") for key, value in given.items() if is_empty(value))
        valid, _, invalid = validate({key: value for key, value in given.items() if key in known})
        if problems or invalid:
            raise Problems("--set", [*problems, *invalid])
        return cls(given, valid)

    def for_ticket(self, ticket: Ticket, pool: Limits) -> Ticket:
        """Raises Problems if the pool does not allow them."""
        usual = pool_jobs.limits_of_pool(pool)
        try:
            admission.check_limits(pool_jobs.with_limits(usual, self.given, self.settings), pool)
        except admission.Refused as refused:
            raise Problems("--set", [pool_jobs.needs_line(refused.setting, refused.value, refused.line)]) from None
        limits = pool_jobs.with_limits(ticket.limits or usual, self.given, self.settings)
        return replace(ticket, limits=limits, max_cost=self.settings.max_cost or ticket.max_cost)


def submission_of(deployed: DeployedStack, name: str) -> tuple[Submission, int]:
    """As it is in the queue, or else its lasting copy. With the generation that it has in the queue."""
    queued, generation = deployed.control.submission(name).read_or_none()
    if submission := queued or deployed.results.submission(name).get_or_none():
        return submission, generation
    raise BadInput(f"The submission {name} is damaged or gone, so its runs cannot go on. Submit the job again.")


def amend(deployed: DeployedStack, name: str, change: Callable[[Submission], Submission]) -> None:
    """Write the submission into the queue again, changed. `change` must do no harm to one that already has it."""
    for _ in range(SWAP_TRIES):
        submission, generation = submission_of(deployed, name)
        with contextlib.suppress(Conflict):
            deployed.control.submission(name).put(changed := change(submission), generation)
            deployed.results.submission(name).put(changed)
            return
        time.sleep(0.1)
    raise BadInput(f"Others keep changing the submission {name}. Run this command again.")

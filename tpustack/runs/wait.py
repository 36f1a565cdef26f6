"""Waiting for runs to end."""

import math
import time

from tpustack.record.ledger import ENDED
from tpustack.record.timeouts import Timeouts
from tpustack.runs import pools
from tpustack.runs.client import DeployedStack
from tpustack.runs.standing import Narrator
from tpustack.runs.views import RunView
from tpustack.workspace.progress import Say


def _is_stuck(view: RunView, timeouts: Timeouts) -> bool:
    """The run has ended, but its machine's delete has been refused for so long that a person must look."""
    attempt = view.status.history.current
    return bool(attempt and view.status.state in ENDED and attempt.lease.is_stuck(time.time(), timeouts.delete))


def usual_ids(deployed: DeployedStack) -> list[str]:
    """What a wait that names no run is for."""
    own = pools.current_runs(deployed) if deployed.stack.settings.pool else []
    return own or deployed.run_ids()


def wait_for(deployed: DeployedStack, ids: list[str], say: Say, timeout: float | None = None) -> list[RunView]:
    """Some have not settled if the time is over, or if a machine cannot be deleted."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    narrator, timeouts = Narrator(say, deployed.connection.timeouts), deployed.connection.timeouts
    while True:
        views = deployed.views(ids)
        if all(view.status.settled for view in views) or time.monotonic() >= deadline:
            return views
        narrator.tell(views, deployed.control.ledger.get_or_none())
        if all(view.status.settled or _is_stuck(view, timeouts) for view in views):
            return views
        is_sweep = any(view.values for view in views) and len(views) > 1  # its board is large, and changes once a tick
        time.sleep(min(timeouts.tick / 2 if is_sweep else timeouts.poll, max(deadline - time.monotonic(), 0)))

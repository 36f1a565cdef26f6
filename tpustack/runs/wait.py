"""Waiting for runs to end."""

import time

from tpustack.runs.client import DeployedStack
from tpustack.runs.views import Narrator, RunView
from tpustack.workspace.progress import Say


def wait_for(deployed: DeployedStack, ids: list[str], say: Say) -> list[RunView]:
    narrator, timeouts = Narrator(say, deployed.connection.timeouts), deployed.connection.timeouts
    while True:
        views = deployed.views(ids)
        if all(view.status.settled for view in views):
            return views
        narrator.tell(views, deployed.control.ledger.get_or_none())
        time.sleep(
            timeouts.poll if len(ids) == 1 else timeouts.tick / 2
        )  # a sweep's board is large, and changes once a tick

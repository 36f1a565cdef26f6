import time

from tpustack.cli.common import DeployedStack, JsonOption, RunOption, StackOption, exit_for, print_json, say
from tpustack.cli.status import print_status
from tpustack.runs.views import Narrator, RunView


def wait(stack: StackOption = None, run: RunOption = None, as_json: JsonOption = False) -> None:
    """Wait until the runs have ended and their machines are gone. Ctrl-C ends the waiting, not the runs."""
    deployed = DeployedStack.find(stack)
    views = wait_for(deployed, deployed.run_ids(run))
    if as_json:
        print_json(views)
    else:
        print_status(deployed.stack, views)
    raise exit_for(views)


def wait_for(deployed: DeployedStack, ids: list[str]) -> list[RunView]:
    narrator, timeouts = Narrator(say, deployed.connection.timeouts), deployed.connection.timeouts
    while True:
        views = deployed.views(ids)
        if all(view.status.settled for view in views):
            return views
        narrator.tell(views, deployed.control.ledger.get_or_none())
        time.sleep(
            timeouts.poll if len(ids) == 1 else timeouts.tick / 2
        )  # a sweep's board is large, and changes once a tick

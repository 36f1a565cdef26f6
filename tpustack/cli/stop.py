import typer

from tpustack.cli.common import RUN_FAILED, RunOption, StackOption, find_deployed, say
from tpustack.cloud.api import ApiError
from tpustack.runs import teardown
from tpustack.runs.client import DeployedStack
from tpustack.runs.stopping import Stopper
from tpustack.runs.views import tally


def stop(stack: StackOption = None, run: RunOption = None) -> None:
    """End every live run of the stack, and delete its machines. Checkpoints stay, and `retry` resumes from them.

    If a machine is not gone within ten minutes, this prints the command that deletes it, and exits with 1.
    """
    deployed = find_deployed(stack)
    stopper = Stopper(deployed.stack, deployed.connection, say)
    outcome = stopper.stop_runs(deployed.run_ids(run)) if run else stopper.stop_all()
    if not outcome.certain:
        for doubt in outcome.doubts:
            say(doubt)
        say(teardown.describe(outcome.left) if outcome.left else "Look for the machines with `tpustack doctor`.")
        raise typer.Exit(RUN_FAILED)
    subject = f"--run {run}" if run else f"The stack {deployed.stack.file.stack}"
    print(f"{_ended(deployed, outcome.stopped)} {subject} has no machine left.")


def _ended(deployed: DeployedStack, ids: list[str]) -> str:
    if not ids:
        return "No run was live."
    try:
        views = deployed.views(ids)
    except ApiError:
        return f"{len(ids):,} run(s) have ended."
    return f"Run {ids[0]} has ended ({views[0].status.state})." if len(ids) == 1 else f"Ended {tally(views)}."

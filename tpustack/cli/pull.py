from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import RunOption, StackOption, find_deployed, say
from tpustack.runs.download import is_empty, places, pull_run, write_run_list
from tpustack.runs.views import CLEANED, tally
from tpustack.spec.problems import BadInput


def pull(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    stack: StackOption = None,
    run: RunOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files in DIR that are not from this run.")] = False,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Also fetch `CHECKPOINT_URL`, into DIR/checkpoints.")
    ] = False,
) -> None:
    """Fetch a run's `MODEL_DIR`, with the work folder's outputs in DIR/workdir. Several runs get a folder each."""
    deployed = find_deployed(stack)
    views = deployed.views(deployed.run_ids(run))
    targets = places(views, folder)
    swept = [(view, target.parent) for view, target in targets if target != folder and target.name == view.status.id]
    is_fresh = bool(swept) and is_empty(swept[0][1])
    count = sum(
        pull_run(deployed.files(view), view.status.id, target, say, force, checkpoints)
        for view, target in targets
        if view.status.attempts or len(views) == 1
    )
    if count and swept and swept[0][1].exists():
        write_run_list([view for view, _ in swept], swept[0][1], force or is_fresh, say)
    if not count and views[0].status.reason == CLEANED:
        raise BadInput(f"There is nothing to pull: {CLEANED}. {views[0].status.advice}")
    if not count:
        state = f"Run {views[0].status.id} is {views[0].status.state}" if len(views) == 1 else tally(views)
        raise BadInput(f"{state}, and there is nothing to pull.")

from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import RunOption, StackOption, find_deployed, say
from tpustack.runs.download import is_empty, pull_run, write_run_list
from tpustack.runs.views import RunView, tally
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
    """Fetch a run's `MODEL_DIR`, or a sweep's into a folder each. What is already there is not fetched again."""
    deployed = find_deployed(stack)
    views = deployed.views(deployed.run_ids(run))
    started = [view for view in views if view.status.attempts]
    fresh = is_empty(folder)

    def fetch(view: RunView, target: Path) -> int:
        return pull_run(deployed.files(view), view.status.id, target, say, force, checkpoints)

    if len(views) == 1:
        count = fetch(views[0], folder)
    else:
        count = sum(fetch(view, folder / view.status.id) for view in started)
        if count:
            write_run_list(views, folder, force or fresh, say)
    if not count:
        state = f"Run {views[0].status.id} is {views[0].status.state}" if len(views) == 1 else tally(views)
        raise BadInput(f"{state}, and there is nothing to pull.")

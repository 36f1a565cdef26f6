from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import RunOption, StackOption, find_deployed, say
from tpustack.runs.download import is_empty, pull_into, write_run_list
from tpustack.runs.views import tally
from tpustack.spec.problems import BadInput


def pull(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    stack: StackOption = None,
    run: RunOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files in DIR that are not from this run.")] = False,
) -> None:
    """Fetch a run's `MODEL_DIR`, or a sweep's into a folder each. What is already there is not fetched again."""
    deployed = find_deployed(stack)
    views = deployed.views(deployed.run_ids(run))
    started = [view.status.id for view in views if view.status.attempts]
    fresh = is_empty(folder)
    if len(views) == 1:
        count = pull_into(deployed, views[0].status.id, folder, say, force)
    else:
        count = sum(pull_into(deployed, run_id, folder / run_id, say, force) for run_id in started)
        if count:
            write_run_list(views, folder, force or fresh, say)
    if not count:
        state = f"Run {views[0].status.id} is {views[0].status.state}" if len(views) == 1 else tally(views)
        raise BadInput(f"{state}, and there is nothing to pull.")

import shlex
from typing import Annotated

import typer

from tpustack.cli.common import JsonOption, RunOption, StackOption, open_stack
from tpustack.cli.printing import print_runs_as_json
from tpustack.runs.standing import count_states
from tpustack.spec import overrides


def retry(
    stack: StackOption = None,
    run: RunOption = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Discard checkpoints and start from the beginning.")] = False,
    previous: Annotated[bool, typer.Option("--previous", help="Resume from the snapshot before the last.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="Only the runs that have failed or stalled.")] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="In a pool: a new limit, such as `maxDuration=4h`."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Start runs again that have failed, stalled or been stopped. Their time and cost so far still count."""
    opened = open_stack(stack)
    started = opened.retry(run, fresh=fresh, previous=previous, failed=failed, settings=overrides.parse(settings or ()))
    if as_json:
        print_runs_as_json(started)
    elif started:
        subject = f"Run {started[0].id} is" if len(started) == 1 else f"{len(started):,} runs are"
        follow = shlex.join(["tpustack", "wait", *(["-s", stack] if stack else []), *(["--run", run] if run else [])])
        print(f"{subject} starting again{_starting_point(fresh, previous)}. Follow with `{follow}`.")
    else:
        states = [each.state for each in opened.runs(run)]
        print(f"There is nothing to retry ({states[0] if len(states) == 1 else count_states(states)}).")


def _starting_point(fresh: bool, previous: bool) -> str:
    if fresh:
        return " from nothing"
    return " from the snapshot before the last" if previous else ""

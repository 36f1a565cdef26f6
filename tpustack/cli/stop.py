import sys
from typing import Annotated

import typer

from tpustack.api.results import Run
from tpustack.cli.common import JsonOption, RunOption, StackOption, only_pool, open_stack, stack_file
from tpustack.cli.printing import print_runs_as_json
from tpustack.formatting import plain_line
from tpustack.runs.standing import count_states
from tpustack.runs.stopping import OthersRuns
from tpustack.spec import pools


def stop(
    stack: StackOption = None,
    run: RunOption = None,
    everyone: Annotated[
        bool | None, typer.Option("--everyone/--mine", help="In a pool: whether other people's runs end too.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """End every live run of the stack, and delete its machines. Checkpoints stay, and `retry` resumes from them.

    If a machine is not gone within ten minutes, this prints the command that deletes it, and exits with 1.
    """
    if everyone is False:
        stack = stack or only_pool()  # --mine takes the pool that `submit` takes, whichever stack Pulumi has selected
    opened = open_stack(stack)
    try:
        stopped = opened.stop(run, everyone=everyone)
    except OthersRuns as others:
        if as_json or not sys.stdin.isatty():
            raise
        everyone = typer.confirm(plain_line(f"Also end {others.whose}? If not, only yours end."), err=True)
        stopped = opened.stop(run, everyone=everyone)
    if as_json:
        print_runs_as_json(stopped)
        return
    subject = f"The stack {opened.name}"
    if run:
        subject = f"That part of the stack {opened.name}"
    elif not everyone and pools.is_pool(stack_file(stack).config):
        subject = f"Your part of the pool {opened.name}"
    print(f"{_ended(stopped)} {subject} has no machine left.")


def _ended(runs: list[Run]) -> str:
    if len(runs) == 1:
        return f"Run {runs[0].id} has ended ({runs[0].state})."
    return f"Ended {count_states([each.state for each in runs])}." if runs else "No run was live."

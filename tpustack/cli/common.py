"""What the commands share: their options, finding the stack, and reaching its runs."""

import contextlib
import json
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from tpustack.api.stack import Stack
from tpustack.formatting import plain_text
from tpustack.runs.client import DeployedStack
from tpustack.runs.standing import have_failed
from tpustack.runs.views import RunView
from tpustack.spec import pools, sources
from tpustack.spec.parsing import stackfile
from tpustack.spec.parsing.stackfile import StackFile
from tpustack.spec.problems import BadInput, Error
from tpustack.workspace.pulumi_cli import Pulumi

RUN_FAILED, BAD_INPUT = 1, 2
StackOption = Annotated[
    str | None,
    typer.Option(
        "--stack", "-s", help="The stack; by default the only one, the one Pulumi has selected, or the only pool."
    ),
]
RunOption = Annotated[
    str | None,
    typer.Option(
        "--run",
        "--stage",
        help="A run's id, a stage, `best`, or swept values like `seed=1,rate=0.1`; by default the current runs.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
FileArgument = Annotated[str | None, typer.Argument(help="A stack, a stack file's path, or an example's name.")]
WorkerOption = Annotated[int, typer.Option(min=0, help="Which host of a pod.")]


def say(message: str) -> None:
    print(plain_text(message), file=sys.stderr, flush=True)


def print_error_as_json(error: Exception | str) -> None:
    problems = [each.as_json() for each in error.problems] if isinstance(error, Error) else []
    print(json.dumps({"ok": False, "error": str(error), "problems": problems}, indent=2))


def examples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(sources.examples_folder().glob("*.yaml"))}


def stack_file(stack: str | None) -> StackFile:
    return stackfile.find_stack(stack or _default_stack(), Path.cwd())


def _default_stack() -> str:
    root = stackfile.find_root(Path.cwd())
    names = stackfile.stack_names(root)
    if len(names) == 1:
        return names[0]
    pool, has_pulumi = only_pool(), shutil.which("pulumi") or (root / ".tpustack/state").exists()
    selected = Pulumi(root).selected() if has_pulumi or not pool else None  # a pool's members need no Pulumi
    if stack := selected or pool:
        return stack
    raise BadInput(f"Which stack? Give -s with one of: {', '.join(names) or '(none yet: see `tpustack new`)'}.")


def stack_or_example(name: str | None) -> StackFile:
    try:
        return stack_file(name)
    except BadInput:
        if name not in examples() or Path(f"Pulumi.{name}.yaml").exists():
            raise
        return stack_file(str(examples()[name]))


def pool_file(name: str | None) -> StackFile:
    """Without a name, the project's only pool, so that its members need no Pulumi to select it."""
    return stack_file(name or only_pool())


def only_pool() -> str | None:
    root, found = stackfile.find_root(Path.cwd()), []
    for name in stackfile.stack_names(root):
        with contextlib.suppress(BadInput):
            if pools.is_pool(stackfile.read_stack(root, name).config):
                found.append(name)
    return found[0] if len(found) == 1 else None


def open_stack(name: str | None) -> Stack:
    return Stack(name or _default_stack(), progress=say)


def find_deployed(name: str | None) -> DeployedStack:
    return DeployedStack.of(stack_file(name))


def exit_for(views: list[RunView]) -> typer.Exit:
    return typer.Exit(RUN_FAILED if have_failed(views) else 0)

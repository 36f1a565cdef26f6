"""Gathers the commands, and turns bad input into a message and exit status 2."""

import gc
import importlib
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tpustack.cli.common import BAD_INPUT, RUN_FAILED, print_error_as_json, say
from tpustack.cloud.api import ApiError
from tpustack.cloud.transfer import Damaged
from tpustack.record.codec import Unreadable
from tpustack.runs.stopping import MachinesRemain
from tpustack.spec.problems import BadInput, Error

# Each is MODULE.FUNCTION in this package, or one name for both.
PANELS = {
    "Start": ("init", "env", "new", "check", "rehearse", "doctor", "submit"),
    "Follow a run": ("status", "logs", "wait", "pull", "plot", "stop", "retry", "ls"),
    "Work on the machine": ("remote.ssh", "remote.exec", "remote.tunnel"),
    "Less often": ("secrets", "diff", "tensorboard", "review", "clean", "purge", "demo"),
}
PULUMIS_COMMANDS = ("up", "preview", "refresh", "destroy")


def _asks_for_json(arguments: list[str]) -> bool:
    """What follows `--` belongs to a job."""
    return "--json" in arguments[: [*arguments, "--"].index("--")]


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        as_json = _asks_for_json(args)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Typer does not export the class of its usage errors
            if as_json and hasattr(error, "format_message"):
                print_error_as_json(error.format_message())
            raise


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print(f"tpustack {metadata.version('tpustack')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def make_app(asked: str = "") -> typer.Typer:
    """With only the `asked` command if there is one of that name, as importing the others would slow its start."""
    app = typer.Typer(
        help="One Pulumi stack file per TPU experiment. Use pulumi for up, preview, refresh and destroy.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
    )
    commands = [(panel, path.split(".")) for panel, paths in PANELS.items() for path in paths]
    needed = [each for each in commands if each[1][-1] == asked]
    for panel, path in needed if needed or asked == "--version" else commands:
        command = getattr(importlib.import_module(f"tpustack.cli.{path[0]}"), path[-1])
        app.command(cls=_Command, rich_help_panel=panel)(command)
    return app


def __getattr__(name: str) -> typer.Typer:
    if name != "app":
        raise AttributeError(name)
    return make_app()


def main() -> None:
    try:
        if command := next((each for each in PULUMIS_COMMANDS if each in sys.argv[1:2]), None):
            raise BadInput(f'That is a command of Pulumi. Run `eval "$(tpustack env)"`, and then `pulumi {command}`.')
        app = make_app(*sys.argv[1:2])
        gc.freeze()  # or all that was imported is searched once more at the exit
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, ApiError, Unreadable, Damaged, OSError) as error:
        say(str(error))
        if _asks_for_json(sys.argv):
            print_error_as_json(error)
        sys.exit(RUN_FAILED if isinstance(error, MachinesRemain) else BAD_INPUT)

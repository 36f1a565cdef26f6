"""Gathers the commands, and turns bad input into a message and exit status 2."""

import gc
import importlib
import os
import sys

import typer

from tpustack.cli.common import BAD_INPUT, say
from tpustack.cloud.api import ApiError
from tpustack.cloud.transfer import Damaged
from tpustack.record.codec import Unreadable
from tpustack.spec.problems import BadInput

# Each is MODULE.FUNCTION in this package, or one name for both.
PANELS = {
    "Start": ("init", "new", "secrets", "env", "demo"),
    "Before you pay": ("check", "rehearse", "doctor", "review"),
    "Follow a run": ("ls", "status", "logs", "wait", "plot", "tensorboard", "pull"),
    "Steer it": ("stop", "retry", "clean", "purge", "remote.ssh", "remote.exec", "remote.tunnel"),
}


def make_app(asked: str = "") -> typer.Typer:
    """With only the `asked` command if there is one of that name, as importing the others would slow its start."""
    app = typer.Typer(
        help="One Pulumi stack file per TPU experiment. Use pulumi for up, preview, refresh and destroy.",
        callback=lambda: None,  # or a single command would become the whole program
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
    )
    commands = [(panel, path.split(".")) for panel, paths in PANELS.items() for path in paths]
    for panel, path in [each for each in commands if each[1][-1] == asked] or commands:
        app.command(rich_help_panel=panel)(getattr(importlib.import_module(f"tpustack.cli.{path[0]}"), path[-1]))
    return app


def __getattr__(name: str) -> typer.Typer:
    if name != "app":
        raise AttributeError(name)
    return make_app()


def main() -> None:
    try:
        app = make_app(*sys.argv[1:2])
        gc.freeze()  # or all that was imported is searched once more at the exit
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (BadInput, ApiError, Unreadable, Damaged, OSError) as error:
        say(str(error))
        sys.exit(BAD_INPUT)

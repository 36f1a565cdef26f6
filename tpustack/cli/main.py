"""Gathers the commands, and turns bad input into a message and exit status 2."""

import os
import sys
from collections.abc import Callable

import typer

from tpustack.cli import (
    check,
    demo,
    doctor,
    env,
    init,
    logs,
    new,
    plot,
    pull,
    purge,
    rehearse,
    remote,
    retry,
    review,
    status,
    stop,
    tensorboard,
    wait,
)
from tpustack.cli.common import BAD_INPUT, say
from tpustack.cloud.api import ApiError
from tpustack.cloud.transfer import Damaged
from tpustack.record.codec import Unreadable
from tpustack.spec.problems import BadInput

app = typer.Typer(
    help="One Pulumi stack file per TPU experiment. Use pulumi for up, preview, refresh and destroy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Start": (init.init, new.new, env.env, demo.demo),
    "Before you pay": (check.check, rehearse.rehearse, doctor.doctor, review.review),
    "Follow a run": (status.status, logs.logs, wait.wait, plot.plot, tensorboard.tensorboard, pull.pull),
    "Steer it": (stop.stop, retry.retry, purge.purge, remote.ssh, remote.exec, remote.tunnel),
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def main() -> None:
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (BadInput, ApiError, Unreadable, Damaged, OSError) as error:
        say(str(error))
        sys.exit(BAD_INPUT)

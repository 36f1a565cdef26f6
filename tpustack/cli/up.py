"""`pulumi up` and the wait after it, for `demo` and `rehearse`."""

import functools
import sys

import typer

from tpustack.cli.common import BAD_INPUT, exit_for, say
from tpustack.runs.client import DeployedStack
from tpustack.runs.views import RunView
from tpustack.runs.wait import wait_for
from tpustack.workspace import unsandboxed
from tpustack.workspace.pulumi_cli import Pulumi


def up_and_wait(pulumi: Pulumi, deployed: DeployedStack, stack: str) -> list[RunView]:
    """`up` also fails when the first machine is not available, but a committed run continues."""
    confirm = functools.partial(typer.confirm, err=True) if sys.stdin.isatty() else None
    unsandboxed.settle(deployed.stack, pulumi.root, confirm)
    failed = pulumi.up(stack)
    plan = deployed.control.plan.get_or_none()
    if failed and plan is None:
        raise typer.Exit(BAD_INPUT)
    views = wait_for(deployed, list(plan.requests()), say) if plan else []
    if (
        failed
        and not exit_for(views).exit_code
        and all(view.status.history.attempts[0].lease.by_pulumi for view in views[:1])
    ):
        raise typer.Exit(BAD_INPUT)
    return views

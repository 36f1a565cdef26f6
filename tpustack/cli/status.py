import sys
from dataclasses import replace
from typing import Annotated

import typer

from tpustack.cli.common import JsonOption, RunOption, StackOption, exit_for, find_deployed
from tpustack.cli.printing import print_candidates, print_json, print_runs_table, print_status
from tpustack.formatting import plain_line
from tpustack.runs import table
from tpustack.runs.client import DeployedStack
from tpustack.runs.views import RunView
from tpustack.runs.warnings import ledger_warnings, of_webhook
from tpustack.spec.problems import BadInput


def status(
    stack: StackOption = None,
    run: RunOption = None,
    every: Annotated[bool, typer.Option("--all", help="Include the stack's earlier runs.")] = False,
    sort: Annotated[
        str | None, typer.Option(metavar="NAME", help="Order a sweep by a metric, a swept value, `cost` or `state`.")
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Worst first.")] = False,
    metric: Annotated[list[str] | None, typer.Option(help="Show this in the table; may be repeated.")] = None,
    as_json: JsonOption = False,
    name: Annotated[str | None, typer.Argument(metavar="[STACK]", help="The same as -s.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the view up to date until the runs end.")] = False,
) -> None:
    """Show a run's state, progress and cost so far; once it has ended, why, and what to do next. A sweep is a table."""
    if watch and as_json:
        raise BadInput("--watch cannot be combined with --json. For scripts, use `tpustack wait`.")
    located = find_deployed(stack or name)
    timeouts = located.connection.timeouts
    views: list[RunView] = []

    def show() -> bool:
        deployed = replace(located)  # it keeps what it has read
        views[:] = deployed.views(deployed.run_ids(run, every))
        for warning in ledger_warnings(deployed.ledger, timeouts):
            print(plain_line(warning), file=sys.stdout if watch else sys.stderr)
        _print(deployed, views, sort, reverse, metric or [], as_json)
        return all(view.status.settled for view in views)

    if watch:
        from tpustack.cli import live

        live.watch(show, max(timeouts.tick / 6, 0.5))
    else:
        show()
    raise exit_for([] if every else views)


def _print(
    deployed: DeployedStack, views: list[RunView], sort: str | None, reverse: bool, asked: list[str], as_json: bool
) -> None:
    metrics = table.columns(views, [*filter(None, [sort]), *asked])
    if as_json:
        unsent = of_webhook(deployed.ledger) if deployed.ledger else []
        print_json(table.ordered(views, sort, reverse) if sort or reverse else views, unsent)
        return
    if sort or reverse or asked:
        print_runs_table(deployed.stack, table.ordered(views, sort, reverse), metrics)
    else:
        print_status(deployed.stack, views)
    print_candidates(next(filter(None, map(deployed.candidates, views)), []))

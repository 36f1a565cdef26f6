from typing import Annotated

import typer

from tpustack.cli.common import JsonOption, RunOption, StackOption, exit_for, find_deployed, say
from tpustack.cli.printing import print_candidates, print_json, print_runs_table, print_status
from tpustack.runs import table
from tpustack.runs.warnings import ledger_warnings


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
) -> None:
    """Show a run's state, progress and cost so far; once it has ended, why, and what to do next. A sweep is a table."""
    deployed = find_deployed(stack or name)
    views = deployed.views(deployed.run_ids(run, every))
    for warning in ledger_warnings(deployed.ledger, deployed.connection.timeouts):
        say(warning)
    metrics = table.columns(views, [*filter(None, [sort]), *(metric or [])])
    if as_json:
        print_json(table.ordered(views, sort, reverse) if sort or reverse else views)
    elif sort or reverse or metric:
        print_runs_table(deployed.stack, table.ordered(views, sort, reverse), metrics)
    else:
        print_status(deployed.stack, views)
    if not as_json:
        print_candidates(next(filter(None, map(deployed.candidates, views)), []))
    raise exit_for([] if every else views)

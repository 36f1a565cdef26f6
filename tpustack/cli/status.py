import json
import re
from typing import Annotated

import typer

from tpustack.cli.common import DeployedStack, JsonOption, RunOption, StackOption, exit_for, print_json, say
from tpustack.formatting import format_duration
from tpustack.record.ledger import ENDED
from tpustack.runs import table
from tpustack.runs.views import RunView, stale_warning, tally
from tpustack.spec import sweep
from tpustack.spec.experiment import Experiment

REHEARSAL = " (a rehearsal on this computer)"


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
    deployed = DeployedStack.find(stack or name)
    views = deployed.views(deployed.run_ids(run, every))
    if warning := stale_warning(deployed.control.ledger.get_or_none(), deployed.connection.timeouts):
        say(warning)
    metrics = table.columns(views, [*filter(None, [sort]), *(metric or [])])
    if as_json:
        print_json(table.ordered(views, sort, reverse) if sort or reverse else views)
    elif sort or reverse or metric:
        _print_table(deployed.stack, table.ordered(views, sort, reverse), metrics)
    else:
        print_status(deployed.stack, views)
    raise exit_for([] if every else views)


def print_status(stack: Experiment, views: list[RunView], advice: str | None = None) -> None:
    """`advice` replaces the runs' own, and their address, once their bucket is gone."""
    if len(views) > 1 and any(view.values for view in views):
        _print_table(stack, table.ordered(views), table.columns(views, []), advice)
        return
    for view in views:
        status, attempts = view.status, view.status.history.attempts
        cost = _cost(stack, status.cost)
        rows = [
            ("values", sweep.label(view.values)),
            ("state", view.line() if not view.progress() or status.state != "running" else status.state),
            ("progress", view.progress()),
            (
                "machine",
                f"{_machine(view)}; {format_duration(status.machine_seconds)} over {status.attempts} attempt(s), {cost}",
            ),
            *((f"attempt {each.number}", each.reason) for each in attempts[:-1][-5:]),
            *(("", f"| {line}") for line in status.history.tail),
            ("result", _result(view.result)),
            ("files", "" if advice else f"gs://{stack.bucket}/runs/{status.id}/model"),
            ("next", advice or status.advice),
        ]
        print(f"\nRun {status.id}" + REHEARSAL * stack.local)
        for label, text in rows:
            if text:
                print(f"  {label:<10} {_printable(text)}")


def _print_table(stack: Experiment, views: list[RunView], metrics: list[str], advice: str | None = None) -> None:
    rows = [list(map(_printable, row)) for row in table.rows(views, metrics)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    total = _cost(stack, sum(view.status.cost for view in views))
    notes = [*map(_printable, table.troubles(views)), advice or table.advice(views)]
    print("", *lines, "", f"{tally(views)}; {total}{REHEARSAL * stack.local}", *filter(None, notes), sep="\n")


def _cost(stack: Experiment, dollars: float) -> str:
    return f"${dollars:,.2f}" + (" if it were real" if stack.local else " at most")


def _machine(view: RunView) -> str:
    attempt = view.status.history.current
    if attempt is None:
        return "deleted" if view.status.state in ENDED and view.status.attempts else "none"
    if attempt.hold_until is not None:
        return "held by keepAlive"
    return "being deleted" if not attempt.open else "requested" if attempt.booted_at is None else "up"


def _result(result: object) -> str:
    if not isinstance(result, dict):
        return "" if result is None else json.dumps(result)[:400]
    shown = {name: value for name, value in result.items() if name != "format" and not isinstance(value, dict | list)}
    return ", ".join(f"{name} {f'{value:.5g}' if isinstance(value, float) else value}" for name, value in shown.items())


def _printable(text: str) -> str:
    """A job's output must not be able to steer the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in re.sub(r"\x1b\[[0-9;]*\w", "", text))

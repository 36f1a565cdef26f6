import json
from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import JsonOption, say
from tpustack.cli.pool_printing import print_month
from tpustack.cli.printing import aligned
from tpustack.formatting import plain_line
from tpustack.runs.overview import Overview, overviews
from tpustack.runs.standing import by_stage, current_stage, tally
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput

AllOption = Annotated[
    bool, typer.Option("--all", help="Also list the stacks of the Google Cloud project whose files are not here.")
]


def ls(every: AllOption = False, as_json: JsonOption = False) -> None:
    """List every stack of this project, with its runs, its machines and what it has spent."""
    stacks, gaps = _find(stackfile.find_root(Path.cwd()), every)
    if as_json:
        shown = [stack.as_json() for stack in stacks]
        total = round(sum(each["cost"] for each in shown), 4)
        rehearsed = round(sum(each["cost"] for each in shown if each["rehearsal"]), 4)
        print(json.dumps({"stacks": shown, "cost": total, "rehearsal_cost": rehearsed, "gaps": gaps}, indent=2))
    elif not stacks:
        raise BadInput("This project has no stacks yet. Make one with `tpustack new`.")
    else:
        rows = [["stack", "target", "runs", "machines", "per hour", "spent"], *map(_row, stacks)]
        if every:
            owners = ["owner", *(", ".join(stack.owners) or "-" for stack in stacks)]
            rows = [[*row, owner] for row, owner in zip(rows, owners, strict=True)]
        print(*aligned([list(map(plain_line, row)) for row in rows]), "", *_totals(stacks), sep="\n", flush=True)
        for stack in stacks:
            if stack.month:
                print_month(stack.month, f"The pool {stack.name}", stack.is_rehearsal)
    for stack in stacks:
        for warning in [*stack.warnings, *filter(None, [stack.error])]:
            say(plain_line(f"{stack.name}: {warning}"))
    for gap in gaps:
        say(f"The list may be incomplete. {gap}")


def _find(root: Path, every: bool) -> tuple[list[Overview], list[str]]:
    if not every:
        return overviews(root), []
    from tpustack.doctor.all_stacks import all_stacks  # it would slow the start of a plain `ls`

    return all_stacks(root)


def _row(stack: Overview) -> list[str]:
    hourly = f"${stack.hourly:,.2f}" if stack.hourly else "-"
    if stack.error:
        return [stack.name, "?", "unreadable", *([_machines(stack), hourly] if stack.machines else ["?", "?"]), "?"]
    target = "local" if stack.is_rehearsal else "gcp"
    return [stack.name, target, _runs(stack), _machines(stack), hourly, f"${stack.cost:,.2f}"]


def _runs(stack: Overview) -> str:
    if not stack.views:
        return "none"
    if stack.month:
        earlier = stack.board.past.runs
        return tally(stack.views) + (f"; {earlier:,} earlier" if earlier else "")
    own, stages = current_stage(stack.views), list(by_stage(stack.views))
    text = tally(own) if len(own) > 1 else f"{own[0].status.id} {own[0].status.state}"
    return f"stage {stages.index(own[0].stage) + 1} of {len(stages)}: {text}" if len(stages) > 1 else text


def _machines(stack: Overview) -> str:
    up = [each for each in stack.machines if each.is_up]
    kinds = ", ".join(dict.fromkeys(each.size for each in up if each.accelerator))
    requested = len(stack.machines) - len(up)
    parts = []
    if up:
        parts.append(f"{len(up)} up ({kinds})" if kinds else f"{len(up)} up")
    if requested:
        parts.append(f"{requested} requested")
    return ", ".join(parts) or "none"


def _totals(stacks: list[Overview]) -> list[str]:
    lines = []
    for is_rehearsal, subject in ((False, "In all, at most"), (True, "If the rehearsals were real,")):
        if own := [
            stack for stack in stacks if stack.is_rehearsal == is_rehearsal and (stack.machines or not stack.error)
        ]:
            hourly = sum(stack.hourly for stack in own)
            now = f"the machines cost ${hourly:,.2f} an hour now" if hourly else "no machine is being billed"
            lines.append(f"{subject} ${sum(stack.cost for stack in own):,.2f} is spent, and {now}.")
    if unread := sum(bool(stack.error) for stack in stacks):
        lines.append(f"The total lacks {unread} stack(s) that cannot be read.")
    return lines

import contextlib
import itertools
import json
import math
from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import RunOption, StackOption, find_deployed, say
from tpustack.cloud import parallel
from tpustack.deploy.code_listing import PLOT_MARK
from tpustack.record.ledger import INTERRUPTED
from tpustack.runs import table
from tpustack.runs.client import DeployedStack
from tpustack.runs.views import NOT_CURVES, RunView
from tpustack.spec.problems import BadInput, suggest
from tpustack.workspace.progress import format_size

MOST_PANELS, MOST_RUNS = 12, 20
MOST_BYTES = 256 << 20
PREEMPTED = "preempted"
Mark = tuple[float, str]  # a step, and what happened there
Curves = dict[str, dict[float, float]]


def plot(
    file: Annotated[Path | None, typer.Argument(help="A .png or .svg file; by default RUN.png or STACK.png.")] = None,
    stack: StackOption = None,
    run: RunOption = None,
    metric: Annotated[list[str] | None, typer.Option(help="Draw only this; may be repeated.")] = None,
) -> None:
    """Draw a run's curves from its `metrics.jsonl`, and mark preemptions and moves. A sweep's runs are overlaid."""
    if file and file.suffix.lower() not in (".png", ".svg"):
        raise BadInput(f"{file} is neither .png nor .svg. Use one of the two.")
    deployed = find_deployed(stack)
    every = deployed.views(deployed.run_ids(run))
    views = [view for view in table.ordered(every) if view.status.attempts]
    if len(views) > MOST_RUNS:
        say(f"Drawing the first {MOST_RUNS} runs of `tpustack status`. Choose others with --run NAME=VALUE.")
        views = views[:MOST_RUNS]
    found = parallel.each(lambda view: _curves(deployed, view, MOST_BYTES // len(views)), views)
    runs = {view.label: own for view, own in zip(views, found, strict=True) if own}
    if not runs:
        own_code = ' A job appends lines like {"step": 1, "loss": 2.3} to metrics.jsonl.'
        is_builtin = all(part.settings.workload for part in deployed.stack.parts)
        hint = " Try again once `tpustack status` shows a step." if is_builtin else own_code
        raise BadInput(f"There are no metrics yet.{hint}")
    if len(runs) < len(views):
        say(f"{len(views) - len(runs)} run(s) that started have no metrics, and are not drawn.")
    known = list(dict.fromkeys(name for curves in runs.values() for name in curves))
    for name in metric or []:
        if name not in known:
            raise BadInput(f"--metric {name} is not in metrics.jsonl. {suggest(name, known)}")
    names = metric or [name for name in known if name not in NOT_CURVES][:MOST_PANELS] or known
    title = views[0].status.id if len(every) == 1 else deployed.stack.file.stack
    file = file or Path(f"{title}.png")
    marks = _interruptions(deployed, views[0]) if len(every) == 1 else None
    _draw(runs, names, marks, title + (" (rehearsal)" if deployed.stack.local else ""), file)
    print(f"Wrote {file}.")


def _curves(deployed: DeployedStack, view: RunView, most: int) -> Curves:
    folder, run_id = deployed.files(view), view.status.id
    content = folder.store.read(folder.metrics, most + 1)[0] or b""
    if len(content) > most:
        raise BadInput(
            f"The metrics.jsonl of {run_id} is over {format_size(most)}. Use `tpustack tensorboard`, or log less."
        )
    return read_curves(content)


def _interruptions(deployed: DeployedStack, view: RunView) -> list[Mark]:
    folder, marks = deployed.results.run(view.status.id), []
    worked = [each for each in view.status.history.attempts if each.started]
    for attempt, following in itertools.zip_longest(worked, worked[1:]):
        before, after = attempt.lease, (following or attempt).lease
        has_moved = before.zone and (before.accelerator, before.zone) != (after.accelerator, after.zone)
        if has_moved or attempt.outcome == INTERRUPTED:
            beat = folder.worker(attempt.number, 0).heartbeat.get_or_none()
            label = f"moved to {after.accelerator} in {after.zone}" if has_moved else PREEMPTED
            marks += [(beat.metrics["step"], label)] if beat and "step" in beat.metrics else []
    return marks


def read_curves(content: bytes) -> Curves:
    """Each number by step. A step that was run again after a preemption keeps its later value."""
    curves: Curves = {}
    for index, line in enumerate(content.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        with contextlib.suppress(ValueError, AttributeError, OverflowError):
            numbers = {name: value for name, value in json.loads(line).items() if type(value) in (int, float)}
            step = numbers.pop("step", index)
            for name, value in numbers.items():
                if math.isfinite(value):
                    curves.setdefault(name, {})[step] = value
    return curves


def _draw(runs: dict[str, Curves], names: list[str], marks: list[Mark] | None, title: str, file: Path) -> None:
    """Without `marks`, the runs get a legend."""
    from matplotlib.figure import Figure

    columns = min(len(names), 2 if len(names) <= 4 else 3)
    rows = math.ceil(len(names) / columns)
    legend_rows = math.ceil(len(runs) / columns) if marks is None else 0
    figure = Figure(figsize=(5 * columns, 3.2 * rows + 0.4 + 0.22 * legend_rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    lines = {}
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, number)
        for index, (label, curves) in enumerate(runs.items()):
            steps = sorted(points := curves.get(name, {}))
            marker = "o" if len(steps) < 20 else ""
            dashes = "-" if index < 10 else "--"
            style = f"C{index % 10}{marker}{dashes}"
            (lines[label],) = axes.plot(steps, [points[step] for step in steps], style, markersize=3)
        named = {}
        for step, mark in marks or []:
            color = "tab:red" if mark == PREEMPTED else "tab:green"
            named[mark] = axes.axvline(step, color=color, linestyle="--", linewidth=1)
        axes.set_title(name, parse_math=False)
        axes.set_xlabel("step")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
        if marks and number == 1:
            axes.legend(list(named.values()), list(named))
    if marks is None:
        labels = [label[:70].replace("$", r"\$") for label in lines]
        figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=columns, fontsize="small")
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=120, metadata={"Creator" if file.suffix.lower() == ".svg" else "Software": PLOT_MARK})

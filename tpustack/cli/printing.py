"""Runs and tables, as the commands print them."""

import json
import time
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from tpustack.api.results import Run
from tpustack.formatting import format_duration, plain_line
from tpustack.record.attempt import Phase
from tpustack.record.buckets import model_url
from tpustack.record.lease import LeasePhase
from tpustack.record.ledger import ENDED, RUNNING
from tpustack.runs import history, table
from tpustack.runs.standing import by_stage, current_stage, tally
from tpustack.runs.views import RunView
from tpustack.spec import sweep
from tpustack.spec.experiment import Experiment
from tpustack.workspace.progress import format_size

LARGE_BYTES, MANY_FILES = 10**9, 10_000
SHOWN_CHANGES, SHOWN_CHARACTERS = 3, 400
_MACHINE_WORDS = {
    Phase.WAITING: "requested",
    Phase.PREPARING: "up",
    Phase.WORKING: "up",
    Phase.HOLDING: "held by keepAlive",
    Phase.OFFERED: "being handed to the next run",
    Phase.RELEASING: "being deleted",
}


def rehearsal_label(stack: Experiment) -> str:
    return " (a rehearsal on this computer)" if stack.local else ""


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Columns that line up, also with wide characters. rich's Table is too slow for a sweep of 1,000 runs."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]


def print_json(views: list[RunView], warnings: Sequence[str] = (), **more: object) -> None:
    """`warnings` concern every run."""
    runs = [view.as_json() | {"warnings": [*view.warnings, *warnings]} for view in views]
    print(json.dumps({"runs": runs, **more}, indent=2))


def print_runs_as_json(runs: list[Run]) -> None:
    print(json.dumps({"runs": [each.as_json() for each in runs]}, indent=2))


def print_history(stack: Experiment, views: list[RunView]) -> None:
    if not views:
        print("No run was found.")
        return
    lines = aligned([list(map(plain_line, row)) for row in history.rows(views)])
    total = _cost(stack, sum(view.status.cost for view in views))
    more = "See one with `tpustack status --run ID`, or compare two with `tpustack diff ID ID`."
    print(*lines, "", f"{tally(views)}; {total}{rehearsal_label(stack)}", more, sep="\n")


def print_status(stack: Experiment, views: list[RunView], advice: str | None = None) -> None:
    """`advice` replaces the runs' own, and their address, once their bucket is gone."""
    if len({view.status.history.submission for view in views}) > 1:
        print_history(stack, views)
        return
    if len(by_stage(views)) > 1:
        _print_stages(stack, views)
        every, views = views, current_stage(views)
        for line in table.findings([view for view in every if view.stage != views[0].stage]):
            print(line)
    if len(views) > 1 and any(view.values for view in views):
        print_runs_table(stack, table.ordered(views), table.columns(views, []), advice)
        return
    for view in views:
        status, attempts = view.status, view.status.history.attempts
        usage = f"{format_duration(status.machine_seconds)} over {status.attempts} attempt(s)"
        rows = [
            ("stage", view.stage),
            ("values", sweep.label(view.values)),
            *(("after", f"{run}, the best of {stage}") for stage, run in status.history.best_runs.items()),
            ("state", view.line() if not view.progress() or status.state != "running" else status.state),
            ("progress", view.progress()),
            ("last line", _last_line(view)),
            *_record(view),
            ("machine", f"{machine_state(view)}; {usage}, {_cost(stack, status.cost)}"),
            ("where", _where(view)),
            *_usage(view),
            ("egress", _egress(stack, status.history.files.egress_cost)),
            *((f"attempt {each.number}", each.reason) for each in attempts[:-1][-5:]),
            *(("", f"| {line}") for line in status.history.tail),
            *(("warning", warning) for warning in view.warnings),
            ("result", _result(view.result)),
            ("saved", _saved(view)),
            ("files", "" if advice else model_url(status.history.files.bucket or stack.bucket, status.id)),
            ("next", advice or view.advice),
        ]
        print(f"\nRun {status.id}" + rehearsal_label(stack))
        for label, text in rows:
            if text:
                print(f"  {label:<10} {plain_line(text)}")


def _record(view: RunView) -> list[tuple[str, str]]:
    """The stack file shows the command and the parameters of its own runs."""
    created = [history.local_time(view.created_at), f"by {view.owner}" if view.owner else ""]
    rows = [("created", " ".join(filter(None, created))), ("ended", history.local_time(view.ended_at))]
    rows.append(("commit", _commit(view)))
    if view.is_earlier or view.status.history.ticket:
        rows += [
            ("command", (view.command or "")[:SHOWN_CHARACTERS]),
            ("params", sweep.label(view.params)[:SHOWN_CHARACTERS]),
        ]
    return rows


def _commit(view: RunView) -> str:
    text, checkout = (view.commit or "")[:10], view.checkout
    if checkout and checkout.branch:
        text += f" on {checkout.branch}"
    if checkout and checkout.changes:
        names = list(checkout.changes)
        more = len(names[SHOWN_CHANGES:]) + checkout.more_changes
        text += f", with uncommitted changes to {', '.join(names[:SHOWN_CHANGES])}" + (
            f" and {more:,} more" if more else ""
        )
    return text


def _print_stages(stack: Experiment, views: list[RunView]) -> None:
    rows = [["stage", "run", "state", "where", "time", "cost"]]
    for stage, own in by_stage(views).items():
        statuses, lease = [view.status for view in own], own[0].last_lease
        run, state = tally(own).split(": ") if len(own) > 1 else (statuses[0].id, statuses[0].state)
        state = "held up" if all(status.history.held_up for status in statuses) else state
        seconds, cost = sum(each.machine_seconds for each in statuses), sum(each.cost for each in statuses)
        where = lease.candidate.name.strip() if lease and len(own) == 1 else ""
        rows.append([stage or "(none)", run, state, where, format_duration(seconds), f"${cost:,.2f}"])
    total = f"In all, {_cost(stack, sum(view.status.cost for view in views))}."
    print("", *aligned([list(map(plain_line, row)) for row in rows]), total, sep="\n")


def print_runs_table(stack: Experiment, views: list[RunView], metrics: list[str], advice: str | None = None) -> None:
    lines = aligned([list(map(plain_line, row)) for row in table.rows(views, metrics)])
    total = _cost(stack, sum(view.status.cost for view in views))
    if egress := _egress(stack, sum(view.status.history.files.egress_cost for view in views)):
        total += f", and {egress}"
    warnings = [f"{view.status.id}: {warning}" for view in views for warning in view.warnings]
    advice = advice or table.advice([view for view in views if not view.is_earlier])
    remarks = [*table.findings(views), *table.troubles(views), *warnings[: table.SHOWN_CAUSES]]
    notes = [*map(plain_line, remarks), advice]
    print("", *lines, "", f"{tally(views)}; {total}{rehearsal_label(stack)}", *filter(None, notes), sep="\n")


def print_candidates(candidates: list[tuple[str, str]]) -> None:
    if candidates:
        print("Candidates:", *(f"  {plain_line(line)}" for line in aligned(candidates)), sep="\n")


def _saved(view: RunView) -> str:
    """The largest folders are named so that a data set among the outputs is noticed."""
    kept = view.heartbeat and view.heartbeat.kept
    if not kept or not kept.files:
        return ""
    largest = ", ".join(f"{name} ({format_size(size)})" for name, size in kept.largest.items())
    is_large = kept.size >= LARGE_BYTES or kept.files >= MANY_FILES
    return f"{kept.files:,} file(s), {format_size(kept.size)}" + (f"; the largest are {largest}" if is_large else "")


def _where(view: RunView) -> str:
    lease = view.last_lease
    if lease is None or not lease.zone:
        return ""
    kept = ", on a machine that was already up" if lease.reused else ""
    return f"{'last on ' if lease.released else ''}{lease.size} ({lease.candidate.provisioning}) in {lease.zone}{kept}"


def _usage(view: RunView) -> list[tuple[str, str]]:
    usage, lease = view.usage, view.last_lease
    if not usage or view.status.state != RUNNING:
        return []
    duty_cycle = f"duty cycle {_percent(usage.duty_cycle_percent)}"
    memory = _part("memory", usage.accelerator_memory_bytes, usage.accelerator_memory_total_bytes)
    host = [
        f"CPU {_percent(usage.cpu_percent)}",
        _part("memory", usage.memory_bytes, usage.memory_total_bytes),
        _part("disk", usage.disk_bytes, usage.disk_total_bytes),
    ]
    has_accelerator = not (lease and lease.accelerator == "cpu")
    return [("chips", (f"{duty_cycle}, {memory}" if has_accelerator else "")), ("host", ", ".join(host))]


def _percent(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.0f}%"


def _part(name: str, used: int | None, total: int | None) -> str:
    return f"{name} {format_size(used)} of {format_size(total)}" if used is not None and total else f"{name} unknown"


def _egress(stack: Experiment, dollars: float) -> str:
    return f"{_cost(stack, dollars)} for copies between regions" if dollars else ""


def _cost(stack: Experiment, dollars: float) -> str:
    return f"${dollars:,.2f}" + (" if it were real" if stack.local else " at most")


def machine_state(view: RunView) -> str:
    attempt = view.status.history.current
    if attempt is None:
        if view.status.state not in ENDED or not view.status.attempts:
            return "none"
        was_handed_over = view.status.history.attempts[-1].lease.phase is LeasePhase.HANDED_OVER
        return "handed to the next run" if was_handed_over else "deleted"
    if attempt.lease.delete_error:
        return "not deleted"
    if attempt.phase is Phase.HOLDING and (goes_at := attempt.lease.goes_at):
        return f"{_MACHINE_WORDS[attempt.phase]}, with {format_duration(max(goes_at - time.time(), 0))} left"
    return _MACHINE_WORDS[attempt.phase]


def _last_line(view: RunView) -> str:
    """For a job that writes no metrics, such as a notebook, which prints how long it has left."""
    is_wanted = view.status.state == RUNNING and not view.progress()
    return view.heartbeat.tail[-1] if is_wanted and view.heartbeat and view.heartbeat.tail else ""


def _result(result: object) -> str:
    if not isinstance(result, dict):
        return "" if result is None else json.dumps(result)[:400]
    shown = {name: value for name, value in result.items() if name != "format" and not isinstance(value, dict | list)}
    return ", ".join(f"{name} {f'{value:.5g}' if isinstance(value, float) else value}" for name, value in shown.items())

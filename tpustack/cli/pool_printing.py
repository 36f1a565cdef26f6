"""A pool's runs, queue and spending, as `status` and `ls` print them."""

import shlex
import time

from tpustack.cli.printing import aligned, machine_state, rehearsal_label
from tpustack.formatting import format_duration, plain_line
from tpustack.runs import history
from tpustack.runs.pool_status import Month, PoolStatus, Waiting
from tpustack.runs.views import RunView
from tpustack.spec import sweep
from tpustack.spec.experiment import Experiment

SHOWN_WAITING, SHOWN_ENDED = 30, 10


def print_pool(stack: Experiment, pool: PoolStatus) -> None:
    print(f"The pool {stack.file.stack}{rehearsal_label(stack)}")
    if pool.started:
        heads = ["run", "owner", "job", "time", "cost", "state"]
        _section(f"Started: {len(pool.started):,}", [heads, *map(_started, pool.started)])
    if pool.queue:
        heads = ["place", "run", "owner", "job", "priority", "age", "reason"]
        _section(
            f"Queue: {_count(len(pool.queue), SHOWN_WAITING)}", [heads, *map(_waiting, pool.queue[:SHOWN_WAITING])]
        )
    if not pool.is_deployed:
        print(f"\nThe pool is not deployed. To use it again, run `pulumi up -s {shlex.quote(stack.file.stack)}`.")
    elif not (pool.started or pool.queue):
        print("\nNo run is live or waiting. Start one with `tpustack submit -- COMMAND`.")
    if held := [view for view in pool.ended if view.status.history.current]:
        _section(
            "Machines that still count against a run that has ended:", [["run", "owner", "machine"], *map(_held, held)]
        )
    if pool.ended:
        last = sorted(pool.ended, key=lambda view: view.ended_at or 0)[-SHOWN_ENDED:]
        _section("Last ended (`tpustack status --all` lists every run):", history.rows(last))
    print_month(pool.month, "The pool", stack.local)


def print_month(month: Month, subject: str, is_rehearsal: bool) -> None:
    rows = [
        [owner, _share(use.cost, month.limit_per_owner), f"{use.chip_seconds / 3600:,.1f} chip-hours"]
        for owner, use in month.by_owner.items()
    ]
    verb = "would have spent" if is_rehearsal else "has spent at most"
    _section(plain_line(f"{subject} {verb} {_share(month.cost, month.limit)} in {month.name} (UTC)."), rows)


def _share(spent: float, limit: float | None) -> str:
    return f"${spent:,.2f}" + ("" if limit is None else f" of ${limit:,.2f}")


def _count(count: int, shown: int) -> str:
    return f"{count:,}" + (f", of which these are the first {shown} (--json has all)" if count > shown else "")


def _job(view: RunView) -> str:
    own = ": ".join(filter(None, [view.stage, sweep.label(view.values)]))
    return history.shortened(own or view.command or "")


def _started(view: RunView) -> list[str]:
    status = view.status
    state = f"{status.state}: {view.progress()}" if view.progress() and not status.reason else view.line()
    time_and_cost = [format_duration(status.machine_seconds), f"${status.cost:,.2f}"]
    return [status.id, view.owner or "", _job(view), *time_and_cost, state]


def _held(view: RunView) -> list[str]:
    return [view.status.id, view.owner or "", machine_state(view)]


def _waiting(waiting: Waiting) -> list[str]:
    view = waiting.view
    age = format_duration(max(time.time() - view.created_at, 0)) if view.created_at else ""
    place, priority = str(waiting.place or "-"), str(view.priority or 0)
    return [place, view.status.id, view.owner or "", _job(view), priority, age, waiting.reason]


def _section(heading: str, rows: list[list[str]]) -> None:
    print("", heading, *(f"  {line}" for line in aligned([[*map(plain_line, row)] for row in rows])), sep="\n")

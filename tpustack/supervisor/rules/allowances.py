"""The money that a pool's runs share: the month's budget, each owner's part of it, and each job's own `maxCost`."""

from __future__ import annotations

import collections
from dataclasses import dataclass

from tpustack.record.ledger import ENDED, LIMIT, Ledger, Run
from tpustack.record.plan import Request
from tpustack.record.spending import MonthStart, Use, month_of
from tpustack.record.ticket import JOB_COST, MONTHLY, PER_OWNER
from tpustack.record.timeouts import Timeouts

KEPT_FOR_THE_GRANT = 0.05  # of a limit: paid machines leave this much for the NAT traffic of the free ones


@dataclass(frozen=True)
class Allowance:
    """In USD."""

    setting: str
    whose: str  # the subject of "spent"
    limit: float
    spent: float
    reserve: float = 0.0  # the part of the limit that paid machines may not run into


def reserve_of(limit: float, hourly: float, machines: int, has_grant: bool, timeouts: Timeouts) -> float:
    """What one machine overshoots a limit by would be spent many times over by several. They cost `hourly` together."""
    has_paid_and_free = has_grant and hourly > 0
    winding_down = hourly * timeouts.winding_down / 3600 if machines > 1 or has_paid_and_free else 0.0
    for_the_grant = limit * KEPT_FOR_THE_GRANT if has_paid_and_free else 0.0
    return min(winding_down + for_the_grant, limit / 2)


def follow_month(ledger: Ledger, before: Ledger, now: float) -> None:
    """Edits `ledger`, which is the decision's own copy. The time since the last look counts for the new month."""
    month = month_of(now)
    for run in (each for each in ledger.runs.values() if each.ticket):
        start = run.month_start
        if start is None or start.month != month:
            start = MonthStart(month, before.runs[run.id].certain_use if start and run.id in before.runs else Use())
        is_refunded = start.used.cost > run.cost
        run.month_start = MonthStart(month, run.use) if is_refunded else start


def of_runs(ledger: Ledger, requests: dict[str, Request], now: float, timeouts: Timeouts) -> dict[str, list[Allowance]]:
    """For each submitted run, those that it draws on."""
    limits, spending = ledger.limits, ledger.spending(now)
    runs = [run for run in ledger.runs.values() if run.ticket]
    if not (limits and runs):
        return {}
    found: dict[str, list[Allowance]] = collections.defaultdict(list)

    def share(among: list[Run], setting: str, whose: str, limit: float, spent: float) -> None:
        unfinished = (run for run in among if run.state not in ENDED or run.state == LIMIT or run.current)
        prices = sorted((_highest_price(run, requests.get(run.id)) for run in unfinished), reverse=True)
        prices = prices[: limits.max_parallel]
        reserve = reserve_of(limit, sum(prices), len(prices), bool(limits.chips), timeouts)
        allowance = Allowance(setting, whose, limit, spent, reserve)
        for run in among:
            found[run.id].append(allowance)

    for own in _grouped(runs, "submission").values():
        if (ticket := own[0].ticket) and ticket.max_cost is not None:
            share(own, JOB_COST, "the job has", ticket.max_cost, sum(run.cost for run in own))
    if limits.monthly is not None:
        share(runs, MONTHLY, "this month the pool has", limits.monthly, sum(use.cost for use in spending.values()))
    if limits.monthly_per_owner is not None:
        for owner, own in _grouped(runs, "owner").items():
            share(own, PER_OWNER, f"this month {owner} has", limits.monthly_per_owner, spending.get(owner, Use()).cost)
    return dict(found)


def _grouped(runs: list[Run], by: str) -> dict[str, list[Run]]:
    found = collections.defaultdict(list)
    for run in runs:
        found[getattr(run, by)].append(run)
    return found


def _highest_price(run: Run, request: Request | None) -> float:
    if run.open_attempt and run.open_attempt.lease.grant:
        return 0.0
    prices = [each.hourly for each in request.machines] if request else []
    return max([*prices, *(attempt.lease.hourly for attempt in run.attempts[-1:])], default=0.0)

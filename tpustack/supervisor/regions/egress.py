"""What a move between regions costs, and whether a run may make it."""

from __future__ import annotations

from tpustack.formatting import format_duration
from tpustack.record.ledger import Ledger, Run
from tpustack.record.plan import HOME, Request
from tpustack.supervisor.regions.routes import Route, inputs_of, last_worked, routes_to

GIB = 2**30
HIGHEST_PRICE = 0.14  # for a GiB, between buckets that the plan no longer names


class Egress:
    """`maxEgress` at one moment. Money is set aside for the moves that were chosen, and for each run's way home."""

    def __init__(self, ledger: Ledger, requests: dict[str, Request]) -> None:
        self._ledger, self._requests = ledger, requests
        self._prices = ledger.limits.egress_prices if ledger.limits else {}
        limit = ledger.limits.max_egress if ledger.limits else None
        self._left = (limit or 0.0) - ledger.egress_cost
        self._set_aside: dict[str, dict[Route, float]] = {}  # by run
        for run in ledger.runs.values():
            attempt = run.current
            if attempt and attempt.open and attempt.awaits_copy:
                self.set_aside(run, attempt.lease.bucket)
            elif run.files.bucket != HOME:
                self.set_aside(run, HOME)

    def price(self, source: str, target: str) -> float:
        """For a byte."""
        if source == target:
            return 0.0
        return self._prices.get(source, {}).get(target, HIGHEST_PRICE) / GIB

    def set_aside(self, run: Run, bucket: str) -> None:
        if self._ledger.spans_regions:
            self._set_aside[run.id] = self._costs(run, bucket)

    def allows(self, run: Run, bucket: str) -> bool:
        """A closed ledger's files always go home, because their buckets are about to be deleted."""
        if bucket == HOME == run.files.bucket or self._ledger.closed:
            return True
        cost, left = self._cost_and_left(run, bucket)
        return cost == 0 or cost <= left

    def refusal(self, run: Run, bucket: str) -> str:
        cost, left = self._cost_and_left(run, bucket)
        what = "copying the run's files home" if bucket == HOME else "a move there and back"
        return f"{what} would cost {dollars(cost)}, and {dollars(max(left, 0))} of maxEgress is left"

    def is_priced(self, run: Run, bucket: str) -> bool:
        """Whether all that would be copied has been measured since it last changed."""
        if bucket != run.files.bucket and run.files.measured_after != last_worked(run):
            return False
        request = self._requests.get(run.id)
        if bucket == HOME or request is None:
            return True
        return all(name in self._ledger.inputs for name in inputs_of(run, request))

    def obstacle(self, run: Run, bucket: str) -> str:
        """Why the run must not ask for a machine in that bucket's region. Empty if it may."""
        ledger, now = self._ledger, self._ledger.ticked_at or 0
        if not self.allows(run, bucket):
            return self.refusal(run, bucket)
        if (pause := run.files.paused_until.get(bucket, 0) - now) > 0:
            return f"the last copy to that region failed, and the next try is in {format_duration(pause)}"
        pricing_is_late = ledger.unpriced_since is not None and ledger.unpriced_since < now
        if pricing_is_late and not self.is_priced(run, bucket):
            return f"the run's files cannot be listed: {ledger.listing_trouble or 'it takes too long'}"
        return ""

    def _cost_and_left(self, run: Run, bucket: str) -> tuple[float, float]:
        """A run may always go home or stay where it is with the money that is there, whatever others plan."""
        costs = self._costs(run, bucket)
        if bucket in (HOME, run.files.bucket):
            return sum(cost for route, cost in costs.items() if route.target == bucket), self._left
        promised: dict[Route, float] = {}
        for other, its_costs in self._set_aside.items():
            if other != run.id:
                promised |= its_costs
        return sum(costs.values()), self._left - sum(cost for route, cost in promised.items() if route not in costs)

    def _costs(self, run: Run, bucket: str) -> dict[Route, float]:
        """Of what that bucket lacks, and of the way home from there."""
        costs = {route: self._quote(route, run) for route in routes_to(bucket, run, self._requests.get(run.id))}
        if bucket != HOME:
            way_home = Route("the way home", bucket, HOME, owner=run.id)
            costs[way_home] = run.files.size * self.price(bucket, HOME)
        return costs

    def _quote(self, route: Route, run: Run) -> float:
        """For what the target lacks: as measured, or else for all of it."""
        known = run.files if route.owner else self._ledger.inputs.get(route.name)
        if known is None:
            return 0.0
        return known.quotes.get(route.target, known.size * self.price(route.source, route.target))


def dollars(amount: float) -> str:
    if amount >= 0.01 or amount == 0:
        return f"${amount:,.2f}"
    two_digits = float(f"{amount:.2g}")
    return f"${two_digits:.12f}".rstrip("0")

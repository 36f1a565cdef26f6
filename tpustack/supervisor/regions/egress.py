"""Where a run's files must go, and whether `maxEgress` pays for it."""

from __future__ import annotations

from tpustack.record.ledger import ENDED, Ledger, Run
from tpustack.record.plan import HOME, Request

GIB = 2**30
HIGHEST_PRICE = 0.14  # for a GiB, between buckets that the plan no longer names


def destination(run: Run) -> str | None:
    """The bucket to copy to now. Nothing is copied for a machine until it is up, as most requests may be refused."""
    attempt = run.current
    if attempt and attempt.open:
        return attempt.lease.bucket if attempt.awaits_copy and attempt.lease.booted_at is not None else None
    is_over = run.files.finished or (run.state in ENDED and attempt is None)
    return HOME if is_over and run.files.bucket != HOME else None


def inputs_key(request: Request) -> str:
    """Tells one set of code and data from another."""
    return " ".join([request.job.code or "", *(each.url for each in request.job.inputs)])


class Egress:
    """`maxEgress` at one moment. Money is set aside for the moves that were chosen, and for each run's way home."""

    def __init__(self, ledger: Ledger, requests: dict[str, Request]) -> None:
        self._ledger, self._requests = ledger, requests
        self._prices = ledger.limits.egress_prices if ledger.limits else {}
        self.limit = (ledger.limits and ledger.limits.max_egress) or 0.0
        self.spent, self._set_aside = ledger.egress_cost, 0.0
        self._by_run: dict[str, float] = {}
        for run in ledger.runs.values():
            attempt = run.current
            if attempt and attempt.open and attempt.awaits_copy:
                self.set_aside(run, attempt.lease.bucket)
            elif run.files.bucket != HOME:
                self.set_aside(run, HOME)

    def price(self, source: str, target: str) -> float:
        """For a byte."""
        return 0.0 if source == target else self._prices.get(source, {}).get(target, HIGHEST_PRICE) / GIB

    def quote(self, run: Run, bucket: str) -> float:
        """For what that bucket lacks: as measured, or else for all of it."""
        files, request = run.files, self._requests.get(run.id)
        if bucket in files.quotes:
            return files.quotes[bucket]
        lacks_inputs = request and self._ledger.stocked.get(bucket) != inputs_key(request)
        inputs = request.input_bytes if request and lacks_inputs else 0
        return files.size * self.price(files.bucket, bucket) + inputs * self.price(HOME, bucket)

    def with_way_home(self, run: Run, bucket: str) -> float:
        return self.quote(run, bucket) + run.files.size * self.price(bucket, HOME)

    def left_for(self, run: Run) -> float:
        return self.limit - self.spent - self._set_aside + self._by_run.get(run.id, 0.0)

    def allows(self, run: Run, bucket: str) -> bool:
        """A closed ledger's files always go home, because their buckets are about to be deleted."""
        if bucket in (HOME, run.files.bucket):
            quote = self.quote(run, bucket)
            return quote == 0 or self._ledger.closed or self.spent + quote <= self.limit
        return self.with_way_home(run, bucket) <= self.left_for(run)

    def set_aside(self, run: Run, bucket: str) -> None:
        dollars = self.with_way_home(run, bucket)
        self._set_aside += dollars - self._by_run.get(run.id, 0.0)
        self._by_run[run.id] = dollars

    def refusal(self, run: Run, bucket: str) -> str:
        left = self.limit - self.spent if bucket == HOME else self.left_for(run)
        what = "copying the run's files home" if bucket == HOME else "a move there and back"
        return (
            f"{what} would cost {dollars(self.with_way_home(run, bucket))}, "
            f"and {dollars(max(left, 0))} of maxEgress is left"
        )


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 or amount == 0 else f"${float(f'{amount:.2g}'):.12f}".rstrip("0")

"""Holding a run to its stack's limits."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tpustack.formatting import format_duration
from tpustack.record.ledger import Run
from tpustack.record.plan import Limits
from tpustack.supervisor import backstop


@dataclass(frozen=True)
class Reached:
    setting: str
    sentence: str
    advice: str


@dataclass(frozen=True)
class Budget:
    """A stack's limits, and how it stands against them at one moment."""

    limits: Limits
    now: float
    spent: float
    hourly: float = 0.0  # the most that its machines can cost together
    in_doubt: float = 0.0  # USD that machines may have cost unseen; it brings the backstop forward, and ends no run

    @property
    def dollars_left(self) -> float:
        if self.limits.max_cost is None:
            return math.inf
        return self.limits.max_cost - self.limits.reserve - self.spent

    def exceeded(self, run: Run) -> Reached | None:
        limits = self.limits.of_stage(run.stage)
        if limits.ends_at is not None and self.now >= limits.ends_at:
            advice = "If it was extended, change `trc.expires`. To pay instead, remove `trc`. Then run `pulumi up`."
            return Reached("trc.expires", "the TPU Research Cloud grant is about to expire", advice)
        if run.seconds >= limits.max_duration:
            return _raise("maxDuration", f"the run has used its {format_duration(limits.max_duration)} of machine time")
        if self.dollars_left <= 0:
            return _raise("maxCost", f"the stack's runs have spent ${self.spent:,.2f} of their ${limits.max_cost:,.2f}")
        if run.waited >= limits.max_wait:
            return _raise("maxWait", f"the run has waited {format_duration(limits.max_wait)} for a machine")
        return None

    def duration_left(self, run: Run) -> float:
        return self.limits.of_stage(run.stage).max_duration - run.seconds

    def seconds_left(self, run: Run) -> float:
        """How long a run's machine may still be up, even if all the others are up too."""
        in_doubt = run.current.lease.seconds_in_doubt if run.current else 0
        left = min(self.duration_left(run) - in_doubt, backstop.FURTHEST)
        if self.hourly > 0:
            left = min(left, (self.dollars_left - self.in_doubt) * 3600 / self.hourly)
        if self.limits.ends_at is not None:
            left = min(left, self.limits.ends_at - self.now)
        return max(left, 0.0)


def _raise(setting: str, sentence: str) -> Reached:
    advice = f"Raise `{setting}` and run `pulumi up`. The run then resumes from its last checkpoint."
    return Reached(setting, sentence, advice)

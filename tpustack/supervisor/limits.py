"""Charging an attempt for its machine, and holding a run to its limits."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tpustack.formatting import format_duration
from tpustack.record.ledger import Attempt, Run
from tpustack.record.plan import QUEUED, Limits, Slot
from tpustack.supervisor import backstop
from tpustack.supervisor.fleet import ABSENT, GOING, LOST, UNKNOWN, UP
from tpustack.supervisor.observe import SlotView
from tpustack.supervisor.timeouts import Timeouts


@dataclass(frozen=True)
class Reached:
    setting: str
    sentence: str
    advice: str


def charge(attempt: Attempt, slot: Slot, view: SlotView, now: float, timeouts: Timeouts) -> None:
    """Bill from the last moment the machine was known not to be up until it is known to be gone.

    Every doubt counts against the budget. Only timestamps are stored, so a tick that runs twice charges once.
    """
    state = view.machine.state
    if attempt.booted_at is None and _may_have_booted(
        attempt, slot, view, now - attempt.unbilled_to > timeouts.handover
    ):
        attempt.booted_at = now
    if attempt.booted_at is None and state != UNKNOWN:
        attempt.unbilled_to, attempt.billed_to = now, None
    elif state == ABSENT and view.backstop and (attempt.billed_to or attempt.unbilled_to) < view.backstop < now:
        attempt.billed_to = view.backstop  # no tick saw the machine go, so the backstop took it
    else:
        attempt.billed_to = now


def _may_have_booted(attempt: Attempt, slot: Slot, view: SlotView, unwatched: bool) -> bool:
    machine, operation = view.machine, view.operation
    if machine.state not in (ABSENT, GOING):
        return machine.state == UP or (machine.state == LOST and not machine.refusal)
    if view.reports and any(view.reports.heartbeats):
        return True
    if attempt.refusal or (operation and (operation.refusal or not operation.done)):
        return False
    # A queued resource's operation, and Pulumi's, do not tell us whether there ever was a machine.
    return unwatched or (operation is not None and slot.kind != QUEUED)


@dataclass(frozen=True)
class Budget:
    """A stack's limits, and how it stands against them at one moment."""

    limits: Limits
    now: float
    spent: float
    hourly: float = 0.0  # the most that its machines can cost together

    @property
    def dollars_left(self) -> float:
        return math.inf if self.limits.max_cost is None else self.limits.max_cost - self.limits.reserve - self.spent

    def exceeded(self, run: Run) -> Reached | None:
        limits = self.limits
        if limits.ends_at is not None and self.now >= limits.ends_at:
            advice = "If it was extended, change `trc.expires`; to pay, remove `trc`. Then `pulumi up` carries on."
            return Reached("trc.expires", "the TPU Research Cloud grant is about to expire", advice)
        if run.seconds >= limits.max_duration:
            return _raise("maxDuration", f"the run has had its {format_duration(limits.max_duration)} of machine time")
        if self.dollars_left <= 0:
            return _raise("maxCost", f"the stack's runs have spent their ${limits.max_cost:,.2f}")
        if run.waited >= limits.max_wait:
            return _raise("maxWait", f"the run has waited {format_duration(limits.max_wait)} for a machine")
        return None

    def seconds_left(self, run: Run) -> float:
        """How long a run's machine may still be up, even if all the others are up too."""
        left = min(self.limits.max_duration - run.seconds, backstop.FURTHEST)
        if self.hourly > 0:
            left = min(left, self.dollars_left * 3600 / self.hourly)
        if self.limits.ends_at is not None:
            left = min(left, self.limits.ends_at - self.now)
        return max(left, 0.0)


def _raise(setting: str, sentence: str) -> Reached:
    advice = f"Raise `{setting}` and run `pulumi up`: the run carries on from its last checkpoint."
    return Reached(setting, sentence, advice)

"""Gives the machine of an attempt that has ended to a run that it fits.

One lease ends at the moment at which the next begins, so each second is counted once. A machine that finds no run at
once loses its `reusable` mark in the ledger that orders its deletion, so no later tick can give it away.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tpustack.machines.driver import ABSENT, CREATING, IN_QUEUE, UP
from tpustack.record.attempt import Attempt, Phase
from tpustack.record.lease import Lease, LeaseEvent, LeasePhase
from tpustack.record.ledger import ENDED, INTERRUPTED, RECOVERING, STARTING, Ledger, Run
from tpustack.record.plan import Machine, Request, Slot
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor import backstop
from tpustack.supervisor.observation import SlotView
from tpustack.supervisor.rules import stages, transitions
from tpustack.supervisor.rules.budget import Budget
from tpustack.supervisor.slots.candidates import Chooser
from tpustack.supervisor.slots.dispatch import can_start, is_new


def fitting(request: Request, lease: Lease) -> Machine | None:
    """The candidate that the lease's machine already is."""
    machine = request.machine_with(lease.shape)
    return machine if machine and machine.script == lease.script else None


class Handovers:
    """Edits `ledger`, which is the decision's own copy."""

    def __init__(
        self,
        ledger: Ledger,
        requests: dict[str, Request],
        budget: Budget,
        chooser: Chooser,
        timeouts: Timeouts,
        views: dict[str, SlotView],
    ) -> None:
        self._ledger, self._requests, self._budget, self._chooser = ledger, requests, budget, chooser
        self._timeouts, self._now, self._views = timeouts, budget.now, views
        self._queue: list[Run] | None = None
        self._unwanted: set[tuple[str, str]] = set()  # machines that fit no run of the queue
        self.promised: dict[str, Run] = {}  # by slot, the run that waits for its hosts to finish

    def make(self, hopeful: Sequence[Run] = ()) -> None:
        """`hopeful` are the runs of a pool's queue that may well get a machine, the next one first."""
        holders, limits = self._ledger.holders(), self._budget.limits
        surplus = len(holders) - (limits.max_parallel or len(self._ledger.slots))
        for slot in self._ledger.slots:
            run, attempt = holders.get(slot.name, (None, None))
            if run is None or attempt is None or attempt.open:
                continue
            view, lease = self._views[slot.name], attempt.lease
            can_wait = self._now - (lease.offered_at or self._now) <= self._timeouts.offer
            is_free = surplus <= 0 and self._is_fit(run, attempt, view)
            found = self._successor(run, lease, can_wait) if is_free else None
            if found and self._must_make_way(*found, lease, hopeful):
                self._queue = found = None
            if found and self._is_ready(slot, view, attempt, found[0]):
                self._hand_over(attempt, *found)
            elif found and can_wait:
                lease.offered_at = lease.offered_at or self._now
                self.promised[slot.name] = found[0]
                found[0].reason = f"it gets the machine of run {run.id}"
            else:
                lease.offered_at = None
                lease.reusable = lease.reusable and attempt.phase is Phase.HOLDING and not found
                surplus -= not attempt.wants_machine

    def _is_fit(self, run: Run, attempt: Attempt, view: SlotView) -> bool:
        lease, state = attempt.lease, view.machine.state
        if not (lease.reusable and self._budget.limits.reuse_machines) or self._budget.exceeded(run):
            return False
        if lease.booted_at is None:  # the next run keeps its place in Google's queue
            return state in (IN_QUEUE, CREATING)
        exits = filter(None, view.reports.exits if view.reports else [])
        return state == UP and not any(each.bad_host or each.outcome == INTERRUPTED for each in exits)

    def _successor(self, last: Run, lease: Lease, can_wait: bool) -> tuple[Run, Machine] | None:
        """A run that is retried on its own machine comes first, then those that have lost one or asked for one."""
        if self._queue is None:
            waiting = (self._ledger.runs[run_id] for run_id in self._requests)
            self._queue = sorted(filter(self._is_next, waiting), key=is_new)
        is_retried = last.id in self._requests and can_start(self._ledger, self._requests[last.id])
        others = [] if (lease.shape, lease.script) in self._unwanted else self._queue
        has_passed_over = False
        for run in [last, *others] if is_retried else others:
            request = self._requests[run.id]
            if run is not last and self._has_a_request(run) and (lease.booted_at is None or not can_wait):
                has_passed_over = True
            elif (machine := fitting(request, lease)) and self._chooser.best(run, request.on(machine), lease):
                if run is not last:
                    self._queue.remove(run)
                return run, machine
        if not has_passed_over:
            self._unwanted.add((lease.shape, lease.script))
        return None

    def _must_make_way(self, run: Run, machine: Machine, lease: Lease, hopeful: Sequence[Run]) -> bool:
        """Whether the machine is better deleted: the run could have a free one, or an earlier run needs its place."""
        request = self._requests[run.id]
        best = None if machine.grant else self._chooser.best(run, request, run.current.lease if run.current else lease)
        if best and best.grant:
            return True
        if not hopeful:
            return False
        spare = (self._budget.limits.max_parallel or len(self._ledger.slots)) - len(self._ledger.holders())
        ahead = set(itertools.takewhile(lambda run_id: run_id != run.id, self._requests))
        vacated = run.open_attempt  # it gives up that slot and its chips, which one other run can have
        for other in (each for each in hopeful if each.id in ahead and not each.current and self._is_next(each)):
            if spare > 0 and self._chooser.best(other, self._requests[other.id]):
                spare -= 1
            elif wanted := self._chooser.best(other, self._requests[other.id], lease):
                if not (vacated and self._does_as_well(other, vacated.lease, wanted)):
                    return True
                vacated = None
        return False

    def _does_as_well(self, run: Run, freed: Lease, wanted: Machine) -> bool:
        """In the place of `freed` it can have a machine, and a free one if `wanted` is free."""
        found = self._chooser.best(run, self._requests[run.id], freed)
        return found is not None and bool(found.grant or not wanted.grant)

    def _is_next(self, run: Run) -> bool:
        """It may start now, or as soon as the results of the stage before it are at home."""
        request = self._requests[run.id]
        if run.state in ENDED or any(run is each for each in self.promised.values()):
            return False
        if run.current:
            return run.phase is Phase.WAITING and self._finds_no_machine(run.current.lease)
        earlier = stages.unfinished_stages(self._ledger, request)
        return all(each.files.finished for each in earlier) if earlier else can_start(self._ledger, request)

    def _finds_no_machine(self, lease: Lease) -> bool:
        """It is in the queue, or has been refused at least once."""
        has_asked_again = (lease.requested_at or 0) > lease.opened_at
        return lease.phase in (LeasePhase.UNFILLED, LeasePhase.QUEUED) or has_asked_again

    def _has_a_request(self, run: Run) -> bool:
        """One that may still bring a machine."""
        if not run.open_attempt:
            return False
        lease = run.open_attempt.lease
        return lease.phase is not LeasePhase.UNFILLED or self._views[lease.slot].machine.state != ABSENT

    def _is_ready(self, slot: Slot, view: SlotView, attempt: Attempt, run: Run) -> bool:
        """The hosts are done, and the backstop would hold the next run to its own limits."""
        if view.reports is None or self._has_a_request(run) or not can_start(self._ledger, self._requests[run.id]):
            return False
        are_idle = all(exit and exit.idle for exit in view.reports.exits)
        has_not_begun = attempt.lease.booted_at is None or not any(view.reports.heartbeats)
        left = self._budget.seconds_left(run, attempt.lease.grant)
        latest = backstop.round_up(self._now + left + self._timeouts.margin) + 60
        armed_for = view.backstop.armed_for if view.backstop.points_at(slot) else None
        is_guarded = armed_for is not None and self._now + self._timeouts.tick < armed_for <= latest
        return is_guarded and (are_idle or (has_not_begun and not attempt.started))

    def _hand_over(self, attempt: Attempt, run: Run, machine: Machine) -> None:
        old, now = attempt.lease, self._now
        self._chooser.take(run, machine, old)
        if run.open_attempt:
            self._chooser.give_back(run.open_attempt.lease)
        lease = replace(old, opened_at=now, counted_seconds=0.0, counted_cost=0.0, hold_until=None, offered_at=None)
        lease.hourly, lease.grant, lease.chips = machine.hourly, machine.grant, machine.chips
        lease.reused, lease.by_pulumi = True, False
        lease.booted_at = old.booted_at and now
        old.on(LeaseEvent.HAND_OVER)
        old.hold_until = old.offered_at = None
        transitions.forget_unused_attempt(run)

        heard: list[float | None] = [None for _ in range(machine.hosts)]
        awaits_copy = bool(machine.bucket or run.files.bucket)
        run.attempts.append(Attempt(len(run.attempts) + 1, lease, heard, awaits_copy=awaits_copy))
        run.reason = ""
        if lease.booted_at is not None and run.state != RECOVERING:
            run.state = STARTING

"""What to delete, arm and create in each slot."""

from __future__ import annotations

from dataclasses import dataclass, field

from tpustack.machines.driver import ABSENT, DELETING, UNKNOWN
from tpustack.record.attempt import Attempt, Lease
from tpustack.record.ledger import Ledger, Run
from tpustack.record.plan import Request, Slot
from tpustack.supervisor import backstop
from tpustack.supervisor.budget import Budget
from tpustack.supervisor.dispatch import dispatch
from tpustack.supervisor.observe import SlotView
from tpustack.supervisor.timeouts import Timeouts


@dataclass
class Actions:
    delete: list[Slot] = field(default_factory=list)
    arm: list[tuple[Slot, float]] = field(default_factory=list)
    create: list[tuple[Slot, Request]] = field(default_factory=list)


@dataclass(frozen=True)
class SlotManager:
    """Opens attempts in `ledger`, which is the decision's own copy."""

    ledger: Ledger
    views: dict[str, SlotView]
    requests: dict[str, Request]
    budget: Budget
    timeouts: Timeouts
    elapsed: float  # since the last tick
    pulumi_launches: bool
    actions: Actions = field(default_factory=Actions)

    @property
    def now(self) -> float:
        return self.budget.now

    def manage(self) -> Actions:
        holders, next_runs = self.ledger.holders(), dispatch(self.ledger, self.requests, self.views)
        for slot in self.ledger.slots:
            run, attempt = holders.get(slot.name, (None, None))
            if run and attempt and attempt.wants_machine:
                self._keep(slot, run, attempt)
                continue
            lease = attempt.lease if attempt else None
            self._empty(slot, lease)
            # While a delete is refused, the backstop must stay on that machine.
            stuck = bool(lease.delete_error if lease else self.ledger.delete_trouble)
            if slot.name in next_runs and not (stuck and self.views[slot.name].machine.state != ABSENT):
                self._fill(slot, next_runs[slot.name], lease)
            else:
                self._rest(slot, lease)
        return self.actions

    def _keep(self, slot: Slot, run: Run, attempt: Attempt) -> None:
        left, lease = self.budget.seconds_left(run), attempt.lease
        if lease.hold_until is not None:
            left = min(left, lease.hold_until - self.now)
        armed = self._arm(slot, left, only_sooner=left <= 0)
        if armed and attempt.open and run.id in self.requests and self._request_failed(lease, self.views[slot.name]):
            self._create(slot, attempt, self.requests[run.id])

    def _empty(self, slot: Slot, lease: Lease | None) -> None:
        """A delete is harmless on an empty slot, so a lease's machine that cannot be seen gets one too."""
        state = self.views[slot.name].machine.state
        if state not in (ABSENT, DELETING) and (lease or state != UNKNOWN):
            self.actions.delete.append(slot)

    def _rest(self, slot: Slot, lease: Lease | None) -> None:
        """Until the slot is empty, the backstop tries too, with its own account. Then it is put away."""
        view = self.views[slot.name]
        has_fired = view.backstop.fires_at is not None and view.backstop.fires_at < self.now
        if lease or view.machine.state not in (ABSENT, UNKNOWN):
            self._arm(slot, 0, only_sooner=True)
        elif view.machine.state == ABSENT and (has_fired or self._is_armed_for_nothing(view)):
            self.actions.arm.append((slot, backstop.round_up(self.now + backstop.FURTHEST)))

    def _is_armed_for_nothing(self, view: SlotView) -> bool:
        """A closed ledger's backstop could hit the next ledger's machine, if that has the same name."""
        fires_at = view.backstop.fires_at
        return self.ledger.retired and fires_at is not None and fires_at < self.now + backstop.FURTHEST / 2

    def _fill(self, slot: Slot, run: Run, last: Lease | None) -> None:
        """The backstop is armed for the next run while the last machine is still going, which saves a tick."""
        armed = self._arm(slot, self.budget.seconds_left(run))
        if armed and last is None and self.views[slot.name].machine.state == ABSENT:
            self._open(slot, run, self.requests[run.id])
        elif last is None:
            run.waited += self.elapsed
            run.reason = self.ledger.arming_trouble or run.reason

    def _arm(self, slot: Slot, left: float, only_sooner: bool = False) -> bool:
        """Keep the backstop just past the deadline, and say whether it already is.

        While a run waits, its time left does not shrink, so the deadline moves on with the clock.
        """
        jobs = self.views[slot.name].backstop
        target = backstop.round_up(self.now + left + self.timeouts.margin)
        if only_sooner and jobs.fires_at is not None:
            target = min(target, jobs.fires_at)
        if jobs.armed_for != target:
            self.actions.arm.append((slot, target))
        return jobs.armed_for is not None and self.now + left <= jobs.armed_for <= target + 60

    def _open(self, slot: Slot, run: Run, request: Request) -> None:
        machine = request.machine
        lease = Lease(slot.name, self.ledger.epoch, machine.hourly, opened_at=self.now, unbilled_to=self.now)
        lease.grant, lease.chips = machine.grant, machine.chips
        run.attempts.append(Attempt(len(run.attempts) + 1, lease, heard=[None for _ in range(machine.hosts)]))
        if self.pulumi_launches and len(run.attempts) == 1:
            lease.by_pulumi, lease.requested_at = True, self.now
        else:
            self._create(slot, run.attempts[-1], request)

    def _request_failed(self, lease: Lease, view: SlotView) -> bool:
        """Whether the lease's last request has come to nothing."""
        if view.machine.state != ABSENT or (view.operation and not view.operation.done) or view.reports is None:
            return False
        patience = self.timeouts.handover if lease.by_pulumi else self.timeouts.request
        return lease.seen or lease.refusal is not None or self.now - (lease.requested_at or 0) > patience

    def _create(self, slot: Slot, attempt: Attempt, request: Request) -> None:
        lease = attempt.lease
        lease.requested_at = self.now
        lease.by_pulumi = lease.seen = lease.in_queue = False
        lease.operation = lease.refusal = None
        attempt.heard = [None for _ in attempt.heard]
        self.actions.create.append((slot, request))

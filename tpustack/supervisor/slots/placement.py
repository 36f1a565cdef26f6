"""Slots that change their zone or kind.

The cloud refuses a second machine of one name only within a zone. So a slot leaves a place only when no request there
can still bring a machine, and each tick also looks for the stack's machines in all other zones.
"""

from __future__ import annotations

from dataclasses import replace

from tpustack.machines.driver import ABSENT, UNKNOWN, MachineState
from tpustack.record.attempt import NOT_ALLOWED, NOT_OFFERED, Lease
from tpustack.record.ledger import Ledger
from tpustack.record.plan import Machine, Slot
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor.observe import SlotView


class Placement:
    """Edits `ledger.moved`, which is the decision's own copy."""

    def __init__(self, ledger: Ledger, now: float, timeouts: Timeouts) -> None:
        self._ledger, self._now, self._timeouts = ledger, now, timeouts
        self._declared = {slot.name: slot for slot in ledger.slots}
        attempts = (each for run in ledger.runs.values() for each in run.attempts[-1:]) if ledger.services else ()
        leases = sorted((each.lease for each in attempts), key=lambda lease: lease.opened_at)
        self._last_leases = {lease.slot: lease for lease in leases if lease.epoch == ledger.epoch}

    def for_machine(self, slot: Slot, machine: Machine) -> Slot:
        declared = self._declared[slot.name]
        return replace(declared, zone=machine.candidate.zone, kind=machine.kind)

    def is_settled(self, lease: Lease | None) -> bool:
        return lease is None or lease.is_answered or self._now - lease.chosen_at > self._timeouts.boot

    def may_leave(self, slot: Slot) -> bool:
        """For a slot that is seen to be empty."""
        return self.is_settled(self._last_leases.get(slot.name))

    def move(self, slot: Slot) -> None:
        self._ledger.moved[slot.name] = slot
        if slot == self._declared[slot.name]:
            del self._ledger.moved[slot.name]

    def send_home(self, slot: Slot) -> Slot:
        """For a slot that is seen to be empty. Returns it as it is now."""
        if slot.name in self._ledger.moved and self.may_leave(slot):
            self.move(slot := self._declared[slot.name])
        return slot

    def as_far_as_known(self, views: dict[str, SlotView]) -> dict[str, SlotView]:
        """A zone that the project may not use cannot be listed either. Its refusal shows that it has no machine."""
        known = dict(views)
        for name, slot in self._ledger.moved.items():
            lease = self._last_leases.get(name)
            refusal = lease.refusal if lease and lease.zone == slot.zone and not lease.seen else None
            if refusal and refusal.cause in (NOT_ALLOWED, NOT_OFFERED) and views[name].machine.state == UNKNOWN:
                known[name] = replace(views[name], machine=MachineState(ABSENT))
        return known

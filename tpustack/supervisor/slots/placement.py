"""Slots that change their zone or kind.

The cloud refuses a second machine of one name only within a zone. So a slot leaves a place only when no request there
can still bring a machine, and each tick also looks for the stack's machines in all other zones.
"""

from __future__ import annotations

from dataclasses import replace

from tpustack.machines.driver import ABSENT, UNKNOWN, MachineState
from tpustack.record.lease import NOT_ALLOWED, NOT_OFFERED, Lease, LeasePhase
from tpustack.record.ledger import Ledger
from tpustack.record.plan import Slot
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor.observation import SlotView


class Placement:
    """Edits `ledger.slots`, which is the decision's own copy."""

    def __init__(self, ledger: Ledger, now: float, timeouts: Timeouts) -> None:
        self._ledger, self._now, self._timeouts = ledger, now, timeouts
        self._last_leases = ledger.last_leases()

    def is_settled(self, lease: Lease | None) -> bool:
        return lease is None or lease.is_answered or self._now - lease.chosen_at > self._timeouts.boot

    def may_leave(self, slot: Slot) -> bool:
        """For a slot that is seen to be empty."""
        return self.is_settled(self._last_leases.get(slot.name))

    def move(self, slot: Slot) -> None:
        self._ledger.slots = [slot if each.name == slot.name else each for each in self._ledger.slots]

    def send_home(self, slot: Slot) -> Slot:
        """For a slot that is seen to be empty. Returns it as it is now."""
        home = self._ledger.home
        if home and slot.place != home and self.may_leave(slot):
            slot = slot.at(home)
            self.move(slot)
        return slot

    def as_far_as_known(self, views: dict[str, SlotView]) -> dict[str, SlotView]:
        """A zone that the project may not use cannot be listed either. It has no machine."""
        known = dict(views)
        for slot in self._ledger.slots:
            view = views[slot.name]
            if view.machine.state == UNKNOWN and self._is_out_of_bounds(slot, view):
                known[slot.name] = replace(view, machine=MachineState(ABSENT))
        return known

    def _is_out_of_bounds(self, slot: Slot, view: SlotView) -> bool:
        """The answer to a create says so. That answer can be lost, and then the listings have to show it."""
        lease = self._last_leases.get(slot.name)
        refusal = lease.refusal if lease and lease.zone == slot.zone else None
        if refusal and refusal.cause in (NOT_ALLOWED, NOT_OFFERED):
            return True
        has_none = lease is None or lease.released or lease.phase in (LeasePhase.REQUESTED, LeasePhase.UNFILLED)
        return has_none and view.machine.is_denied and view.is_unlisted

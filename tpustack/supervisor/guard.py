"""Opening and closing a stack's ledger: the two ends of the time in which it may have machines."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

from tpustack.cloud import parallel
from tpustack.cloud.api import ApiError
from tpustack.record.buckets import Results
from tpustack.record.codec import Unreadable
from tpustack.record.ledger import Ledger
from tpustack.record.plan import Slot
from tpustack.supervisor.fleet import ABSENT, GOING
from tpustack.supervisor.tick import Supervisor


class GuardError(Exception):
    pass


class LedgerGuard:
    def __init__(self, supervisor: Supervisor, sleep: Callable[[float], None] = time.sleep) -> None:
        self.supervisor, self.sleep = supervisor, sleep
        self.ledger = supervisor.control.ledger
        self.clock, self.timeouts = supervisor.clock, supervisor.timeouts

    def open(self, fresh: Ledger) -> None:
        """Start a ledger with the stack's past runs in it, then wait until the deployed supervisor has worked on it."""
        results = Results(self.supervisor.store(self.supervisor.api, fresh.bucket))
        fresh.runs = {status.id: status.history for status in results.statuses(fresh.stack)}
        if earlier := self.ledger.get_or_none():
            fresh.runs.update(earlier.runs if earlier.bucket == fresh.bucket else {})
            fresh.obeyed = earlier.obeyed
        for run in fresh.runs.values():
            attempt = run.current
            if attempt and all(slot.name != attempt.slot for slot in fresh.slots):
                raise GuardError(f"Run {run.id} may still have the machine {attempt.slot}. Delete it first.")
        self.ledger.put(fresh)
        deadline = self.clock() + max(12 * self.timeouts.tick, 30)  # new grants can take minutes to apply
        while True:
            ledger = self.ledger.get() or fresh
            if ledger.ticked_at is not None and not ledger.trouble:
                return
            if self.clock() > deadline:
                why = ledger.trouble or "it has not ticked. Its logs are under Cloud Run in the console"
                raise GuardError(f"The supervisor does not work, so nothing was rented: {why}.")
            self.sleep(self.timeouts.poll)

    def widen(self, slots: list[Slot]) -> None:
        """Add slots, and leave the machines in the others alone."""

        def add(ledger: Ledger) -> None:
            ledger.slots += [slot for slot in slots if slot not in ledger.slots]

        self.ledger.change(add)

    def close(self, slots: list[Slot]) -> None:
        """Stop all runs and remove every machine. This ticks for itself, as the deployed supervisor may be broken."""
        quiet_at = self._shut()
        deadline = self.clock() + max(30 * self.timeouts.tick, 30)
        self._tick()  # before anything is deleted, so that it is charged for what it was
        while True:
            waited_out = self.clock() >= quiet_at
            left = self._sweep(slots)
            if not self._tick():
                left = left or ["the runs' statuses cannot be written"]
            if waited_out and not left:
                with contextlib.suppress(Unreadable):
                    self.ledger.change(lambda ledger: setattr(ledger, "retired", True))
                return
            if self.clock() > deadline:
                raise GuardError(
                    f"Not everything is gone, so the stack stays and its supervisor keeps trying: "
                    f"{'; '.join(left[:5])}. Run `pulumi destroy` again later."
                )
            self.sleep(2 * self.timeouts.poll)

    def _shut(self) -> float:
        """Close the ledger. Returns the time by which a tick that had already chosen to create will have done so."""
        try:
            ledger = self.ledger.change(lambda ledger: setattr(ledger, "closed", True))
        except Unreadable:
            return self.clock() + self.timeouts.request
        attempts = [attempt for run in (ledger.runs.values() if ledger else []) for attempt in run.attempts]
        asked = [attempt.requested_at or 0 for attempt in attempts if not attempt.by_pulumi]
        return max(asked, default=0) + self.timeouts.request

    def _sweep(self, slots: list[Slot]) -> list[str]:
        """Delete what is there, and say what was."""
        fleet = self.supervisor.fleet
        try:
            busy, left = fleet.busy(slots), []  # first, so that a create that ends in between is seen as a machine
        except ApiError as error:
            busy, left = set(), [f"operations cannot be listed: {error}"]
        machines = fleet.observe(slots)

        def clear(slot: Slot) -> str | None:
            machine = machines[slot.name]
            try:
                if machine.state not in (ABSENT, GOING):
                    fleet.delete(slot)
            except ApiError as error:
                return f"{slot.name}: {error}"
            if machine.state != ABSENT or slot.name in busy:
                return f"{slot.name} in {slot.zone} is {machine.detail or 'being created'}"
            return None

        return [*left, *filter(None, parallel.each(clear, slots))]

    def _tick(self) -> bool:
        with contextlib.suppress(ApiError):
            try:
                return self.supervisor.tick()
            except Unreadable:
                return True  # there is no ledger left to bring up to date
        return False

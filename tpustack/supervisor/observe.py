"""Everything that a tick reads, gathered before anything is decided."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tpustack.cloud import parallel
from tpustack.cloud.api import Api, ApiError
from tpustack.record.buckets import Control, Results, RunFolder
from tpustack.record.codec import Unreadable
from tpustack.record.ledger import SUCCEEDED, Attempt, Ledger
from tpustack.record.plan import Command, Plan, Slot
from tpustack.record.reports import Exit, Heartbeat
from tpustack.supervisor import backstop
from tpustack.supervisor.fleet import Fleet, Operation, Sighting

SHORT_RESULT = 2048  # bytes; a longer one stays out of the ledger


@dataclass(frozen=True)
class Reports:
    """By host."""

    heartbeats: list[Heartbeat | None]
    exits: list[Exit | None]
    results_saved: bool
    result: str | None = None


@dataclass
class SlotView:
    machine: Sighting
    backstop: float | None = None
    operation: Operation | None = None
    reports: Reports | None = None  # None: there is no attempt, or they could not be read


@dataclass
class Observation:
    now: float = 0.0
    plan: Plan | None = None
    plan_generation: int = 0
    commands: dict[str, Command | None] | None = None
    slots: dict[str, SlotView] = field(default_factory=dict)
    troubles: list[str] = field(default_factory=list)


def observe(api: Api, control: Control, results: Results, ledger: Ledger, clock: Callable[[], float]) -> Observation:
    """What cannot be read is left unknown and noted, so that one failing service does not stop the deletes.

    Operations are read before machines and machines before reports. Then a finished create's machine is seen, and so
    is the last word of a machine that has gone.
    """
    seen, fleet = Observation(), Fleet(api)
    try:
        seen.commands = control.commands()
        plan, generation = control.plan.read()
        if plan and plan.epoch == ledger.epoch:
            seen.plan, seen.plan_generation = plan, generation
    except (ApiError, Unreadable) as error:
        seen.troubles.append(f"cannot read the plan: {error}")
    holders = ledger.holders()
    attempts = {slot: attempt for slot, (_, attempt) in holders.items()}
    operations = parallel.each(lambda slot: _operation(fleet, slot, attempts.get(slot.name)), ledger.slots)
    machines = fleet.observe(ledger.slots)
    try:
        backstops = backstop.armed_for(api, ledger.slots, clock())
    except ApiError as error:
        backstops = {}
        seen.troubles.append(f"cannot read the backstop: {error}")
    for slot, operation in zip(ledger.slots, operations, strict=True):
        seen.slots[slot.name] = SlotView(machines[slot.name], backstops.get(slot.name), operation)

    def hear(slot: str) -> None:
        run, attempt = holders[slot]
        try:
            seen.slots[slot].reports = _reports(results.run(run.id), attempt)
        except ApiError as error:
            seen.troubles.append(f"cannot read the hosts' reports: {error}")

    parallel.each(hear, (slot for slot in seen.slots if slot in holders))
    seen.now = clock()
    return seen


def _operation(fleet: Fleet, slot: Slot, attempt: Attempt | None) -> Operation | None:
    if not attempt or not attempt.operation or attempt.booted_at is not None:
        return None
    try:
        return fleet.operation(slot, attempt.operation)
    except ApiError:
        return Operation(done=False)


def _reports(folder: RunFolder, attempt: Attempt) -> Reports:
    workers = [folder.worker(attempt.number, index) for index in range(len(attempt.heard))]
    exits = parallel.each(lambda worker: worker.exit.get_or_none(), workers)
    saved = False
    if all(exit and exit.outcome == SUCCEEDED for exit in exits):
        snapshots = folder.snapshots.get_or_none()
        saved = snapshots is not None and snapshots.final and snapshots.attempt == attempt.number
    result = (folder.store.read(folder.result, SHORT_RESULT + 1)[0] or b"") if saved else None
    text = result.decode("utf-8-sig", "replace") if result is not None and len(result) <= SHORT_RESULT else None
    return Reports(parallel.each(lambda worker: worker.heartbeat.get_or_none(), workers), exits, saved, text)

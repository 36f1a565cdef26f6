"""Everything that a tick reads, gathered before anything is decided."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tpustack.cloud import parallel
from tpustack.cloud.api import Api, ApiError
from tpustack.machines.driver import DELETING, UNKNOWN, MachineState, Operation
from tpustack.machines.fleet import DRIVERS, Fleet
from tpustack.record.attempt import Phase
from tpustack.record.buckets import Control, Results
from tpustack.record.codec import Unreadable
from tpustack.record.ledger import SUCCEEDED, Ledger, Run
from tpustack.record.plan import Command, Plan, Slot
from tpustack.record.reports import Exit, Heartbeat
from tpustack.supervisor import backstop, deadline
from tpustack.supervisor.backstop import Backstop

SHORT_RESULT = 2048  # bytes; a longer one stays out of the ledger
STEP_SECONDS = 12  # for each of the three steps, which leaves a tick time to act


@dataclass(frozen=True)
class Reports:
    """By host."""

    heartbeats: list[Heartbeat | None]
    exits: list[Exit | None]
    results_saved: bool
    result: str | None = None


@dataclass
class SlotView:
    machine: MachineState
    backstop: Backstop = field(default_factory=Backstop)
    operation: Operation | None = None
    reports: Reports | None = None  # None: there is no attempt, or they could not be read


@dataclass
class Observation:
    now: float = 0.0
    plan: Plan | None = None
    plan_generation: int = 0
    commands: dict[str, Command | None] | None = None
    slots: dict[str, SlotView] = field(default_factory=dict)
    last_reports: dict[str, Reports] = field(default_factory=dict)  # by run, of attempts whose machine is gone
    strays: list[Slot] | None = field(default_factory=list)  # its machines where no slot is; None: unknown
    troubles: list[str] = field(default_factory=list)


def observe(api: Api, control: Control, results: Results, ledger: Ledger, clock: Callable[[], float]) -> Observation:
    """What cannot be read in time is left unknown and noted, so that one failing service does not stop the deletes.

    Operations are read before machines and machines before reports. Then a finished create's machine is seen, and so
    is the last word of a machine that has gone.
    """
    seen, fleet, holders, slots = Observation(), Fleet(api), ledger.holders(), ledger.slots
    within: Callable[[list[Callable[[], Any]]], list[Any]] = partial(deadline.within, STEP_SECONDS, clock)
    creating = {
        slot: lease.operation
        for slot in slots
        if slot.name in holders and (lease := holders[slot.name][1].lease).operation and lease.booted_at is None
    }
    orders, backstops, *operations = within(
        [
            partial(_orders, control),
            partial(backstop.read, api, ledger.slots, clock()),
            *(partial(fleet.operation, slot, name) for slot, name in creating.items()),
        ]
    )
    machines, strays = within([partial(fleet.observe, slots), partial(_strays, fleet, control, ledger)])
    seen.strays = None if isinstance(strays, ApiError) else strays
    if seen.strays is None:
        seen.troubles.append(f"cannot look for machines in other zones: {strays}")

    _take_orders(seen, orders, ledger.epoch)
    if isinstance(backstops, ApiError):
        seen.troubles.append(f"cannot read the backstop: {backstops}")
        backstops = {}
    for slot in slots:
        unknown = isinstance(machines, ApiError)
        machine = MachineState(UNKNOWN, f"cannot see the machines: {machines}") if unknown else machines[slot]
        seen.slots[slot.name] = SlotView(machine, backstops.get(slot.name) or Backstop())
    for slot, operation in zip(creating, operations, strict=True):
        seen.slots[slot.name].operation = Operation(done=False) if isinstance(operation, ApiError) else operation

    reporting = [run for run in ledger.runs.values() if run.phase not in (None, Phase.DONE)]
    found = within([partial(_reports, results, run) for run in reporting])
    for run, reports in zip(reporting, found, strict=True):
        if isinstance(reports, ApiError):
            seen.troubles.append(f"cannot read the hosts' reports: {reports}")
        elif run.current and run.current.lease.slot in seen.slots:
            seen.slots[run.current.lease.slot].reports = reports
        else:
            seen.last_reports[run.id] = reports
    seen.now = clock()
    return seen


def _strays(fleet: Fleet, control: Control, ledger: Ledger) -> list[Slot]:
    """A request whose answer was lost can bring a machine after its slot has moved on."""
    if not ledger.has_several_places:
        return []
    services = tuple({DRIVERS[kind].service for kind in ledger.kinds})
    inventory = fleet.inventory(ledger.slots[0].project, services)
    for error in inventory.refused.values():
        raise error
    known = {slot.identity for slot in ledger.slots}
    own = [each for each in inventory.machines if each.control == control.store.bucket]
    return [each.slot for each in own if each.slot.identity not in known and each.machine.state != DELETING]


_Orders = tuple[dict[str, Command | None], Plan | Unreadable | None, int]


def _orders(control: Control) -> _Orders:
    """Commands are read first, so that the plan is never older than a command that names one of its runs."""
    commands = control.commands()
    try:
        return (commands, *control.plan.read())
    except Unreadable as error:
        return commands, error, 0


def _take_orders(seen: Observation, orders: _Orders | ApiError, epoch: str) -> None:
    if isinstance(orders, ApiError):
        seen.troubles.append(f"cannot read the plan: {orders}")
        return
    seen.commands, plan, generation = orders
    if isinstance(plan, Unreadable):
        seen.troubles.append(f"cannot read the plan: {plan}")
    elif plan and plan.is_runnable and plan.epoch == epoch:
        seen.plan, seen.plan_generation = plan, generation


def _reports(results: Results, run: Run) -> Reports:
    attempt, folder = run.attempts[-1], results.files_of(run)
    workers = [results.run(run.id).worker(attempt.number, index) for index in range(attempt.hosts)]
    exits = parallel.each(lambda worker: worker.exit.get_or_none(), workers)
    saved = False
    if all(exit and exit.outcome == SUCCEEDED for exit in exits):
        snapshots = folder.snapshots.get_or_none()
        saved = snapshots is not None and snapshots.final and snapshots.attempt == attempt.number
    result = (folder.store.read(folder.result, SHORT_RESULT + 1)[0] or b"") if saved else None
    text = result.decode("utf-8-sig", "replace") if result is not None and len(result) <= SHORT_RESULT else None
    return Reports(parallel.each(lambda worker: worker.heartbeat.get_or_none(), workers), exits, saved, text)

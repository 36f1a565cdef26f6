"""Our machines among a project's: whose they are, what they cost, and whether anything will delete them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from tpustack.cloud.api import ApiError
from tpustack.deploy.machine import OWNER_LABEL
from tpustack.doctor.findings import OK, PROBLEM, UNKNOWN, Finding
from tpustack.doctor.inventory import accelerator_of, hourly_of, stack_of
from tpustack.doctor.project import Project
from tpustack.machines.driver import UP, Listed
from tpustack.machines.fleet import Inventory, delete_command
from tpustack.record.buckets import Control
from tpustack.record.codec import Unreadable
from tpustack.record.ledger import Ledger
from tpustack.runs.warnings import refused_delete

_VIEWERS = {"tpu": "roles/tpu.viewer", "compute": "roles/compute.viewer"}


@dataclass(frozen=True)
class Running:
    name: str
    kind: str
    zone: str
    accelerator: str
    state: str
    stack: str
    owner: str | None
    seconds: float | None  # since it was created
    hourly: float | None  # now: 0 while it waits, or once it has stopped
    cost: float | None  # at that rate since it was created; None unless it is being billed
    supervised: bool | None  # None: its ledger could not be read
    delete: str
    delete_refused: str | None = None  # the cause, and what it costs
    backstop_trouble: str | None = None


def ours(project: Project, inventory: Inventory) -> list[Running]:
    mine = sorted(filter(stack_of, inventory.machines), key=lambda each: (len(each.name), each.name))
    ledgers = {bucket: _ledger(project, bucket) for bucket in {each.control for each in mine}}
    described = [_describe(project, each, ledgers[each.control]) for each in mine]
    return sorted(described, key=lambda each: each.stack)


def _ledger(project: Project, bucket: str | None) -> Ledger | Exception | None:
    try:
        return Control(project.connection.store(bucket)).ledger.get() if bucket else None
    except (ApiError, Unreadable) as error:
        return error


def _describe(project: Project, machine: Listed, found: Ledger | Exception | None) -> Running:
    ledger = found if isinstance(found, Ledger) else None
    held = ledger.holder(machine.name) if ledger else None
    lease = held[1].lease if held else None
    ticks = ledger is not None and time.time() - (ledger.ticked_at or 0) < project.connection.timeouts.silence
    seconds = None if machine.created is None else max(time.time() - machine.created, 0)
    billed, accelerator = machine.machine.state == UP, accelerator_of(machine)
    price = lease.hourly if lease else hourly_of(machine)  # a label keeps the price that the machine started with
    refused = None
    if lease and lease.delete_error:
        refused = refused_delete(lease)
    elif ledger and not lease and ledger.delete_trouble:
        refused = f"The machine {machine.name} cannot be deleted: {ledger.delete_trouble}."
    return Running(
        name=machine.name,
        kind=machine.kind,
        zone=machine.zone,
        accelerator=accelerator.name if accelerator else machine.type,
        state=machine.machine.detail,
        stack=str(stack_of(machine)),
        owner=machine.labels.get(OWNER_LABEL),
        seconds=seconds and round(seconds),
        hourly=price if billed else 0.0,
        cost=round(price * seconds / 3600, 4) if billed and price is not None and seconds else None,
        supervised=None if isinstance(found, Exception) else ticks,
        delete=delete_command(machine.slot),
        delete_refused=refused,
        backstop_trouble=ledger.arming_trouble if ledger and ledger.arming_trouble else None,
    )


def findings(project: Project, inventory: Inventory, machines: list[Running]) -> Iterator[Finding]:
    for service, error in inventory.refused.items():
        yield project.unchecked("machines", error, service, _VIEWERS[service])
    if inventory.unreachable:
        silent = ", ".join(sorted(inventory.unreachable))
        yield Finding("machines", UNKNOWN, f"Not every zone answered, so the list may be incomplete: {silent}.")
    if lost := [each.delete for each in machines if each.supervised is False]:
        yield Finding("machines", PROBLEM, f"{len(lost)} tpustack machine(s) have no working supervisor.", lost)
    for machine in machines:
        if machine.delete_refused:
            yield Finding("machines", PROBLEM, machine.delete_refused, [machine.delete])
    for stack, trouble in {each.stack: each.backstop_trouble for each in machines if each.backstop_trouble}.items():
        yield Finding("machines", PROBLEM, f"In {stack}, {trouble}.")
    if unread := sorted({each.stack for each in machines if each.supervised is None}):
        message = f"Not checked whether anything supervises {', '.join(unread)}: its ledger cannot be read."
        yield Finding("machines", UNKNOWN, message)
    if machines:
        rate = sum(each.hourly or 0 for each in machines)
        if all(each.supervised and not (each.delete_refused or each.backstop_trouble) for each in machines):
            yield Finding(
                "machines", OK, f"{len(machines)} tpustack machine(s), all supervised, at ${rate:,.2f} an hour."
            )
    elif not inventory.refused and not inventory.unreachable:
        yield Finding("machines", OK, "The project has no tpustack machines.")

"""Our machines among a project's: whose they are, what they cost, and whether anything will delete them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from tpustack.cloud.api import ApiError
from tpustack.deploy.machine import OWNER_LABEL
from tpustack.doctor.findings import OK, PROBLEM, UNKNOWN, Finding, gcloud
from tpustack.doctor.inventory import Inventory, Rented
from tpustack.doctor.project import Project
from tpustack.record.buckets import Control
from tpustack.record.codec import Unreadable
from tpustack.record.plan import INSTANCE, NODE, QUEUED
from tpustack.spec.names import region_of

_GROUPS = {NODE: "compute tpus tpu-vm", QUEUED: "compute tpus queued-resources", INSTANCE: "compute instances"}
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


def ours(project: Project, inventory: Inventory) -> list[Running]:
    mine = sorted((each for each in inventory.machines if each.stack), key=lambda each: (len(each.name), each.name))
    watched = {bucket: _supervised(project, bucket) for bucket in {_control(project, each) for each in mine}}
    described = [_describe(project.id, each, watched[_control(project, each)]) for each in mine]
    return sorted(described, key=lambda each: each.stack)


def _control(project: Project, machine: Rented) -> str:
    names = project.stack.names
    return f"{machine.stack}{names.control(region_of(machine.zone)).removeprefix(names.base)}"


def _supervised(project: Project, bucket: str) -> bool | None:
    try:
        ledger = Control(project.connection.store(bucket)).ledger.get()
    except (ApiError, Unreadable):
        return None
    return ledger is not None and time.time() - (ledger.ticked_at or 0) < project.connection.timeouts.silence


def _describe(project: str, machine: Rented, supervised: bool | None) -> Running:
    seconds = None if machine.created is None else max(time.time() - machine.created, 0)
    hourly = machine.hourly if machine.billed else 0.0
    force = ["--force"] if machine.kind == QUEUED else []
    return Running(
        name=machine.name,
        kind=machine.kind,
        zone=machine.zone,
        accelerator=machine.accelerator.name if machine.accelerator else machine.type,
        state=machine.state,
        stack=str(machine.stack),
        owner=machine.labels.get(OWNER_LABEL),
        seconds=seconds and round(seconds),
        hourly=hourly,
        cost=round(hourly * seconds / 3600, 4) if machine.billed and hourly is not None and seconds else None,
        supervised=supervised,
        delete=gcloud(f"{_GROUPS[machine.kind]} delete", machine.name, *force, zone=machine.zone, project=project),
    )


def findings(project: Project, inventory: Inventory, machines: list[Running]) -> Iterator[Finding]:
    for service, error in inventory.refused.items():
        yield project.unchecked("machines", error, service, _VIEWERS[service])
    if inventory.unreachable:
        silent = ", ".join(sorted(inventory.unreachable))
        yield Finding("machines", UNKNOWN, f"Not every zone answered, so the list may be incomplete: {silent}.")
    if lost := [each.delete for each in machines if each.supervised is False]:
        yield Finding("machines", PROBLEM, f"{len(lost)} tpustack machine(s) have no working supervisor.", lost)
    if unread := sorted({each.stack for each in machines if each.supervised is None}):
        message = f"Not checked whether anything supervises {', '.join(unread)}: its ledger cannot be read."
        yield Finding("machines", UNKNOWN, message)
    if machines:
        rate = sum(each.hourly or 0 for each in machines)
        if all(each.supervised for each in machines):
            yield Finding(
                "machines", OK, f"{len(machines)} tpustack machine(s), all supervised, at ${rate:,.2f} an hour."
            )
    elif not inventory.refused and not inventory.unreachable:
        yield Finding("machines", OK, "The project has no tpustack machines.")

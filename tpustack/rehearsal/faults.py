"""Faults that a user can ask for. Each hits the next attempt."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tpustack.record import codec
from tpustack.record.ledger import Status
from tpustack.record.reports import Heartbeat
from tpustack.rehearsal.compute.machine import Machine
from tpustack.rehearsal.compute.machine_api import Machines
from tpustack.rehearsal.first_save import FirstSave
from tpustack.rehearsal.host.hosts import Hosts
from tpustack.rehearsal.storage.buckets import Bucket, Buckets
from tpustack.spec.catalog import accelerators
from tpustack.spec.experiment import Experiment
from tpustack.spec.parsing import values
from tpustack.spec.problems import BadInput, suggest

KINDS = {
    "preempt": "the machine or its last slice is preempted, or its flex-start time ends, with a short warning",
    "no-capacity": "the zone has no capacity for that long",
    "lose-zone": "the machine is preempted, and its zone has no capacity from then on",
    "lose-host": "the last host stops without warning",
    "bad-host": "the last host does not boot; its time is always 0s",
    "reboot": "the first host restarts without warning",
}
AT_CREATE = ("no-capacity", "bad-host")
DEFAULT_SECONDS = 5


@dataclass(frozen=True)
class Fault:
    kind: str
    seconds: float
    at_checkpoint: bool = False


def parse(text: str) -> Fault:
    kind, _, when = values.word(text).lower().replace("_", "-").partition("@")
    if kind not in KINDS:
        raise BadInput(f"--fault {text} is not a fault. {suggest(kind, KINDS)}")
    if when == "checkpoint":
        if kind in AT_CREATE:
            raise BadInput(f"--fault {text}: {kind} happens before the job starts, so it needs a time.")
        return Fault(kind, 0, at_checkpoint=True)
    try:
        fault = Fault(kind, values.duration(when) if when else DEFAULT_SECONDS)
    except ValueError as error:
        raise BadInput(f"--fault {text}: {when} {error}") from None
    if kind == "bad-host" and when and fault.seconds:
        raise BadInput(f"--fault {text}: a host is bad from its boot. Write bad-host@0s, or use lose-host@{when}.")
    return fault


def parse_unavailable(texts: list[str], stack: Experiment) -> dict[str, str]:
    """As the `refusals` of the machines' conditions."""
    refusals = {}
    for text in (part for each in texts for part in values.words(each)):
        zone, _, name = text.lower().partition("/")
        if zone not in stack.listed_zones:
            raise BadInput(
                f"--unavailable {text}: {zone} is not a zone of this stack. {suggest(zone, stack.listed_zones)}"
            )
        if not name:
            refusals[zone] = "no-capacity"
            continue
        try:
            asked = accelerators.parse(name).name
        except ValueError as error:
            raise BadInput(f"--unavailable {text}: {name} {error}") from None
        known = {run.stands_for or run.accelerator.name: run for run in stack.machines}
        if asked not in known:
            raise BadInput(f"--unavailable {text}: this stack does not rent {asked}. {suggest(asked, known)}")
        refusals[f"{zone}/{known[asked].machine_type}"] = "no-capacity"
    return refusals


class Faults:
    def __init__(self, machines: Machines, hosts: Hosts, buckets: Buckets) -> None:
        self.machines, self.hosts, self.buckets = machines, hosts, buckets
        self.waiting: list[Fault] = []
        self.struck = 0
        self._timed: list[tuple[Callable[[], bool], Fault, Machine]] = []
        self._chosen: set[str] = set()  # the heartbeats of attempts that have their fault

    def add(self, faults: Iterable[Fault]) -> None:
        self.waiting += faults

    def on_create(self) -> None:
        if not self.waiting or self.waiting[0].kind not in AT_CREATE:
            return
        fault = self.waiting.pop(0)
        self.struck += 1
        if fault.kind == "bad-host":
            self.machines.conditions.bad_hosts += 1
        else:
            self.machines.conditions.no_capacity_until = time.time() + fault.seconds

    def is_watching(self, name: str) -> bool:
        return bool((self.waiting or self._timed) and re.search(r"/worker-0/heartbeat\.json$", name))

    def on_heartbeat(self, machine: Machine, bucket: Bucket, name: str) -> None:
        """A fault's time counts from the start of the job, which the first host's heartbeat shows."""
        content = bucket.read(name)
        fresh = name not in self._chosen
        for missed in [each for each in self._timed if fresh and each[2] is machine]:  # its job ended first
            self._timed.remove(missed)
            self.waiting.insert(0, missed[1])
        if fresh and self.waiting and self.waiting[0].kind not in AT_CREATE and codec.load(Heartbeat, content).started:
            self._chosen.add(name)
            fault = self.waiting.pop(0)
            due_at = time.time() + fault.seconds
            is_due = self._first_save(bucket, name) if fault.at_checkpoint else lambda: time.time() >= due_at
            self._timed.append((is_due, fault, machine))

    def _first_save(self, home: Bucket, heartbeat: str) -> Callable[[], bool]:
        status = codec.load(Status, home.read(f"{heartbeat.rpartition('attempts/')[0]}status.json"))
        elsewhere = status.history.files.bucket
        return FirstSave(home, heartbeat, self.buckets[elsewhere] if elsewhere else home).has_happened

    def advance(self) -> None:
        for due in [each for each in self._timed if each[0]()]:
            self._timed.remove(due)
            self.strike(due[1].kind, due[2])

    def strike(self, kind: str, machine: Machine) -> None:
        replaces_host = kind == "reboot" and machine.powered and machine.state == "CREATING"
        if machine.state != "READY" and not replaces_host:
            return
        self.struck += 1
        if kind == "lose-zone":
            self.machines.conditions.refusals[machine.zone] = "no-capacity"
        if kind in ("preempt", "lose-zone"):
            self.machines.preempt(machine)
        elif kind == "lose-host":
            self.hosts.of[machine.path][-1].halt(gently=False)
        else:
            self.hosts.of[machine.path][0].reboot()

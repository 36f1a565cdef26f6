"""Faults that a user can ask for. Each hits the next attempt."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tpustack.record import codec
from tpustack.record.reports import Heartbeat
from tpustack.rehearsal.buckets import Bucket
from tpustack.rehearsal.first_save import FirstSave
from tpustack.rehearsal.hosts import Hosts
from tpustack.rehearsal.machines import Machine, Machines
from tpustack.spec.parsing import values
from tpustack.spec.problems import BadInput, suggest

KINDS = {
    "preempt": "the machine is preempted, with a few seconds' warning",
    "no-capacity": "the zone has no capacity for that long",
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


class Faults:
    def __init__(self, machines: Machines, hosts: Hosts) -> None:
        self.machines, self.hosts = machines, hosts
        self.waiting: list[Fault] = []
        self.struck = 0
        self._timed: list[tuple[Callable[[], bool], Fault, Machine]] = []
        self._chosen: list[Machine] = []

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
        return bool(self.waiting and re.search(r"/worker-0/heartbeat\.json$", name))

    def on_heartbeat(self, machine: Machine, bucket: Bucket, name: str) -> None:
        """A fault's time counts from the start of the job, which the first host's heartbeat shows."""
        content = bucket.read(name)
        fresh = not any(machine is each for each in self._chosen)
        if fresh and self.waiting and self.waiting[0].kind not in AT_CREATE and codec.load(Heartbeat, content).started:
            self._chosen.append(machine)
            fault = self.waiting.pop(0)
            due_at = time.time() + fault.seconds
            is_due = FirstSave(bucket, name).has_happened if fault.at_checkpoint else lambda: time.time() >= due_at
            self._timed.append((is_due, fault, machine))

    def advance(self) -> None:
        for due in [each for each in self._timed if each[0]()]:
            self._timed.remove(due)
            self.strike(due[1].kind, due[2])

    def strike(self, kind: str, machine: Machine) -> None:
        replaces_host = kind == "reboot" and machine.powered and machine.state == "CREATING"
        if machine.state != "READY" and not replaces_host:
            return
        self.struck += 1
        if kind == "preempt":
            self.machines.preempt(machine)
        elif kind == "lose-host":
            self.hosts.of[machine.path][-1].halt(gently=False)
        else:
            self.hosts.of[machine.path][0].reboot()

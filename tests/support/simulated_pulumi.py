"""`pulumi up` and `pulumi destroy` in a World, a resource at a time and in the engine's order.

All that is deployed comes from the code that the real program calls. Only the order is written here.
"""

import functools
import itertools
import json
import tempfile
import types
from pathlib import Path
from unittest import mock

from tests.support.simulated_api import SchedulerJob
from tpustack.components.dynamic import _GuardProvider
from tpustack.components.first_machine import launched_by_pulumi
from tpustack.deploy import bundles, machine
from tpustack.deploy.checks import permissions
from tpustack.deploy.checks.preview_warnings import run_ending_warnings
from tpustack.deploy.requests import limits_of, prepare
from tpustack.machines import fleet
from tpustack.record.plan import LedgerSeed
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.supervisor import backstop

STACK = "exp"
STEPS_OF_UP = 8
_agent = functools.cache(bundles.agent)


def read_stack(settings):
    """Raises BadInput."""
    return _read_stack("".join(f"  {key}: {json.dumps(value)}\n" for key, value in settings.items()))


@functools.lru_cache(maxsize=1000)
def _read_stack(lines):
    with tempfile.TemporaryDirectory() as root:
        (Path(root) / f"Pulumi.{STACK}.yaml").write_text(f"config:\n{lines}")
        return load(stackfile.read_stack(Path(root), STACK), lenient=True)


class Pulumi:
    def __init__(self, world):
        self.world, self.epochs = world, itertools.count(1)
        self.guard = None  # its seed, its id and its inputs, while it is in Pulumi's state
        self.is_launching = False  # `up` has committed its plan, and waits to create the first machine

    def steps_of_up(self):
        world, stack, ledger = self.world, self.world.stack, self.world.ledger
        self.is_launching = False
        with mock.patch.object(bundles, "agent", lambda: bundles.Bundle(_agent().content + world.release)):
            launch = prepare(stack, world.connection, lambda line: None, "me")
        world.note_launch(launch)
        plan = world.control.plan.get_or_none()
        earlier = ledger.slots if ledger else plan.seed.slots if plan else []
        slots = machine.slots_of(stack, earlier)
        kinds = {slot.kind for slot in slots} | {machine.driver_of(stack, run).kind for run in stack.machines}
        role = permissions.of_supervisor(kinds, [*earlier, *(ledger.moved.values() if ledger else ())])
        inputs = {
            "slots": json.dumps(slots, default=vars),
            "machine": machine.shapes(stack, (each.machine for each in launch.requests)),
            "candidates": json.dumps(machine.candidate_shapes(stack, launch.requests), sort_keys=True),
        }
        found = types.SimpleNamespace(ledger=ledger, plan=plan, bucket=True)
        limits = limits_of(stack, world.connection.timeouts)
        self.has_warned = bool(list(run_ending_warnings(launch, limits, slots, found, world.results)))
        seed = LedgerSeed(stack.names.base, stack.bucket, slots)
        yield
        world.role = role
        yield
        jobs = {name: fleet.delete_url(slot) for slot in slots for name in (slot.backstop, backstop.repeat_job(slot))}
        for name, url in jobs.items():
            world.scheduler.setdefault(name, SchedulerJob(url))
        yield
        difference = self.guard and _GuardProvider().diff("", self.guard[2], inputs)
        if difference and difference.replaces:
            self._delete_guard()
        yield
        epoch = self.guard[1] if self.guard else str(next(self.epochs))
        if self.guard is None:
            world.guard().open(seed, epoch)
        elif difference.changes:
            world.guard().update(seed, epoch)
        self.guard = seed, epoch, inputs
        yield
        for code in {each.job.code for each in launch.requests if each.job.code}:
            world.results.store.write(code, b"")
        world.results.index(stack.names.base).put(launch.index(stack))
        yield
        world.commit(launch.plan(stack, epoch, slots, world.connection.timeouts, launched_by_pulumi(stack)))
        yield
        world.scheduler = {name: job for name, job in world.scheduler.items() if name in jobs}
        self.is_launching = launched_by_pulumi(stack)
        yield

    def launch_if_asked(self):
        """The end of `up`, which goes on beside the ticks."""
        world = self.world
        run = self.is_launching and world.ledger and world.ledger.runs.get(world.run_id)
        if run and run.attempts:
            self.is_launching, first = False, run.attempts[0]
            if first.open and first.lease.by_pulumi:
                fleet.Fleet(world.line).create(world.slot, world.body)

    def steps_of_destroy(self):
        world, self.is_launching = self.world, False
        world.control.store.delete("plan.json")
        yield
        if self.guard:
            self._delete_guard()
        yield
        world.buckets.pop("control", None)
        world.role, world.scheduler = [], {}

    def _delete_guard(self):
        self.world.guard().close(*self.guard[:2])
        self.guard = None

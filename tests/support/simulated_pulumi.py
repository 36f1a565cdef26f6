"""`pulumi up` and `pulumi destroy` in a World, a resource at a time and in the engine's order.

All that is deployed comes from the code that the real program calls. Only the order is written here.
"""

import functools
import itertools
import json
import tempfile
from pathlib import Path
from unittest import mock

from tests.support.simulated_api import SchedulerJob
from tpustack.components.dynamic import _GuardProvider
from tpustack.deploy import bundles
from tpustack.deploy.checks.preflight import Preflight
from tpustack.deploy.rollout import roll_out
from tpustack.deploy.uploads import record_requests
from tpustack.machines import fleet
from tpustack.runs import guard_inputs
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

STACK = "exp"
STEPS_OF_UP = 8
cached_agent = functools.cache(bundles.agent)


@functools.cache
def _agent_of(release):
    return bundles.Bundle(cached_agent().content + release)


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
        self.has_control_bucket = False

    def steps_of_up(self):
        world, self.is_launching = self.world, False
        found = Preflight(ledger=world.ledger, plan=world.control.plan.get_or_none())
        with mock.patch.object(bundles, "agent", lambda: _agent_of(world.release)):
            rollout = roll_out(world.stack, world.connection, lambda line: None, found)
        world.note_launch(rollout.launch)
        role, jobs, inputs = rollout.machine_permissions, rollout.backstops, rollout.guard_inputs
        seed, self.warnings = guard_inputs.seed_of(inputs), rollout.warnings()
        self.has_warned = bool(self.warnings)
        yield
        world.role, self.has_control_bucket = role, True
        yield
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
        for code in {each.job.code for each in rollout.launch.requests if each.job.code}:
            world.results.store.write(code, b"")
        rollout.restore_queue()
        record_requests(rollout.launch, world.connection, world.stack.bucket)
        yield
        world.commit(rollout.plan(epoch))
        yield
        world.scheduler = {name: job for name, job in world.scheduler.items() if name in jobs}
        self.is_launching = rollout.pulumi_launches
        yield

    def launch_if_asked(self):
        """The end of `up`, which goes on beside the ticks."""
        world = self.world
        run = self.is_launching and world.ledger and world.ledger.runs.get(world.run_id)
        if run and run.attempts:
            self.is_launching, first = False, run.attempts[0]
            if first.open and first.lease.by_pulumi:
                fleet.Fleet(world.line).create(world.plan.seed.slots[0], world.body)

    def steps_of_destroy(self):
        world, self.is_launching = self.world, False
        world.control.store.delete("plan.json")
        yield
        if self.guard:
            self._delete_guard()
        yield
        world.buckets.pop("control", None)
        world.role, world.scheduler, self.has_control_bucket = [], {}, False

    def _delete_guard(self):
        self.world.guard().close(*self.guard[:2])
        self.guard = None

"""An `up` that changes a deployed stack: its machines, its Guard, its rights, and what the preview says of them."""

import random

import pytest

from tests.support.scripted_hosts import Script
from tests.support.simulated_api import refusing
from tests.support.world import (
    EAST,
    FOREVER,
    HOME_A,
    HOME_B,
    HOUR,
    IN_TURN,
    NODE,
    SOUTH,
    TICK,
    World,
    chain,
    running,
    seeds,
)
from tpustack.machines.fleet import delete_url
from tpustack.runs.guard import GuardError

GPU = {"accelerator": "l4"}
EDITS = [
    {"zones": None, "maxEgress": None},
    {"zones": [HOME_B], "maxEgress": None},
    {"zones": [HOME_B, EAST], "maxEgress": 5},
    {"zones": [SOUTH], "maxEgress": 5},
    {"gcp:zone": HOME_A},
    {"gcp:zone": HOME_B},
    {"spot": True},
    {"spot": False},
    {"queued": True},
    {"queued": False},
    {"network": {"externalIps": True}},
    {"network": None},
    {"accelerator": "v6e-4"},
    {"accelerator": ["v6e-8", "v6e-4"]},
    {"sweep": seeds(1)},
    {"sweep": seeds(2)},
]


def working_machines(world):
    return {hosts.run_id: hosts.machine for hosts in world.powered.values() if hosts.started_at}


@pytest.mark.parametrize("seed", range(6))
def test_the_preview_names_exactly_the_runs_that_lose_their_machine(seed):
    choose = random.Random(seed).choice
    world = running(sweep=seeds(2), hourlyPrice=None, maxDuration=24 * HOUR, maxCost=10**6)
    for _ in range(5):
        world.until(lambda: set(world.states) == {"running"})
        before = working_machines(world)
        world.up(**choose(EDITS)).wait(10 * TICK)
        after = working_machines(world)
        lost = {run_id for run_id, machine in before.items() if after.get(run_id) is not machine}
        assert {run_id for run_id in before if run_id in "".join(world.pulumi.warnings)} == lost
    assert world.most_billing <= 2


@pytest.mark.parametrize("change", [{"gcp:zone": HOME_B}, {"spot": True}, {"queued": True}, GPU])
def test_the_supervisor_replaces_a_changed_machine_under_the_same_guard_and_backstop(change):
    world = running()
    first, epoch, jobs = world.machine, world.ledger.epoch, set(world.scheduler)
    world.up(**change).until(lambda: world.status.attempts == 2 and world.status.state == "running")
    assert world.machine is not first
    assert (world.ledger.epoch, set(world.scheduler), world.most_billing) == (epoch, jobs, 1)
    assert {job.url for job in world.scheduler.values()} == {delete_url(world.slot)}
    assert world.ledger.cost >= world.bill


def test_a_machine_that_is_replaced_by_a_cheaper_one_keeps_its_price():
    world = running(hourlyPrice=None)
    hourly = world.status.history.attempts[0].lease.hourly
    world.cloud.conditions.deletes_refused = True
    world.up(accelerator="cpu").wait(HOUR)
    assert world.status.history.attempts[0].lease.hourly == hourly
    assert world.ledger.cost >= world.bill - 2 * TICK * hourly / HOUR  # the last tick was a moment ago


def test_a_sweep_that_loses_an_accelerator_keeps_the_machine_of_the_other():
    swept = {"accelerator": None, "hourlyPrice": None, "zones": [EAST], "maxEgress": 5}
    world = running(sweep={"accelerator": ["v6e-4", "v6e-8"]}, **swept)
    kept = world.requests[0].id
    machine = world.until(lambda: world.states == ["running"] * 2) and working_machines(world)[kept]
    world.up(sweep={"accelerator": ["v6e-4", "v6e-1"]}).wait(10 * TICK)
    assert working_machines(world)[kept] is machine


def test_a_region_that_goes_takes_every_machine_and_the_preview_says_so():
    world = World(stages=chain({}, {"zones": [EAST]}), maxEgress=5)
    world.default_script = FOREVER
    world.up().until(lambda: world.states[0] == "running")
    world.up(stages=chain({}, {}), maxEgress=None)
    (warning,) = world.pulumi.warnings
    assert "Every machine goes" in warning
    assert "us-east1" in warning
    assert world.requests[0].id in warning
    assert world.empty


@pytest.mark.parametrize("command", ["destroy", "an up that replaces the Guard"])
def test_up_resumes_the_run_after_a_guard_that_could_not_be_deleted(command):
    world = running(zones=[EAST], maxEgress=5)
    world.cloud.conditions.deletes_refused = True
    with pytest.raises(GuardError, match="run this command again"):
        world.destroy() if command == "destroy" else world.up(zones=None, maxEgress=None)
    assert not world.ledger.follows(world.plan)
    world.cloud.conditions.deletes_refused, world.default_script = False, Script()
    world.up(zones=[EAST], maxEgress=5)
    assert (world.until_state("succeeded").attempts, world.ledger.closed) == (2, False)
    epoch = world.ledger.epoch
    assert world.up().ledger.epoch == epoch


def test_a_machine_that_the_old_plan_starts_during_up_stays_under_its_limits():
    world = World(stages=chain({}, GPU | {"hourlyPrice": 36}), maxDuration=HOUR)
    world.scripts, world.default_script = [Script()], FOREVER
    world.up().until(lambda: world.states[0] == "succeeded")
    with IN_TURN():
        steps = world.write(stages=chain({}, {})).pulumi.steps_of_up()
        next(steps)  # it has read the ledger
        world.until(lambda: any("/instances/" in path for path in world.cloud.machines))
        list(steps)
    world.wait(3 * HOUR)
    assert world.empty
    assert world.ledger.cost >= world.bill


def test_the_rights_over_a_kind_outlive_a_plan_that_no_tick_has_read():
    world = running()
    world.alive = False
    world.up(**GPU).up(accelerator="v6e-8").up()
    assert "compute.instances.delete" in world.role


def test_strays_are_still_looked_for_after_a_kind_has_left_the_plan():
    world = World(stages=chain({}, GPU))
    world.default_script = FOREVER
    world.up().until(lambda: world.states[0] == "running")
    world.up(stages=chain({}, {})).up().wait(5 * TICK)
    assert world.ledger.trouble == ""


def test_no_slot_has_the_name_of_a_slice():
    world = World(stages=chain({"slices": 2}, {"sweep": seeds(3), "maxParallel": 3}))
    world.default_script = FOREVER
    world.up().until(lambda: world.states[0] == "running")
    world.wait(10 * TICK)
    nodes = {path.rpartition("/")[2] for path in world.cloud.visible() if "/nodes/" in path}
    assert (len(nodes), len(world.ledger.slots)) == (2, 3)
    assert nodes.isdisjoint(slot.name for slot in world.ledger.slots)
    assert world.deletes == []


def test_the_board_names_the_current_runs_also_after_destroy():
    world = running(sweep=seeds(3))
    world.up(sweep=seeds(2)).wait(TICK)
    world.destroy()
    index = world.results.index(world.stack.names.base)
    assert index.values_by_run() == {request.id: {"seed": seed} for seed, request in enumerate(world.requests)}


@pytest.mark.parametrize("afterwards", ["destroy", "the old zone"])
def test_a_zone_that_the_project_may_not_use_is_refused_before_a_slot_goes_there(afterwards):
    world = running(NODE, Script(after=60))
    world.settle()
    world.interfere = world.line.interfere = refusing(f"/{HOME_B}/", 403)
    with pytest.raises(GuardError, match=HOME_B):
        world.edit().up(**{"gcp:zone": HOME_B})
    world.wait(10 * TICK)
    if afterwards == "destroy":
        world.destroy()
    assert world.up(**{"gcp:zone": HOME_A}).settle().state == "succeeded"

"""What every kind of machine must do, and what is particular to groups, slices and flex-start."""

import pytest

from tests.support.scripted_hosts import Script
from tests.support.simulated_api import Outage
from tests.support.world import (
    FOREVER,
    GROUP,
    HOME_A,
    INSTANCE,
    KINDS,
    MULTISLICE,
    NODE,
    QUEUED,
    TICK,
    World,
    chain,
    running,
)
from tpustack.machines import driver
from tpustack.machines.fleet import DRIVERS, Fleet
from tpustack.record.plan import Slot
from tpustack.record.reports import Claim

FLEX = [(kind, "flex-start") for kind in KINDS if kind != NODE]
every_kind = pytest.mark.parametrize(("kind", "provisioning"), [*((kind, "spot") for kind in KINDS), *FLEX])


def test_every_driver_is_tested():
    assert set(KINDS) == set(DRIVERS)


@every_kind
def test_a_machine_is_listed_once_refuses_a_twin_and_goes_with_the_backstops_one_delete(kind, provisioning):
    world = running(kind, provisioning=provisioning, maxDuration=900)
    fleet = Fleet(world.line)
    found = [each for each in fleet.inventory("some-project").machines if each.name == world.slot.name]
    assert [(each.kind, each.machine.state, each.labels["tpustack"]) for each in found] == [
        (kind, driver.UP, world.stack.names.base)
    ]
    assert fleet.create(world.slot, world.body) is None
    world.alive = False
    world.until(lambda: world.empty)
    assert world.billed <= 900 + 5 * TICK
    world.alive = True
    world.destroy()
    assert not world.cloud.templates.made


def ticks_to_recover(kind, provisioning):
    world = running(kind, FOREVER, Script(), provisioning=provisioning)
    world.wait(-(world.now - 40) % TICK)
    lost_at = world.now
    world.cloud.preempt(world.machine)
    assert (world.settle().state, world.status.attempts) == ("succeeded", 2)
    return (world.creates[1][0] - lost_at) // TICK


@every_kind
def test_a_recovery_takes_no_more_ticks_than_on_a_node(kind, provisioning):
    assert ticks_to_recover(kind, provisioning) <= ticks_to_recover(NODE, "spot")


@pytest.mark.parametrize(("kind", "provisioning"), [*FLEX, (GROUP, "spot")])
@pytest.mark.parametrize("lack", ["no-capacity", "no-quota"])
def test_a_wait_is_free_names_the_quota_and_is_ended_by_max_wait(kind, provisioning, lack):
    world = World(kind, provisioning=provisioning, maxWait=3 * 3600)
    world.cloud.conditions.refusals = {HOME_A: lack}
    world.up().wait(600)
    assert world.status.state == "waiting"
    told = {"no-quota": "QUOTA_EXCEEDED", "no-capacity": "EXHAUSTED"}[lack] if kind == GROUP else "Missing quota"
    assert told in world.status.reason
    status = world.settle()
    assert (status.state, status.history.limit, status.cost, status.attempts) == ("limit", "maxWait", 0, 1)


@pytest.mark.parametrize("kind", list(KINDS)[1:])
def test_flex_start_asks_for_what_the_limits_leave_and_comes_back_when_it_expires(kind):
    world = World(kind, provisioning="flex-start", maxDuration=3000)
    world.cloud.conditions.run_seconds, world.default_script, asked = 2000, FOREVER, []
    world.up()
    for attempts in (1, 2):
        world.until(
            lambda count=attempts: world.status and (world.status.state, world.status.attempts) == ("running", count)
        )
        asked.append(world.machine.run_seconds)
    assert asked[0] == 3000 + 15 * TICK and 800 < asked[1] - 15 * TICK < 1100
    assert (world.settle().history.limit, world.status.history.failures) == ("maxDuration", 0)
    assert len(world.cloud.templates.made) <= 2


@pytest.mark.parametrize("kind", [QUEUED, INSTANCE])
def test_flex_start_never_asks_for_more_than_seven_days(kind):
    assert (
        running(kind, provisioning="flex-start", maxDuration=30 * 86400, hourlyPrice=1).machine.run_seconds == 7 * 86400
    )


def test_the_slices_that_are_left_count_until_they_are_deleted():
    world = running(MULTISLICE, FOREVER, Script())
    world.outages.append(Outage("tpu DELETE", world.now + 1200))
    world.cloud.preempt(world.machine)
    assert "one slice is PREEMPTED" in world.until_state("recovering").reason
    assert world.settle().machine_seconds >= world.billed > 1200 + 600


def test_they_also_count_while_no_tick_sees_them():
    world = running(MULTISLICE, FOREVER, Script())
    world.cloud.preempt(world.machine)
    world.wait(1200, ticking=False)
    Fleet(world.line).delete(world.slot)
    world.wait(60, ticking=False)
    assert world.settle().machine_seconds >= world.billed


def test_ssh_reaches_the_host_that_has_that_worker_id():
    def reached(kind, claim):
        return DRIVERS[kind].ssh_command(Slot(kind, "project", HOME_A, "slot", ""), 5, claim)[-2:]

    assert reached(MULTISLICE, Claim("", "", 1, 1)) == ["slot-slice-1", "--worker=1"]
    assert reached(GROUP, Claim("", "slot-002")) == ["ssh", "slot-002"]
    assert reached(GROUP, Claim("", "--flag")) == reached(GROUP, None) == ["ssh", "slot-006"]


def test_a_machine_that_is_still_on_its_way_is_not_taken_for_the_next_runs():
    world = World()
    world.cloud.conditions.hidden, world.default_script = 400, FOREVER
    world.up().until(lambda: world.machine)
    first = world.machine
    world.edit().up().until_state("running")
    assert world.machine is not first


def test_flex_start_asks_for_the_time_of_the_later_stages_too():
    world = World(QUEUED, provisioning="flex-start", stages=chain({"maxDuration": 3600}, {"maxDuration": 8 * 3600}))
    world.up().until(lambda: world.machine)
    assert world.machine.run_seconds == 9 * 3600 + 15 * TICK


def test_flex_start_asks_for_what_max_cost_buys_at_its_own_price():
    settings = {"provisioning": ["flex-start", "spot"], "hourlyPrice": None, "maxDuration": 24 * 3600, "maxCost": 100}
    world = running(NODE, **settings)
    flex, spot = (each.hourly for each in world.requests[0].machines)
    assert flex < spot and world.machine.run_seconds == round(100 * 3600 / flex + 15 * TICK)

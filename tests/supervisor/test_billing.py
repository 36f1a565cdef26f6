"""What is counted when a price changes, or a machine comes or goes at an awkward moment."""

import pytest

from tests.support.promises import OVERSHOOT
from tests.support.scripted_hosts import NEVER, Script
from tests.support.simulated_api import Outage
from tests.support.world import (
    FOREVER,
    GROUP,
    HOME_A,
    HOUR,
    HOURLY,
    INSTANCE,
    KINDS,
    MULTISLICE,
    NODE,
    QUEUED,
    TICK,
    World,
    running,
)
from tpustack.cloud.api import ApiError
from tpustack.machines.fleet import Fleet
from tpustack.record.attempt import Phase
from tpustack.runs.guard import GuardError


def test_a_bill_that_is_shortened_after_the_price_fell_is_shortened_at_the_old_price():
    world = running(INSTANCE)
    world.outages.append(Outage(" results/", world.now + 900))
    world.cloud.preempt(world.machine)
    world.wait(600, ticking=False)
    plan = world.control.plan.get()
    object.__setattr__(plan.runs[0].machines[0], "hourly", 0)
    world.control.plan.put(plan)
    world.wait(900)
    assert world.ledger.cost < world.all_hosts[0].billed * HOURLY / 3600 + 4 * TICK * HOURLY / 3600


def test_a_machine_that_outlasts_its_closed_ledger_is_counted_at_the_last_price():
    world = running(hourlyPrice=0)
    world.cloud.conditions.deletes_refused = True
    world.up(hourlyPrice=HOURLY).wait(TICK)
    with pytest.raises(GuardError, match="Not everything is gone"):
        world.destroy()
    assert world.ledger.cost == pytest.approx(world.bill, abs=2 * TICK * HOURLY / 3600)


def test_a_machine_of_pulumis_that_shows_after_its_run_was_stopped_is_counted():
    world = World(by_pulumi=True)
    world.cloud.conditions.hidden, world.cloud.conditions.deletes_refused = 200, True
    world.up().until(lambda: world.creates)
    world.command("stop")
    world.wait(1500)
    assert world.bill > 0
    assert world.ledger.cost == pytest.approx(world.bill, abs=2 * TICK * HOURLY / 3600)


def test_a_request_that_failed_in_the_queue_costs_nothing_even_if_it_goes_unobserved():
    world = World(QUEUED)
    conditions = world.cloud.conditions
    conditions.no_capacity_until, conditions.deletes_refused = world.now + 300, True
    world.up().until(lambda: world.cloud.requests)
    world.command("stop")
    conditions.refusals = {HOME_A: "no-quota"}
    world.wait(600)
    assert [each.state["state"] for each in world.cloud.requests.values()] == ["FAILED"]
    conditions.deletes_refused = False
    Fleet(world.line).delete(world.slot)
    world.wait(3000, ticking=False)
    assert world.settle().cost == 0


def counts_the_bill(world, ticks=3):
    return world.bill - 1e-6 <= world.ledger.cost <= world.bill + ticks * TICK * HOURLY / 3600


@pytest.mark.parametrize("kind", [QUEUED, GROUP, MULTISLICE])
@pytest.mark.parametrize("goes", [False, True])
def test_a_machine_that_came_unwatched_is_counted_from_when_it_came_although_no_host_reports(kind, goes):
    world = World(kind, maxDuration=HOUR)
    world.cloud.conditions.no_capacity_until, world.default_script = world.now + 1500, Script(boot=NEVER)
    world.up().until(lambda: not world.empty)
    world.wait(2 * TICK)
    world.wait(3 * HOUR if goes else 2400, ticking=False)
    world.tick()
    assert world.bill > 5 and counts_the_bill(world)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("broken", ["the API", "the supervisor"])
def test_a_create_whose_answer_is_lost_is_counted_and_held_to_max_cost(kind, broken):
    world = World(kind, maxCost=50, maxDuration=24 * HOUR)
    world.default_script = FOREVER

    def lose_the_answer(call):
        if world.creates and not world.outages:
            world.outages = [Outage(f"{call.split()[0]} GET", world.now + 3 * HOUR * (broken == "the API"))]
            world.alive = broken == "the API"
            raise ApiError(503, "The service is currently unavailable.")

    world.afterwards = lose_the_answer
    world.up().wait(3 * HOUR + 10 * TICK)
    world.alive = True
    world.wait(10 * TICK)
    assert (world.status.state, world.empty) == ("limit", True)
    assert 45 < world.bill <= 50 + OVERSHOOT * HOURLY / 3600
    assert counts_the_bill(world)


def test_a_machine_that_is_up_and_silent_is_counted_until_the_cloud_shows_it_gone():
    world = running(NODE, Script("mute", after=200), maxDuration=HOUR)
    world.wait(3 * HOUR, ticking=False)
    world.tick()
    assert world.billed > 3000 and counts_the_bill(world)


def test_hosts_that_report_while_the_api_is_down_cost_nothing_if_their_machine_was_not_up():
    world = World()
    world.cloud.conditions.create, world.cloud.conditions.hosts_early = 3000, 2900
    world.default_script = FOREVER
    world.up().until(lambda: world.powered)
    world.outages = [Outage("tpu GET", world.now + 900)]
    world.wait(800)
    assert world.ledger.cost > 5
    world.wait(300)
    assert (world.ledger.cost, world.status.history.phase) == (0, Phase.WAITING)


@pytest.mark.parametrize("kind", [QUEUED, MULTISLICE])
def test_a_request_that_goes_back_to_the_queue_waits_for_free(kind):
    world = running(kind, FOREVER, Script(), maxCost=20)
    world.cloud.conditions.no_capacity_until = world.now + 2 * HOUR
    world.cloud.take_back(*world.cloud.requests.values())
    assert "returned to the queue" in world.until_state("recovering").reason
    assert world.settle().state == "succeeded"
    assert world.status.history.waited > HOUR and counts_the_bill(world, ticks=6)

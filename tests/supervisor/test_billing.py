"""What is counted when a price changes, or a machine comes or goes at an awkward moment."""

import dataclasses

import pytest

from tests.support.simulated_api import Outage
from tests.support.world import (
    FOREVER,
    HOME_A,
    HOURLY,
    QUEUED,
    TICK,
    World,
    running,
)
from tpustack.machines.fleet import Fleet
from tpustack.runs.guard import GuardError


def test_a_bill_that_is_shortened_after_the_price_fell_is_shortened_at_the_old_price():
    world = running()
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


def test_a_first_report_shortens_the_bill_of_a_machine_that_came_unobserved():
    world = World(QUEUED)
    world.cloud.conditions.no_capacity_until, world.default_script = world.now + 1500, FOREVER
    world.up().until(lambda: world.cloud.requests)
    world.wait(2 * TICK)
    world.alive = False
    world.until(lambda: world.billed)
    world.all_hosts[0].script = dataclasses.replace(FOREVER, boot=100)
    world.tick()
    assert world.ledger.cost > world.bill + 10 * TICK * HOURLY / 3600
    world.alive = True
    world.wait(5 * TICK)
    assert world.ledger.cost == pytest.approx(world.bill, abs=2 * TICK * HOURLY / 3600)

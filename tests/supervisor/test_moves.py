"""A run's files follow it between regions, on the real supervisor with a fake clock."""

import dataclasses

import pytest

from tests.support.capacity_simulation import CapacityHistory
from tests.support.capacity_world import GIB, PRICE, ZONES, CapacityWorld
from tests.support.scripted_hosts import Script
from tests.support.world import TICK, Crash, Outage, refusing


def training(work=3000, **settings):
    """A run that has saved two checkpoints at home. Its data has 2 GiB, and a checkpoint 1 GiB."""
    world = CapacityWorld(**settings)
    world.work = work
    world.up().until(lambda: world.steps.get("run", 0) >= 200)
    return world


def resumed_from_its_last_checkpoint(world):
    return all(step == last_saved and has_data for _, step, last_saved, has_data in world.resumed)


def test_nothing_is_copied_within_a_region():
    world = training().offer_only("home-b")
    assert world.settle().state == "succeeded"
    assert (world.crossed, len(world.resumed)) == (0, 2)
    assert resumed_from_its_last_checkpoint(world)


@pytest.mark.parametrize("hosts", [1, 4])
def test_a_move_copies_the_data_and_the_last_two_checkpoints_once_and_the_results_come_home(hosts):
    world = training(hosts=hosts).offer_only("west-a")
    world.until_working_in("west-a")
    assert world.crossed == 4 * GIB  # nothing went to the region that refused
    status = world.until_state("succeeded")
    assert (world.step_at_home(), world.crossed) == (world.work, 5 * GIB)
    assert status.history.files.egress_cost == pytest.approx(5 * PRICE)
    assert resumed_from_its_last_checkpoint(world)
    world.wait(3 * TICK)
    assert world.away == []


def test_a_run_prefers_the_region_of_its_files_and_an_older_copy_is_brought_up_to_date():
    world = training(work=10**9, max_duration=10**6).offer_only("east-a")
    world.until_working_in("east-a")
    world.wait(20 * TICK)
    world.offer_only("home-a", "east-b").until_working_in("east-b")
    world.wait(20 * TICK)
    assert world.crossed == 4 * GIB
    world.offer_only("home-a").until_working_in("home-a")
    world.wait(20 * TICK)
    world.offer_only("east-a").until_working_in("east-a")
    assert world.crossed == 8 * GIB  # the data was still there
    assert resumed_from_its_last_checkpoint(world)


def test_a_long_copy_goes_on_over_ticks_and_machines():
    world = training(checkpoint=8 * GIB).offer_only("east-a")
    world.copy_speed = GIB / 30
    world.until(lambda: world.crossed > 4 * GIB)
    world.cloud.preempt(world.machine)
    world.until_working_in("east-a")
    assert world.crossed == 18 * GIB
    assert world.ledger.egress_cost == pytest.approx(18 * PRICE)
    assert resumed_from_its_last_checkpoint(world)


def test_a_tick_that_dies_during_a_copy_counts_too_much_and_never_too_little():
    world = training().offer_only("east-a")

    def die_once(call):
        if world.crossed == GIB // 2:
            world.interfere = lambda call: None
            raise Crash

    world.interfere = die_once
    world.until_working_in("east-a")
    assert world.ledger.egress_cost > world.egress_bill > 4 * PRICE
    assert resumed_from_its_last_checkpoint(world)


def test_a_move_that_would_pass_max_egress_with_its_way_home_is_not_made_until_the_limit_is_raised():
    world = training(max_egress=5.5 * PRICE).offer_only("east-a")
    world.wait(30 * TICK)
    assert (world.crossed, set(world.asked)) == (0, {"home-a", "home-b"})
    world.up(max_egress=6 * PRICE + 1e-9)
    assert world.settle().state == "succeeded"


def test_a_machine_is_given_back_when_the_move_turns_out_to_cost_more_than_was_known():
    world = training(max_egress=7 * PRICE)
    world.results.store.write("data/set/added", b"large:%d:more" % (5 * GIB))
    world.offer_only("east-a").wait(30 * TICK)
    assert (world.crossed, world.asked.count("east-a")) == (0, 1)
    assert "east-a was given up: a move there and back would cost $0.22" in world.status.history.attempts[1].reason


def test_a_machine_is_given_back_when_its_files_cannot_be_copied():
    world = training().offer_only("east-a")
    world.interfere = refusing(" east/", 403)
    world.until(lambda: world.status.attempts == 3)
    assert "its files cannot be listed" in world.status.history.attempts[1].reason
    world.offer_only("home-a")
    assert world.settle().state == "succeeded"


@pytest.mark.parametrize("then", ["raise", "destroy"])
def test_results_that_outgrew_max_egress_stay_where_they_are_until_it_is_raised_or_the_stack_goes(then):
    world = training(max_egress=7 * PRICE).offer_only("east-a")
    world.until_working_in("east-a")
    world.checkpoint = 10 * GIB
    status = world.settle()
    assert (status.state, status.history.limit, world.crossed) == ("limit", "maxEgress", 4 * GIB)
    world.destroy() if then == "destroy" else world.up(max_egress=1).wait(5 * TICK)
    assert (world.status.state, world.step_at_home(), world.boots) == ("succeeded", world.work, 2)
    assert world.away == []


def test_adding_a_zone_leaves_the_run_alone_and_removing_its_region_brings_it_home():
    world = training(zones=ZONES[:3]).offer_only("east-a")
    world.until_working_in("east-a")
    world.zones.append("west-a")
    world.up().wait(5 * TICK)
    assert world.boots == 2
    world.zones.remove("east-a")
    world.up()
    assert (world.step_at_home(), world.away) == (world.steps["run"], [])


def test_a_run_that_resumes_from_another_waits_for_its_files(monkeypatch):
    world = training().offer_only("east-a")
    world.until_working_in("east-a")
    world.wait(5 * TICK)
    old = world.request
    new = dataclasses.replace(old, id="next", job=dataclasses.replace(old.job, resume_from="run"))
    monkeypatch.setattr(CapacityWorld, "requests", [new])
    world.offer_only("west-a").up().until_working_in("west-a")
    copied = world.results.in_bucket("west").run("run")
    assert copied.store.read(copied.snapshots.get().latest["ckpt"].blob)[0].endswith(b":%r" % world.steps["run"])


def test_the_runs_of_a_sweep_share_one_copy_of_the_data():
    world = CapacityWorld(runs=4, max_parallel=4).offer_only("east-a").up()
    world.until(lambda: world.ledger.runs and all(run.state == "succeeded" for run in world.ledger.runs.values()))
    assert world.crossed == 2 * GIB + 4 * GIB
    assert world.ledger.egress_cost == pytest.approx(world.egress_bill)


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in (15, 30, 45, 60))])
def test_the_promises_hold_in_random_histories_with_moves(first):
    for seed in range(first, first + 15):
        try:
            CapacityHistory(seed).play()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error


def test_a_status_from_before_the_move_does_not_start_the_job_without_its_files():
    world = CapacityWorld().offer_only("west-a")
    world.default_script = Script(waits_until_ready=False)
    world.up().until(lambda: world.status and world.status.attempts)
    assert not world.status.history.attempts[0].awaits_copy
    world.outages.append(Outage("status.json", world.now + 900))
    assert world.settle().state == "succeeded"
    assert len(world.resumed) == 1 and resumed_from_its_last_checkpoint(world)

"""A run's files follow it between regions, on the real supervisor with a fake clock."""

import pytest

from tests.support.scripted_hosts import NEVER, Script, saved_step
from tests.support.simulated_api import Crash, Outage, refusing
from tests.support.world import CENTRAL, EGRESS_PRICE, GIB, HOME_A, HOME_B, SOUTH, TICK, ZONES, roaming, seeds


def training(work=3000, checkpoint=GIB, **settings):
    """A run that has saved two checkpoints at home. Its data has 2 GiB, and a checkpoint 1 GiB."""
    world = roaming(work=work, **settings)
    world.checkpoint = checkpoint
    world.up().until(lambda: world.steps.get(world.run_id, 0) >= 200)
    return world


def resumed_from_its_last_checkpoint(world):
    return all(start.step == start.last_saved and start.has_data for start in world.starts)


def test_nothing_is_copied_within_a_region():
    world = training().offer_only(HOME_B)
    assert world.settle().state == "succeeded"
    assert (world.crossed, len(world.starts)) == (0, 2)
    assert resumed_from_its_last_checkpoint(world)


@pytest.mark.parametrize("size", ["v6e-8", "v6e-16"])
def test_a_move_copies_the_data_and_the_last_two_checkpoints_once_and_the_results_come_home(size):
    world = training(accelerator=size).offer_only(SOUTH)
    world.until_working_in(SOUTH)
    assert world.crossed == 4 * GIB  # nothing went to the region that refused
    status = world.until_state("succeeded")
    assert (world.step_at_home(), world.crossed) == (world.work, 5 * GIB)
    assert status.history.files.egress_cost == pytest.approx(5 * EGRESS_PRICE)
    assert resumed_from_its_last_checkpoint(world)
    world.wait(3 * TICK)
    assert world.away == []


def test_a_run_prefers_the_region_of_its_files_and_an_older_copy_is_brought_up_to_date():
    neighbour = "us-central1-a"
    world = training(
        NEVER, accelerator="cpu", zones=[HOME_A, CENTRAL, neighbour], maxDuration=10**6, hourlyPrice=1
    ).offer_only(CENTRAL)
    world.until_working_in(CENTRAL)
    world.wait(20 * TICK)
    world.offer_only(HOME_A).until_working_in(neighbour)
    world.wait(20 * TICK)
    assert world.crossed == 4 * GIB
    world.offer_only(HOME_A).refuse(neighbour).until_working_in(HOME_A)
    world.wait(20 * TICK)
    world.offer_only(CENTRAL).until_working_in(CENTRAL)
    assert world.crossed == 8 * GIB  # the data was still there
    assert resumed_from_its_last_checkpoint(world)


def test_a_long_copy_goes_on_over_ticks_and_machines():
    world = training(checkpoint=8 * GIB).offer_only(CENTRAL)
    world.copy_speed = GIB / 30
    world.until(lambda: world.crossed > 4 * GIB)
    world.cloud.preempt(world.machine)
    world.until_working_in(CENTRAL)
    assert world.crossed == 18 * GIB
    assert world.ledger.egress_cost == pytest.approx(18 * EGRESS_PRICE)
    assert resumed_from_its_last_checkpoint(world)


def test_a_tick_that_dies_during_a_copy_counts_too_much_and_never_too_little():
    world = training().offer_only(CENTRAL)

    def die_once(call):
        if world.crossed == GIB // 2:
            world.interfere = lambda call: None
            raise Crash

    world.interfere = die_once
    world.until_working_in(CENTRAL)
    assert world.ledger.egress_cost > world.egress_bill > 4 * EGRESS_PRICE
    assert resumed_from_its_last_checkpoint(world)


def test_a_move_that_would_pass_max_egress_with_its_way_home_is_not_made_until_the_limit_is_raised():
    world = training(maxEgress=5.5 * EGRESS_PRICE).offer_only(CENTRAL)
    world.wait(30 * TICK)
    assert (world.crossed, set(world.asked)) == (0, {HOME_A, HOME_B})
    world.up(maxEgress=6 * EGRESS_PRICE + 1e-9)
    assert world.settle().state == "succeeded"


def test_a_machine_is_given_back_when_the_move_turns_out_to_cost_more_than_was_known():
    world = training(maxEgress=7 * EGRESS_PRICE)
    world.results.store.write("data/set/added", b"large:%d:more" % (5 * GIB))
    world.offer_only(CENTRAL).wait(30 * TICK)
    assert (world.crossed, world.asked.count(CENTRAL)) == (0, 1)
    assert f"{CENTRAL} was given up: a move there and back would cost $0.22" in world.status.history.attempts[1].reason


def test_a_machine_is_given_back_when_its_files_cannot_be_copied():
    world = training().offer_only(CENTRAL)
    world.interfere = refusing(" us-central1/", 403)
    world.until(lambda: world.status.attempts == 3)
    assert "its files cannot be listed" in world.status.history.attempts[1].reason
    world.offer_only(HOME_A)
    assert world.settle().state == "succeeded"


@pytest.mark.parametrize("then", ["raise", "destroy"])
def test_results_that_outgrew_max_egress_stay_where_they_are_until_it_is_raised_or_the_stack_goes(then):
    world = training(maxEgress=7 * EGRESS_PRICE).offer_only(CENTRAL)
    world.until_working_in(CENTRAL)
    world.checkpoint = 10 * GIB
    status = world.settle()
    assert (status.state, status.history.limit, world.crossed) == ("limit", "maxEgress", 4 * GIB)
    world.destroy() if then == "destroy" else world.up(maxEgress=1).wait(5 * TICK)
    assert (world.status.state, world.step_at_home(), world.boots) == ("succeeded", world.work, 2)
    assert world.away == []


def test_adding_a_zone_leaves_the_run_alone_and_removing_its_region_brings_it_home():
    world = training(zones=ZONES[:3]).offer_only(CENTRAL)
    world.until_working_in(CENTRAL)
    world.up(zones=[HOME_B, CENTRAL, SOUTH]).wait(5 * TICK)
    assert world.boots == 2
    world.up(zones=[HOME_B, SOUTH])
    assert (world.step_at_home(), world.away) == (world.steps[world.run_id], [])


def test_a_run_that_resumes_from_another_waits_for_its_files():
    world = training().offer_only(CENTRAL)
    world.until_working_in(CENTRAL)
    world.wait(5 * TICK)
    old = world.run_id
    world.offer_only(SOUTH).up(resumeFrom=old).until_working_in(SOUTH)
    assert saved_step(world.results.in_bucket(world.stack.bucket_for("us-south1")).run(old)) == world.steps[old]


def test_the_runs_of_a_sweep_share_one_copy_of_the_data():
    world = roaming(work=600, sweep=seeds(4), maxParallel=4).offer_only(CENTRAL).up()
    world.until(lambda: world.ledger.runs and all(run.state == "succeeded" for run in world.ledger.runs.values()))
    assert world.crossed == 2 * GIB + 4 * GIB
    assert world.ledger.egress_cost == pytest.approx(world.egress_bill)


def test_an_assignment_from_before_the_move_does_not_start_the_job_without_its_files():
    world = roaming(
        work=600,
    ).offer_only(SOUTH)
    world.default_script = Script(waits_until_ready=False)
    world.up().until(lambda: world.status and world.status.attempts)
    assert not world.status.history.attempts[0].awaits_copy
    world.outages.append(Outage("control/slots/", world.now + 900))
    assert world.settle().state == "succeeded"
    assert len(world.starts) == 1 and resumed_from_its_last_checkpoint(world)

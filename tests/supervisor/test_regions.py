"""Moves that cannot be paid for or cannot be made, retries in another region, and the traffic that is counted."""

import dataclasses

import pytest

from tests.support.scripted_hosts import NEVER, Script, saved_step
from tests.support.simulated_api import MemoryStore, large, refusing
from tests.support.world import (
    CENTRAL,
    EGRESS_PRICE,
    GIB,
    HOME_A,
    HOME_B,
    HOUR,
    SOUTH,
    TICK,
    World,
    chain,
    roaming,
    running,
    seeds,
)
from tpustack.cloud.api import NO_ANSWER, ApiError
from tpustack.record.buckets import Record
from tpustack.record.reports import Heartbeat

ELSEWHERE = "us-central1"


def working(zone=HOME_A, work=NEVER, **settings):
    """A run that has saved two checkpoints in that zone."""
    world = roaming(work=work, **settings).offer_only(zone)
    world.up().until(lambda: world.steps.get(world.run_id, 0) >= 200)
    return world


def folder_in(world, region, run_id):
    return world.results.in_bucket(world.stack.bucket_for(region)).run(run_id)


def step_before_the_last(folder):
    blob = folder.snapshots.get().tree_before()["ckpt"].blob
    return float(folder.store.read(blob)[0].split(b":")[-1])


# Retries


@pytest.mark.parametrize(("saves_in", "fails_in"), [(CENTRAL, CENTRAL), (HOME_A, CENTRAL), (CENTRAL, HOME_A)])
def test_retry_previous_finds_the_snapshot_before_the_last_after_any_moves(saves_in, fails_in):
    world = working(saves_in)
    last = world.steps[world.run_id]
    world.scripts = [Script("fail", after=20)]  # as a job does whose last checkpoint is bad
    world.cloud.preempt(world.machine)
    assert world.offer_only(fails_in).settle().state == "failed"
    world.until(lambda: not world.away)
    assert step_before_the_last(world.results.run(world.run_id)) == last - world.save_every
    world.offer_only(SOUTH).command("retry", previous=True)
    world.until_working_in(SOUTH)
    assert step_before_the_last(folder_in(world, "us-south1", world.run_id)) == last - world.save_every


def test_retry_fresh_in_another_region_has_the_run_that_it_resumes_from():
    world = roaming(work=600).up()
    source = world.settle().id
    world.scripts = [Script("fail", after=200)]
    world.offer_only(CENTRAL).up(resumeFrom=source).settle()
    world.until(lambda: not world.away)
    world.command("retry", fresh=True)
    world.until_working_in(CENTRAL)
    assert saved_step(folder_in(world, ELSEWHERE, source)) == 600


def test_the_run_that_a_warm_machine_resumes_from_is_not_removed_from_its_region():
    world = roaming(work=600, keepAlive=HOUR).offer_only(CENTRAL).up()
    world.until(lambda: world.status and world.status.history.files.finished)
    source = world.run_id
    world.up(resumeFrom=source).until(lambda: len(world.starts) == 2)
    world.wait(TICK / 3)
    assert saved_step(folder_in(world, ELSEWHERE, source)) == 600


# Prices


@pytest.mark.parametrize("first", [{}, {"accelerator": "v6e-4"}])
def test_no_machine_is_rented_for_a_stages_results_that_max_egress_cannot_move(first):
    stages = chain({"zones": [HOME_B], **first}, {"sweep": seeds(6), "maxParallel": 3})
    world = World(stages=stages, zones=[CENTRAL, SOUTH], maxEgress=5, reuseMachine=False)
    world.checkpoint = 400 * GIB
    world.up().until(lambda: world.starts)
    world.refuse(HOME_A, HOME_B).wait(HOUR)
    assert world.states[0] == "succeeded"
    assert (world.boots, {CENTRAL, SOUTH} & set(world.asked)) == (1, set())
    world.checkpoint = GIB
    world.up(maxEgress=8.5)
    world.settle()
    assert (world.states, world.crossed) == (["succeeded"] * 7, 406 * GIB)


def test_no_machine_is_rented_for_a_run_to_resume_from_that_max_egress_cannot_move():
    world = roaming(work=600, maxEgress=5)
    world.checkpoint = 400 * GIB
    source = world.up().settle().id
    world.offer_only(CENTRAL).up(resumeFrom=source).wait(HOUR)
    assert (world.boots, CENTRAL in world.asked) == (1, False)


def test_data_that_has_grown_is_priced_again_at_the_next_up():
    world = working(maxEgress=1)
    world.results.store.write("data/set/shard", large(60 * GIB, "more"))
    world.up().offer_only(CENTRAL).wait(HOUR)
    assert (world.boots, CENTRAL in world.asked) == (1, False)


def test_the_inputs_of_a_sweep_are_set_aside_once():
    only_elsewhere = {"accelerator": "v5e-4", "zones": [HOME_A, "us-central1-a"]}
    world = roaming(**only_elsewhere, sweep=seeds(4), maxEgress=3 * EGRESS_PRICE)
    world.up().until(lambda: world.ledger.egress_cost)
    assert len(world.creates) == 4


def test_a_run_waits_for_the_price_of_its_best_candidate_and_takes_no_worse_one():
    world = World(accelerator="v6e-8", provisioning=["spot", "on-demand"], zones=[CENTRAL], maxEgress=5)
    world.results.store.write("data/set/shard", large(GIB, "data"))
    grants = [{"zone": CENTRAL, "spot": True}, {"zone": HOME_A}]
    trc = {"expires": "2099-01-31", "grants": [{"type": "v6e", "chips": 8, **each} for each in grants]}
    world.up(trc=trc, hourlyPrice=None, data=f"gs://{world.stack.bucket}/data/set").until_state("running")
    assert world.asked == [CENTRAL]


def test_snapshots_that_a_finished_job_has_not_deleted_yet_do_not_go_home():
    world = working(CENTRAL, work=600)
    there = folder_in(world, ELSEWHERE, world.run_id)
    world.until(lambda: world.finished)
    there.store.write(f"{there.blobs}left-over", large(50 * GIB, "an old checkpoint"))
    assert not world.step_at_home()
    assert world.settle().state == "succeeded"
    assert world.crossed == 3 * GIB


# Copies that make no progress


def test_files_that_a_tick_cannot_list_keep_the_run_in_its_region_and_rent_nothing():
    world = working(maxWait=2 * HOUR)
    world.listing_seconds = 50
    status = world.offer_only(CENTRAL).settle()
    assert (world.boots, status.history.limit) == (1, "maxWait")
    assert "the run's files cannot be listed: there are too many to list within one tick" in status.reason


def test_such_a_run_goes_on_in_its_own_region_and_destroy_brings_its_files_home():
    world = working(CENTRAL)
    world.listing_seconds = 50
    world.cloud.preempt(world.machine)
    world.until(lambda: len(world.starts) == 2)
    world.destroy()
    assert (world.step_at_home(), world.away) == (world.steps[world.run_id], [])


def test_results_that_cannot_come_home_end_the_run_at_max_wait_and_succeed_once_they_can():
    world = working(CENTRAL, work=600, maxWait=HOUR)
    world.listing_seconds = 50
    status = world.until_state("limit")
    assert "the copy home makes no progress: its files cannot be listed" in status.reason
    world.listing_seconds = 0
    world.until_state("succeeded")
    assert (world.step_at_home(), world.boots) == (600, 1)


def test_a_region_to_which_nothing_can_be_copied_gets_fewer_and_fewer_machines():
    world = working(zones=[HOME_A, CENTRAL], maxDuration=24 * HOUR, maxWait=48 * HOUR).offer_only(CENTRAL)
    world.interfere = refusing(f" {ELSEWHERE}/", 403)
    world.wait(8 * HOUR)
    given_up = [each for each in world.status.history.attempts if "made no progress for 15m" in each.reason]
    assert len(given_up) == 4  # with pauses of 30, 60 and 120 minutes
    assert world.billed < 1.5 * HOUR
    world.interfere = lambda call: None
    world.until_working_in(CENTRAL)


def test_a_slow_copy_that_makes_progress_keeps_its_machine():
    world = working().offer_only(CENTRAL)
    world.copy_speed = GIB / 400
    world.until_working_in(CENTRAL)
    assert world.now - world.all_hosts[-1].on_at > 25 * TICK
    assert (world.boots, world.crossed) == (2, 4 * GIB)


def test_a_composed_object_whose_copy_has_an_md5_is_copied_once(monkeypatch):
    listing = MemoryStore.listing

    def with_md5_in_the_copy(store, prefix):
        md5 = "any" if store.short == ELSEWHERE else None
        return (dataclasses.replace(item, md5=md5) for item in listing(store, prefix))

    monkeypatch.setattr(MemoryStore, "listing", with_md5_in_the_copy)
    world = working().offer_only(CENTRAL)
    world.until_working_in(CENTRAL)
    assert world.crossed == 4 * GIB


def test_different_files_with_one_size_and_one_crc_are_both_copied(monkeypatch):
    listing = MemoryStore.listing

    def with_colliding_crcs(store, prefix):
        for item in listing(store, prefix):
            yield dataclasses.replace(item, crc32c="same", md5=item.crc32c) if "/runs/" in f"/{item.name}" else item

    monkeypatch.setattr(MemoryStore, "listing", with_colliding_crcs)
    world = working().offer_only(CENTRAL)
    world.until_working_in(CENTRAL)
    folder = folder_in(world, ELSEWHERE, world.run_id)
    assert saved_step(folder) == step_before_the_last(folder) + world.save_every


# Lost answers


def history_with_moves_and_messages():
    world = roaming(work=1500, notify={"webhook": "hook", "events": ["started", "moved"]}).offer_only(CENTRAL)
    world.checkpoint, world.copy_speed = 20 * GIB, GIB / 4
    world.up().until(lambda: world.steps)
    world.offer_only(SOUTH).settle()
    world.wait(3 * TICK)
    return world


def test_every_edit_of_the_ledger_may_be_applied_again(monkeypatch):
    """As it is when a write takes effect, its answer is lost, and the client's second try is refused."""
    usual, change = history_with_moves_and_messages(), Record.change

    def twice(record, edit):
        change(record, edit)
        return change(record, edit)

    monkeypatch.setattr(Record, "change", twice)
    repeated = history_with_moves_and_messages()
    assert repeated.ledger.egress_cost == pytest.approx(repeated.egress_bill)
    assert (repeated.status, repeated.sent) == (usual.status, usual.sent)
    assert usual.sent and usual.status.state == "succeeded"


def test_a_part_that_was_copied_is_counted_although_its_answer_was_lost(monkeypatch):
    copy_part = MemoryStore.copy_part

    def lose_the_last_answer(store, source, target, *rest):
        token, done = copy_part(store, source, target, *rest)
        if token is None and target.bucket != store.bucket:
            raise ApiError(412, "the second try finds that the object is there")
        return token, done

    monkeypatch.setattr(MemoryStore, "copy_part", lose_the_last_answer)
    world = working().offer_only(CENTRAL)
    world.until_working_in(CENTRAL)
    assert world.ledger.egress_cost == pytest.approx(world.egress_bill)


def test_a_command_is_written_without_a_condition_that_its_own_repeat_would_fail():
    world = running()

    def lose_the_answer(call):
        if "commands/" in call:
            raise ApiError(NO_ANSWER, "no answer")

    world.line.afterwards = lose_the_answer
    assert world.stop().certain
    assert world.status.state == "stopped"


# What hosts read and download


def test_what_hosts_poll_does_not_grow_or_change_while_they_work():
    world, sizes = running(spot=True, maxDuration=10 * HOUR), set()
    record = world.control.assignment(world.slot.name)
    for _ in range(12):
        world.cloud.preempt(world.machine)
        world.until_state("recovering")
        world.until_state("running")
        sizes.add(len(record.store.read(record.name)[0]))
    assert len(sizes) == 1 and max(sizes) < 200
    before = record.get()
    world.wait(10 * TICK)
    assert record.get() == before


def report_downloads(world, *counts):
    """As the next heartbeats of the hosts would."""
    (hosts,) = world.powered.values()
    for worker, count in zip(hosts.workers, counts, strict=True):
        worker.heartbeat.put(Heartbeat(world.now, "working", "", world.now, True, nat_bytes=count))
    world.tick()


def test_downloads_count_against_max_cost_over_hosts_and_attempts_also_under_a_grant():
    trc = {"expires": "2099-01-31", "grants": [{"zone": HOME_A, "type": "v6e", "chips": 16}]}
    world = running(accelerator="v6e-16", trc=trc, hourlyPrice=None, maxCost=10)
    report_downloads(world, *[25 * GIB] * 4)
    report_downloads(world, 25 * GIB, 0, -GIB, 0)
    assert (world.status.state, world.status.cost) == ("running", 4.50)
    world.cloud.preempt(world.machine)
    world.until(lambda: len(world.starts) == 2)
    report_downloads(world, 200 * GIB, 0, 0, 0)
    status = world.settle()
    assert (status.history.limit, status.cost) == ("maxCost", 13.50)
    world.destroy().up()
    assert world.settle().cost == 13.50


@pytest.mark.parametrize(("network", "state"), [({"externalIps": True}, "running"), ({}, "limit")])
def test_a_host_with_an_external_address_downloads_for_nothing(network, state):
    world = running(network=network, maxCost=100)
    report_downloads(world, 10**400)
    assert world.status.state == state

"""A machine goes from one run to the next, and stages follow each other."""

import dataclasses

import pytest

from tests.support.scripted_hosts import Script
from tests.support.world import (
    CENTRAL,
    FOREVER,
    HOURLY,
    INSTANCE,
    NODE,
    QUEUED,
    TICK,
    World,
    chain,
    roaming,
    running,
    seeds,
)
from tpustack.supervisor import backstop

SHORT = Script(after=200)


CPU, TPU = {"accelerator": "cpu"}, {}


def live(kind=NODE, *scripts, **settings):
    return running(kind, *scripts, FOREVER, **settings)


def staged(*stages, scripts=(), **limits):
    world = World(stages=chain(*stages), **limits)
    world.scripts, world.default_script = list(scripts), SHORT
    return world.up()


def started(world, status):
    return next(start.at for start in world.starts if start.run == status.id)


@pytest.mark.parametrize(("kind", "size"), [(NODE, "v6e-8"), (NODE, "v6e-16"), (QUEUED, "v6e-16"), (INSTANCE, "v6e-8")])
def test_an_edit_keeps_the_machine_and_counts_each_second_once(kind, size):
    world = live(kind, accelerator=size)
    old_id = world.status.id
    world.edit().up().until_state("running")
    old, new = world.status_of(old_id).history, world.status.history
    assert (world.boots, world.deletes, old.state) == (1, [], "stopped")
    assert old.attempts[0].lease.watched_at == new.attempts[0].lease.opened_at
    assert abs(old.seconds + new.seconds - world.billed) <= 2 * TICK


def test_idle_time_goes_to_the_run_that_held_the_machine_and_the_backstop_follows_the_next():
    world = live(NODE, SHORT, keepAlive=3600, maxDuration=5000)
    held = world.until_state("succeeded")
    world.wait(1200)
    world.edit().up().until_state("running")
    assert world.boots == 1
    assert world.status_of(held.id).machine_seconds >= held.machine_seconds + 1200
    assert world.status.machine_seconds <= 3 * TICK
    left = 5000 - world.status.machine_seconds
    assert 0 <= backstop.moment(world.schedule, world.now) - (world.now + left) <= 5 * TICK


def test_a_lower_limit_is_armed_before_the_next_run_gets_the_machine():
    world = live(maxDuration=7200)
    world.edit().up(maxDuration=600).until(lambda: world.status and world.status.attempts)
    world.alive, billed = False, world.billed
    world.until(lambda: world.empty)
    assert world.billed - billed <= 600 + 5 * TICK


@pytest.mark.parametrize(("limit", "held"), [(7200, 1800 + 600), (1500, 1200)])
def test_keep_alive_counts_from_the_last_use_within_the_limits(limit, held):
    world = running(NODE, SHORT, keepAlive=600, maxDuration=limit)
    world.until_state("succeeded")
    run_id = world.status.id
    ended, heartbeat = world.now, world.results.run(run_id).worker(1, 0).heartbeat
    while world.now < ended + 1800 and not world.deletes:
        heartbeat.put(dataclasses.replace(heartbeat.get(), used_at=world.now))
        world.wait(TICK)
    announced = world.ledger.runs[run_id].attempts[-1].lease.goes_at
    assert world.settle().state == "succeeded"
    assert world.deletes[0] - ended == pytest.approx(held, abs=2 * TICK)
    assert world.deletes[0] == pytest.approx(announced, abs=TICK)


def test_retry_during_keep_alive_uses_the_same_machine():
    world = live(NODE, Script("fail", 200), SHORT, keepAlive=3600)
    world.until_state("failed")
    world.command("retry")
    assert world.until_state("succeeded").attempts == 2
    assert world.boots == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.write(reuseMachine=False),
        lambda world: world.write(runtimeVersion="another"),
        lambda world: setattr(world, "release", b"the next"),
    ],
)
def test_a_machine_that_does_not_fit_is_replaced(change):
    world = live()
    change(world)
    world.edit().up().until_state("running")
    assert (world.boots, world.status.attempts) == (2, 1)


@pytest.mark.parametrize("fault", ["slow save", "cannot be cleaned", "preempted"])
def test_the_next_run_is_not_blamed_for_the_last_ones_machine(fault):
    first = dataclasses.replace(FOREVER, saves=5000 if fault == "slow save" else 60)
    world = live(NODE, first, *[Script("bad-host")] * (fault == "cannot be cleaned"))
    world.edit().up().wait(TICK)
    if fault == "preempted":
        world.cloud.preempt(world.machine)
    run = world.until_state("running").history
    assert (world.boots, run.failures, run.bad_hosts) == (2, 0, 0)


def test_stop_gives_the_machine_back_although_a_run_could_use_it():
    world = live()
    world.edit().up()
    assert world.stop().certain and world.empty


def test_a_queued_request_keeps_its_place_after_an_edit():
    world = World(QUEUED)
    world.cloud.conditions.no_capacity_until = world.now + 3000
    world.up().wait(600)
    world.edit().up().until_state("succeeded")
    assert len(world.creates) == 1


def test_stages_run_in_order_and_share_a_machine_of_the_same_kind():
    world = staged(CPU, TPU, TPU, keepAlive=600, maxWait=400)
    world.until_state("succeeded")
    cpu, first, second = world.statuses
    assert world.states == ["succeeded"] * 3 and world.boots == 2
    assert started(world, second) - world.finished[first.id] <= TICK + 20
    tpu = next(hosts for hosts in world.all_hosts if hosts.machine.is_node)
    assert tpu.on_at > world.all_hosts[0].off_at
    assert tpu.on_at - world.finished[cpu.id] <= 5 * TICK, "keepAlive held the CPU machine"
    assert second.history.waited == 0


def test_no_accelerator_is_held_during_a_cpu_stage():
    world = staged(TPU, CPU, TPU, keepAlive=3600)
    world.until(lambda: world.states[1] == "running")
    assert [machine.is_node for machine in world.cloud.machines.values()] == [False]


def test_hosts_that_wake_the_supervisor_need_not_wait_for_its_tick():
    world = staged(TPU, TPU)
    world.hosts_wake = True
    world.until_state("succeeded")
    assert started(world, world.status) - world.finished[world.statuses[0].id] <= 20


def test_a_failed_stage_holds_up_the_later_ones_until_it_is_retried():
    world = staged(TPU, TPU, TPU, scripts=[SHORT, Script("fail", 100)], maxWait=600)
    held = world.settle()
    world.wait(3600)
    assert world.states == ["succeeded", "failed", "waiting"] and world.empty
    assert held.history.held_up and "held up by the stage stage1 (failed)" in held.reason
    world.command("retry")
    world.until_state("succeeded")
    assert [status.attempts for status in world.statuses] == [1, 2, 1]


def test_after_an_edit_the_earlier_stages_do_not_run_again():
    world = staged(TPU, TPU, TPU)
    world.settle()
    world.edit(1).up().until_state("succeeded")
    assert [start.run for start in world.starts[3:]] == [status.id for status in world.statuses[1:]]


def test_one_max_cost_covers_all_stages_and_each_has_its_own_max_duration():
    world = staged(TPU, {"maxDuration": 300}, scripts=[Script(after=900), FOREVER])
    world.settle()
    assert world.states == ["succeeded", "limit"] and "maxDuration" in world.status.reason
    world.up(stages=chain(TPU, TPU), maxCost=20).wait(TICK)
    world.default_script = FOREVER
    assert "maxCost" in world.settle().reason
    assert 20 - 3 <= world.bill <= 20 + 5 * TICK * HOURLY / 3600


def test_the_runs_of_a_sweep_follow_each_other_on_their_machines():
    world = World(sweep=seeds(9), maxParallel=3)
    world.up().settle()
    assert world.states == ["succeeded"] * 9
    assert world.boots == 3
    assert abs(sum(status.machine_seconds for status in world.statuses) - world.billed) <= 3 * 2 * TICK


def test_stages_keep_their_machine_in_another_region_and_their_results_come_home():
    world = roaming(work=600, stages=chain(TPU, TPU)).offer_only(CENTRAL)
    world.up().until_working_in(CENTRAL)
    world.until(lambda: len(world.starts) == 2)
    first = world.requests[0].id
    assert world.step_at_home(first) == world.work
    assert f"us-central1/inputs/{world.stack.bucket}/runs/{first}/model/ckpt" in world.away
    assert world.settle().state == "succeeded"
    assert (world.boots, world.step_at_home()) == (1, world.work)


def test_an_outage_of_the_supervisor_does_not_count_as_the_next_stages_wait():
    world = staged(TPU, CPU, maxWait=3600, maxDuration=4 * 3600)
    world.until(lambda: world.starts)
    world.wait(2.2 * 3600, ticking=False)
    assert world.settle().state == "succeeded"


def test_nor_does_it_use_up_a_short_max_wait():
    world = World(stages=chain({}, {"accelerator": "v6e-4"}), maxWait=300)
    world.default_script = Script(after=200)
    world.up().until(lambda: world.starts)
    world.wait(3 * 3600, ticking=False)  # the backstop empties the slot meanwhile
    assert world.settle().state == "succeeded"

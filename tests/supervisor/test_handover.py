"""A machine goes from one run to the next, and stages follow each other."""

import dataclasses

import pytest

from tests.support.capacity_world import CapacityWorld
from tests.support.scripted_hosts import Script
from tests.support.stage_simulation import StageHistory
from tests.support.stage_world import Stage, StageWorld
from tests.support.sweep_world import SweepWorld
from tests.support.world import FOREVER, HOURLY, TICK
from tpustack.record.plan import INSTANCE, NODE, QUEUED, Input, StageLimits
from tpustack.supervisor import backstop

SHORT = Script(after=200)


def live(kind=NODE, *scripts, **settings):
    world = StageWorld(kind, **settings)
    world.scripts, world.default_script = list(scripts), FOREVER
    world.up().until_state("running")
    return world


def staged(*stages, scripts=(), **limits):
    world = StageWorld(stages=list(stages), **limits)
    world.scripts, world.default_script = list(scripts), SHORT
    return world.up()


@pytest.mark.parametrize(("kind", "hosts"), [(NODE, 1), (NODE, 4), (QUEUED, 2), (INSTANCE, 1)])
def test_an_edit_keeps_the_machine_and_counts_each_second_once(kind, hosts):
    world = live(kind, hosts=hosts)
    old_id = world.status.id
    world.edit().until_state("running")
    old, new = world.ledger.runs[old_id], world.status.history
    assert (world.boots, world.times_of("DELETE"), old.state) == (1, [], "stopped")
    assert old.attempts[0].lease.billed_to == new.attempts[0].lease.unbilled_to
    assert abs(old.seconds + new.seconds - world.billed) <= 2 * TICK


def test_idle_time_goes_to_the_run_that_held_the_machine_and_the_backstop_follows_the_next():
    world = live(NODE, SHORT, keep_alive=3600, max_duration=5000)
    held = world.until_state("succeeded")
    world.wait(1200)
    world.edit().until_state("running")
    assert world.boots == 1
    assert world.ledger.runs[held.id].seconds >= held.machine_seconds + 1200
    assert world.status.machine_seconds <= 3 * TICK
    left = 5000 - world.status.machine_seconds
    assert 0 <= backstop.moment(world.schedule, world.now) - (world.now + left) <= 5 * TICK


def test_a_lower_limit_is_armed_before_the_next_run_gets_the_machine():
    world = live(max_duration=7200)
    world.limits = dataclasses.replace(world.limits, max_duration=600)
    world.edit().until(lambda: world.status and world.status.attempts)
    world.alive, billed = False, world.billed
    world.until(lambda: world.empty)
    assert world.billed - billed <= 600 + 5 * TICK


def test_retry_during_keep_alive_uses_the_same_machine():
    world = live(NODE, Script("fail", 200), SHORT, keep_alive=3600)
    world.until_state("failed")
    world.command("retry")
    assert world.until_state("succeeded").attempts == 2
    assert world.boots == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda world: setattr(world, "limits", dataclasses.replace(world.limits, reuse_machines=False)),
        lambda world: setattr(world.stages[0], "runtime", "second"),
        lambda world: setattr(world, "agent", "upgraded"),
    ],
)
def test_a_machine_that_does_not_fit_is_replaced(change):
    world = live()
    change(world)
    world.edit().until_state("running")
    assert (world.boots, world.status.attempts) == (2, 1)


@pytest.mark.parametrize("fault", ["slow save", "cannot be cleaned", "preempted"])
def test_the_next_run_is_not_blamed_for_the_last_ones_machine(fault):
    first = dataclasses.replace(FOREVER, saves=5000 if fault == "slow save" else 60)
    world = live(NODE, first, *[Script("bad-host")] * (fault == "cannot be cleaned"))
    world.edit().wait(TICK)
    if fault == "preempted":
        world.cloud.preempt(world.machine)
    run = world.until_state("running").history
    assert (world.boots, run.failures, run.bad_hosts) == (2, 0, 0)


def test_stop_gives_the_machine_back_although_a_run_could_use_it():
    world = live()
    world.stages[0].edits += 1
    world.up()
    assert world.stop().certain and world.empty


def test_a_queued_request_keeps_its_place_after_an_edit():
    world = StageWorld(QUEUED)
    world.cloud.conditions.no_capacity_until = world.now + 3000
    world.up().wait(600)
    world.edit().until_state("succeeded")
    assert len(world.times_of("POST")) == 1


def test_stages_run_in_order_and_share_a_machine_of_the_same_kind():
    world = staged(Stage(INSTANCE), Stage(), Stage(), keep_alive=600, max_wait=400)
    world.until_state("succeeded")
    cpu, first, second = world.statuses
    assert world.states == ["succeeded"] * 3 and world.boots == 2
    assert world.started(second)[0] - world.finished[first.id] <= TICK + 20
    tpu = next(hosts for hosts in world.all_hosts if hosts.machine.is_node)
    assert tpu.on_at > world.all_hosts[0].off_at
    assert tpu.on_at - world.finished[cpu.id] <= 5 * TICK, "keepAlive held the CPU machine"
    assert second.history.waited == 0


def test_no_accelerator_is_held_during_a_cpu_stage():
    world = staged(Stage(), Stage(INSTANCE), Stage(), keep_alive=3600)
    world.until(lambda: world.states[1] == "running")
    assert [machine.is_node for machine in world.cloud.machines.values()] == [False]


def test_hosts_that_wake_the_supervisor_need_not_wait_for_its_tick():
    world = staged(Stage(), Stage())
    world.hosts_wake = True
    world.until_state("succeeded")
    assert world.started(world.status)[0] - world.finished[world.statuses[0].id] <= 20


def test_a_failed_stage_holds_up_the_later_ones_until_it_is_retried():
    world = staged(Stage(), Stage(), Stage(), scripts=[SHORT, Script("fail", 100)], max_wait=600)
    held = world.settle()
    world.wait(3600)
    assert world.states == ["succeeded", "failed", "waiting"] and world.empty
    assert held.history.held_up and "held up by the stage stage1 (failed)" in held.reason
    world.command("retry")
    world.until_state("succeeded")
    assert [status.attempts for status in world.statuses] == [1, 2, 1]


def test_after_an_edit_the_earlier_stages_do_not_run_again():
    world = staged(Stage(), Stage(), Stage())
    world.settle()
    world.edit(1).until_state("succeeded")
    assert [run_id for run_id, _ in world.starts[3:]] == [status.id for status in world.statuses[1:]]


def test_one_max_cost_covers_all_stages_and_each_has_its_own_max_duration():
    own = {"stage1": StageLimits(max_duration=300, max_wait=3000, max_restarts=0, stall_timeout=None)}
    world = staged(Stage(), Stage(), scripts=[Script(after=900), FOREVER])
    world.up(stages=own).settle()
    assert world.states == ["succeeded", "limit"] and "maxDuration" in world.status.reason
    world.up(stages={}, max_cost=20).wait(TICK)
    world.default_script = FOREVER
    assert "maxCost" in world.settle().reason
    assert 20 - 3 <= world.bill <= 20 + 5 * TICK * HOURLY / 3600


def test_the_runs_of_a_sweep_follow_each_other_on_their_machines():
    world = SweepWorld(runs=9, parallel=3, reuse_machines=True)
    assert world.up().settle() == ["succeeded"] * 9
    assert world.boots == 3
    assert abs(sum(run.seconds for run in world.board.values()) - world.billed) <= 3 * 2 * TICK


class StagesAbroad(CapacityWorld):
    @property
    def requests(self):
        first = dataclasses.replace(self.request, id="first", stage="first")
        job = dataclasses.replace(first.job, inputs=[*first.job.inputs, Input("in", "gs://results/runs/first/model")])
        return [first, dataclasses.replace(self.request, job=job, stage="second", after=["first"])]


def test_stages_keep_their_machine_in_another_region_and_their_results_come_home():
    world = StagesAbroad(reuse_machines=True).offer_only("east-a")
    world.up().until_working_in("east-a")
    world.until(lambda: len(world.starts) == 2)
    assert world.step_at_home("first") == world.work
    assert "east/inputs/results/runs/first/model/ckpt" in world.away
    assert world.settle().state == "succeeded"
    assert (world.boots, world.step_at_home()) == (1, world.work)


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in (30, 60))])
def test_the_promises_hold_in_random_histories(first):
    for seed in range(first, first + 30):
        try:
            StageHistory(seed).play()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error

"""Many runs under one supervisor, on the fake clock."""

import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.scripted_hosts import Script
from tests.support.sweep_world import SweepWorld, play
from tests.support.world import HOURLY, LIMITS, TICK, World
from tpustack.record import codec
from tpustack.record.plan import INSTANCE, NODE, Job, Machine, Plan, Request
from tpustack.supervisor import publish
from tpustack.supervisor.regions.egress import Egress
from tpustack.supervisor.rules import budget
from tpustack.supervisor.slots import actions, dispatch
from tpustack.supervisor.slots.candidates import Chooser

QUOTA = {"code": 8, "message": "Quota limit 'TPUV4PodPerProjectPerZoneForTPUAPI' has been exceeded."}


@pytest.mark.slow
def test_the_promises_hold_in_random_sweeps():
    for seed in range(40):
        try:
            play(seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error


def ignoring(**fields):
    def broken(ledger, requests, views, chooser, promised):
        looser = dataclasses.replace(ledger, limits=ledger.limits and dataclasses.replace(ledger.limits, **fields))
        return dispatch.dispatch(looser, requests, views, Chooser(looser, Egress(looser, requests), now=0), promised)

    return actions, "dispatch", broken


@pytest.mark.parametrize(
    ("complaint", "broken"),
    [
        ("than maxParallel", ignoring(max_parallel=None)),
        ("than the grant", ignoring(chips={})),
        (
            "than maxCost",
            (budget.Budget, "dollars_left", property(lambda own: (own.limits.max_cost or 1e9) - own.spent)),
        ),
    ],
)
def test_those_sweeps_notice_a_broken_rule(complaint, broken, monkeypatch):
    monkeypatch.setattr(*broken)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(200):
            play(seed)


def test_a_failed_or_preempted_run_leaves_the_others_alone_and_waiting_for_a_turn_is_not_maxwait():
    world = SweepWorld(6, 2, (NODE, INSTANCE), max_wait=400)
    world.scripts = [Script("fail", 100), Script(after=900)]
    world.up().until(lambda: world.states[:2] == ["failed", "running"])
    world.cloud.preempt(next(each for each in world.cloud.machines.values() if not each.is_node))
    assert world.settle() == ["failed", *["succeeded"] * 5]
    assert [len(world.board[f"run-{number}"].attempts) for number in range(6)] == [1, 2, 1, 1, 1, 1]
    assert world.most_machines == 2
    assert all(
        run.attempts[0].lease.slot.startswith((NODE, INSTANCE)[int(run.id[4:]) % 2]) for run in world.board.values()
    )


def test_one_command_stops_or_retries_many_runs():
    world = SweepWorld(4, 2).up()
    world.until(lambda: "running" in world.states)
    world.send("stop", 0, 2, 3)
    assert world.settle() == ["stopped", "succeeded", "stopped", "stopped"]
    world.send("retry", 0, 3)
    world.wait(2 * TICK)
    assert world.settle() == ["succeeded", "succeeded", "stopped", "succeeded"]


def test_a_lower_maxparallel_lets_live_runs_finish_and_then_holds():
    world = SweepWorld(6, 3).up()
    world.until(lambda: world.states.count("running") == 3)
    world.up(max_parallel=1).until(lambda: world.states.count("succeeded") == 3)
    world.most_machines = 0
    assert world.settle() == ["succeeded"] * 6
    assert (world.most_machines, world.boots) == (1, 6)


def test_quota_that_the_sweep_itself_holds_is_waited_for_and_none_at_all_is_a_failure():
    world = SweepWorld(1, 3).up()
    world.until(lambda: world.states == ["running"])
    world.cloud.conditions.create_error, world.runs = QUOTA, 3
    world.up().until(lambda: len(world.board) == 3 and world.states[0] == "succeeded")
    assert "Quota limit" in world.board["run-1"].reason
    assert world.states[1:] == ["waiting", "waiting"]
    world.cloud.conditions.create_error = None
    assert world.settle() == ["succeeded"] * 3

    world = SweepWorld(3, 3)
    world.cloud.conditions.create_error = QUOTA
    assert world.up().settle() == ["failed"] * 3


def test_with_the_supervisor_dead_the_backstops_share_the_budget():
    world = SweepWorld(4, 4, max_cost=100)
    world.default_script = Script(after=10**9)
    world.up().until(lambda: world.states == ["running"] * 4)
    world.alive = False
    world.wait(7200)
    assert world.empty
    assert 80 < world.billed * HOURLY / 3600 <= 100 + 4 * 60 * HOURLY / 3600


@pytest.mark.parametrize("alive", [True, False])
def test_no_machine_outlives_the_grant_and_an_extension_resumes_the_run(alive):
    world = World()
    world.scripts, expires = [Script(after=10**9)], world.now + 3600
    world.up(ends_at=expires - 15 * TICK).until_state("running")
    world.alive = alive
    world.wait(expires - world.now)
    assert world.empty
    world.alive = True
    assert "grant is about to expire" in world.until_state("limit").reason
    world.up(ends_at=expires + 86400).until_state("running")


def test_a_tick_touches_only_the_statuses_that_changed_and_repairs_the_rest_in_turn(monkeypatch):
    monkeypatch.setattr(publish, "MOST_STATUSES", 25)
    world = SweepWorld(60, 2)
    world.default_script = Script(after=10**9)
    world.up().until(lambda: world.states[:2] == ["running"] * 2)
    calls = []
    world.tick(calls.append)
    assert sum("GET" in call and call.endswith("status.json") for call in calls) <= 2 + publish.SPOT_CHECKS
    world.results.store.write(world.results.run("run-40").status.name, b"garbled")
    world.wait(7 * TICK)
    assert all(world.results.run(f"run-{number}").status.get() for number in range(60))


VALUES = st.sampled_from([0, 1, 1.0, True, "1", None, [1], {"a": 1}, {"a": 1.0}])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.dictionaries(st.sampled_from("xyz"), VALUES)), min_size=1))
def test_a_plan_gives_back_the_requests_that_it_was_made_of(runs):
    requests = [
        Request(f"run-{number}", Job("true", None, "tpu", 1, params=params), Machine(name, 1, 1.0, {}))
        for number, (name, params) in enumerate(runs)
    ]
    plan = codec.load(Plan, codec.dump(Plan.of("epoch", LIMITS, requests, False)))
    assert list(map(codec.dump, plan.requests().values())) == list(map(codec.dump, requests))
    assert len(plan.runs) <= 2

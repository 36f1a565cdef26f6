"""`up`, `destroy` and `stop` on a pool that has runs."""

import dataclasses

import pytest

from tests.support.pool_world import FREE, GRANT, PoolWorld
from tests.support.scripted_hosts import Script
from tests.support.simulated_api import refusing
from tests.support.world import CENTRAL, FOREVER, HOME_A, HOME_B, HOUR, TICK, ZONES, World, chain, seeds
from tpustack.deploy.checks.preflight import Preflight
from tpustack.deploy.rollout import roll_out
from tpustack.runs import stopping
from tpustack.spec import summary
from tpustack.spec.problems import BadInput
from tpustack.supervisor.rules.submissions import RECENT_RUNS


def busy(*owners, **settings):
    world = PoolWorld(**settings).up()
    world.default_script = FOREVER
    return world.until_all("running", *(world.submit(owner)[0] for owner in owners))


def test_up_leaves_the_runs_alone():
    world = busy("ada", "bo")
    world.up(run="another default", maxParallel=5, env={"A": "b"}, pace=TICK).wait(5 * TICK)
    assert world.states == ["running"] * 2 and world.boots == 2 and not world.pulumi.warnings


def test_the_preview_names_the_runs_that_lose_their_accelerator():
    world = PoolWorld(accelerator=["v6e-8", "v6e-4"], hourlyPrice=None).up()
    world.work = 1000
    kept, lost = (world.submit(accelerator=name)[0] for name in ("v6e-8", "v6e-4"))
    world.until(lambda: lost in world.steps)
    world.up(accelerator="v6e-8").settle()
    (warning,) = world.pulumi.warnings
    assert f"no longer has accelerator: v6e-4, so this ends run {lost} of ada" in warning and kept not in warning
    assert world.states == ["succeeded", "failed"] and "accelerator: [v6e-8, v6e-4]" in world.status.reason
    world.up(accelerator=["v6e-8", "v6e-4"]).retry(lost)
    world.until_all("succeeded", lost)
    assert world.starts[-1].step > 0


def test_a_preview_that_may_not_read_the_queue_says_so():
    world = busy("ada")
    world.line.interfere = refusing("GET control/submissions/", 403)
    world.up(killed_after=1)
    assert f"it is not known if this ends run {world.run_id}" in world.pulumi.warnings[0]


def test_a_stack_does_not_become_a_pool_or_stop_being_one_while_it_has_live_runs():
    plain = World(by_pulumi=True).up()
    plain.until_state("running")
    for world, is_pool, change in ((busy("ada"), False, "is no longer a pool"), (plain, True, "becomes a pool")):
        stack = dataclasses.replace(world.write(pool=is_pool).stack, lenient=False)
        with pytest.raises(BadInput, match=f"{change}, so this would end run {world.run_id}"):
            roll_out(stack, world.connection, print, Preflight(ledger=world.ledger, plan=world.plan))


def resumed_runs(world):
    found = Preflight(ledger=world.ledger, plan=world.control.plan.get_or_none())
    return roll_out(world.stack, world.connection, print, found).resumed_runs()


def test_up_resumes_what_destroy_has_cut_short():
    world = PoolWorld(maxParallel=1).up()
    world.work = 1000
    world.submit()
    world.until(lambda: world.steps)
    world.submit("bo")  # no tick has seen this one
    world.destroy()
    assert world.empty and world.states == ["stopped"] * 2
    assert "`pulumi up`" in world.status.advice and "retry" not in world.status.advice
    assert "2 run(s) of ada, bo had not finished" in resumed_runs(world)
    assert resumed_runs(world.up()) is None
    world.until_all("succeeded", *world.owners)
    assert [start.step > 0 for start in world.starts if start.run == world.requests[0].id] == [False, True]


def test_a_submitted_run_recovers_in_another_region():
    world = PoolWorld(zones=list(ZONES[1:]), spot=True, maxEgress=100).up()
    world.work = 1500
    (run,) = world.submit()
    world.until(lambda: world.steps)
    world.offer_only(CENTRAL).until_all("succeeded", run).wait(3 * TICK)
    assert world.starts[-1].step > 0 and world.step_at_home(run) == 1500 and not world.away


def test_a_failed_stage_is_retried_after_its_submission_has_left_the_queue():
    world = PoolWorld().up()
    world.scripts, world.default_script = [Script("fail", 20)], Script(after=20)
    first, second = world.submit(stages=chain({"run": "a"}, {"run": "b"}))
    world.until_all("failed", first)
    for _ in range(RECENT_RUNS):
        world.submit("bo")
    world.until(lambda: second not in world.ledger.runs)
    assert "an earlier stage did not succeed" in world.status_of(second).reason
    world.retry(first)
    world.until_all("succeeded", first, second)


def test_each_submission_gets_its_own_message():
    world = PoolWorld(notify={"webhook": "chat"}).up()
    world.scripts = [FOREVER]
    world.submit("ada")
    world.until_all("succeeded", *world.submit("bo")).wait(TICK)
    assert [each.title for _, each in world.sent] == [f"exp: run {world.run_id} by bo succeeded"]


def test_a_message_names_the_job_that_its_commands_are_for():
    world = PoolWorld(notify={"webhook": "chat"}).up()
    first, *_ = world.submit(stages=chain({"run": "prepare"}, {"run": "train $PARAMS", "sweep": seeds(2)}))
    world.settle()
    world.wait(TICK)
    stage, sweep = (str(each) for _, each in world.sent)
    assert f"pull DIR --run {first}`" in stage and f"pull DIR --run {world.submissions[first]}`" in sweep


def test_stop_reaches_a_submission_that_no_tick_has_seen():
    world = PoolWorld().up()
    (run,) = world.submit()
    assert world.stop().stopped == [run]
    world.wait(10 * TICK)
    assert world.state_of(run) == "stopped" and not world.creates


def test_a_bare_stop_does_not_end_other_peoples_runs_unasked():
    world = busy("ada", "bo")
    with world.as_member("ada"):
        with pytest.raises(stopping.OthersRuns, match=r"1 run\(s\) of bo"):
            stopping.stop(world.deployed, None, print)
        assert world.states == ["running"] * 2
        stopping.stop(world.deployed, None, print, everyone=False)
        assert world.states == ["stopped", "running"]
        stopping.stop(world.deployed, None, print, everyone=True)
    assert world.states == ["stopped"] * 2 and world.empty


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"pool": None, "budget": {"monthly": 5}}, "budget: is only for a pool"),
        ({"budget": {"monthly": 5, "monthlyPerOwner": 6}}, "is more than the whole pool's"),
        ({"budget": {"daily": 5}}, "budget.daily: is not a setting"),
        ({"budget": {"monthly": 0}}, "would not allow any run"),
        ({"sweep": {"seed": [1, 2]}}, "submit --from"),
        ({"disk": {"sizeGb": 100}}, "one writer at a time"),
        ({"accelerator": None}, "accelerator: is missing"),
        ({"trc": GRANT | {"paid": True}}, r"trc.paid: true needs.*budget: \{monthly"),
    ],
)
def test_a_pools_file_is_checked(settings, complaint):
    with pytest.raises(BadInput, match=complaint):
        PoolWorld().write(**settings)


def test_check_says_what_an_idle_pool_costs():
    lines = dict(summary.lines(PoolWorld(run=None, budget={"monthly": 500}).stack))
    assert "none while it has no job" in lines["pool"] and "a month" in lines["idle"]
    assert "at most $500.00 a month" in lines["cost"]


def test_a_plain_sweep_pays_after_its_grant_only_if_it_says_so():
    free = World(zones=[HOME_B], maxCost=20, **FREE)
    assert [run.zone for run in free.stack.machines] == [HOME_A]
    world = World(zones=[HOME_B], maxCost=20, trc=GRANT | {"paid": True}, sweep={"seed": [1, 2, 3]})
    world.default_script = Script(after=HOUR)
    world.up().settle()
    assert world.states == ["succeeded"] * 3 and 10 < world.bill <= 20

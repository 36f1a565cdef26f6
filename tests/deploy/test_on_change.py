"""`onChange`, with real stack files and the real supervisor on a simulated clock."""

import random
from dataclasses import replace

import pytest

from tests.support.scripted_hosts import NEVER, Script
from tests.support.world import HOUR, IN_TURN, World, chain, seeds
from tpustack.deploy import identities
from tpustack.deploy.on_change.choices import Impossible, kept
from tpustack.deploy.on_change.stake import Work
from tpustack.deploy.requests import prepare
from tpustack.spec.problems import BadInput

CHEAP = {"hourlyPrice": 1}
CHOICES = ("keep", "resume", "restart")


def working(seconds=HOUR, work=NEVER, **settings):
    """A world whose job has been running and saving for that long."""
    world = World(by_pulumi="sweep" not in settings, **(CHEAP | {"maxDuration": 9 * HOUR, "maxCost": 500} | settings))
    world.work = work
    world.up().until(lambda: world.starts)
    world.wait(seconds)
    return world


def preview(world, **changes):
    """What it says. A World's own `up` goes on after a refusal, as a review does. Raises BadInput."""
    said = []
    with IN_TURN():
        prepare(replace(world.write(**changes).stack, lenient=False), world.connection, said.append, "me")
    return "\n".join(said)


def refusal(world, **changes):
    with pytest.raises(BadInput, match="would give up paid work") as raised:
        preview(world, **changes)
    return str(raised.value)


def offered(text):
    return [choice for choice in CHOICES if f"tpustack:onChange: {choice}" in text]


def up(world, **changes):
    said = preview(world, **changes)
    world.up().wait(600)
    return said


def ids(world):
    return [request.id for request in world.requests]


def test_the_refusal_names_the_run_the_changes_and_the_choices():
    world = working(params={"lr": 0.1}, env={"PLACE": "one"})
    said = refusal(world, params={"lr": 0.2, "seed": 1}, env={"PLACE": "two"}, setup="true")
    assert f"run {world.run_id}: running, after 1h" in said
    changes = said.partition("This has changed:\n")[2].partition("Undo")[0].split("\n  ")
    assert [each.strip() for each in changes] == [
        "setup",
        "params.lr (0.1, now 0.2)",
        "params.seed (not set, now 1)",
        "env.PLACE",
    ]
    assert offered(said) == list(CHOICES)


@pytest.mark.parametrize(
    ("seconds", "settings", "is_refused"),
    [
        (600, {}, False),
        (1000, {}, True),
        (300, {"hourlyPrice": 200}, True),
        (300, {"sweep": seeds(4)}, False),
        (300, {"sweep": seeds(4), "hourlyPrice": 36}, True),
    ],
)
def test_only_more_than_15_minutes_or_10_dollars_are_at_stake(seconds, settings, is_refused):
    world = working(seconds, **settings).edit()
    assert ("paid work" in refusal(world)) if is_refused else ("Done again" in preview(world))


def test_the_time_of_keep_alive_does_not_end_the_quick_edit_loop():
    world = World(by_pulumi=True, keepAlive=2 * HOUR, **CHEAP)
    world.work, world.default_script = NEVER, Script("fail", after=300)
    world.up().until_state("failed")
    world.wait(HOUR)
    assert world.status.machine_seconds > HOUR
    assert "Done again" in preview(world.edit())


@pytest.mark.parametrize(
    ("ending", "is_refused"),
    [("stop", False), ("succeed", False), ("fail without files", False), ("fail", True), ("destroy", True)],
)
def test_a_run_that_has_ended_is_at_stake_if_it_could_go_on_and_nobody_stopped_it(ending, is_refused):
    world = World(by_pulumi=True, **CHEAP)
    world.work = {"succeed": 1800, "fail without files": 0}.get(ending, NEVER)
    world.default_script = Script("fail" if "fail" in ending else "succeed", after=1800)
    world.up().wait(HOUR)
    if ending in ("stop", "destroy"):
        getattr(world, ending)()
    world.edit()
    assert ("paid work" in refusal(world)) if is_refused else ("Done again" in preview(world))


@pytest.mark.parametrize(
    ("limit", "raised", "script"),
    [
        ({"maxDuration": 400}, {"maxDuration": HOUR}, Script()),
        ({"maxCost": 0.1}, {"maxCost": 5}, Script()),
        ({"stallTimeout": 200}, {"stallTimeout": HOUR}, Script("hang", after=250)),
    ],
)
def test_raising_a_limit_gives_up_no_run_however_short(limit, raised, script):
    world = World(by_pulumi=True, **CHEAP, **limit)
    world.work, world.default_script = NEVER, script
    world.up().settle()
    run_id, world.default_script = world.run_id, Script()
    assert world.status.machine_seconds < 900
    assert "Done again" in preview(world.edit())
    assert "keep" in offered(refusal(world, **raised))
    assert "These changes are not applied: env.VERSION." in up(world, onChange="keep")
    world.command("retry")
    world.until(lambda: len(world.starts) == 2)
    assert (world.starts[-1].run, world.starts[-1].step) == (run_id, world.starts[-1].last_saved)
    assert world.starts[-1].step > 0


def test_a_job_may_keep_its_checkpoints_elsewhere_so_a_run_at_its_limit_needs_no_files():
    world = World(by_pulumi=True, maxDuration=400, **CHEAP)
    world.default_script = Script(after=NEVER)
    assert world.up().settle().state == "limit"
    assert offered(refusal(world.edit(), maxDuration=HOUR)) == ["keep", "restart"]


def test_keep_is_not_possible_on_another_runtime_or_with_other_data():
    world = World(by_pulumi=True, **CHEAP)
    world.results.store.write("data/set/shard", b"one")
    world.work = NEVER
    world.up(data=f"gs://{world.stack.bucket}/data/set").settle()
    identities.keep(world.results.store, prepare(world.stack, world.connection, print).identities)
    world.results.store.write("data/set/shard", b"other")
    assert "no longer holds the data" in refusal(world, maxDuration=3 * HOUR, onChange="keep")
    changed = prepare(world.write(tfVersion="2.19.1").stack, None, print).requests
    with pytest.raises(Impossible, match="TensorFlow"):
        kept([Work(world.requests[0], world.status.history)], changed, [])


def test_keep_applies_the_rest_and_starts_nothing_until_the_stack_changes_again():
    world = working(work=2 * HOUR)
    (deployed,) = world.requests
    up(world.edit(), onChange="keep", maxCost=77, spot=True)
    assert (world.run_id, world.requests[0].job) == (deployed.id, deployed.job)
    assert (world.ledger.limits.max_cost, world.requests[0].machine.candidate.provisioning) == (77, "spot")
    assert "paid work" in refusal(world, onChange=None)
    assert "no packages for v6e-4" in refusal(world, onChange="keep", accelerator="v6e-4")
    assert world.settle().state == "succeeded"
    up(world, accelerator="v6e-8")
    assert world.run_id == deployed.id
    up(world.edit())
    assert world.run_id != deployed.id


def test_resume_starts_one_new_run_from_the_old_files_and_the_old_work_stays_at_stake():
    world = working()
    first = world.run_id
    assert f"goes on from the files of run {first}" in up(world.edit(), onChange="resume")
    second = world.run_id
    assert (world.starts[-1].run, world.starts[-1].has_data, world.requests[0].job.resume_from) == (second, True, first)
    assert second != first
    assert up(world, onChange=None) == ""
    world.destroy().up().wait(200)
    assert (world.run_id, world.requests[0].job.resume_from) == (second, first)
    assert "paid work" in refusal(world.edit())
    up(world, onChange="resume", env=None)  # back to the first job, which must not go on from its own older files
    assert world.run_id not in (first, second)
    assert world.requests[0].job.resume_from == second


def test_restart_and_resume_from_are_the_users_word():
    world = working()
    old = world.run_id
    assert f"goes on from the files of run {old}" in preview(world.edit(), resumeFrom=old)
    assert "`resumeFrom` names another run" in refusal(world, resumeFrom="exp-0123456789", onChange="resume")
    assert f"Done again from the beginning: run {old} (running)" in up(world, resumeFrom=None, onChange="restart")
    assert (world.status_of(old).state, world.starts[-1].step) == ("stopped", 0)


def test_a_run_that_has_saved_nothing_cannot_be_resumed():
    world = World(by_pulumi=True, **CHEAP)
    world.default_script = Script(after=NEVER)
    world.up().wait(HOUR)
    said = refusal(world.edit(), onChange="resume")
    assert (offered(said), "has not saved any file" in said) == (["keep", "restart"], True)


def test_another_results_bucket_would_start_the_same_job_from_nothing():
    said = refusal(working(), bucket={"name": "other-results"}, onChange="keep")
    assert (offered(said), "the results bucket was" in said) == (["restart"], True)


def test_a_sweep_may_gain_values_and_lose_those_that_are_done():
    world = working(work=2400, sweep=seeds(3), maxParallel=2)
    assert world.states == ["succeeded", "succeeded", "running"]
    assert preview(world, sweep={"seed": [1, 2, 3]}) == ""
    assert offered(refusal(world, sweep=seeds(2))) == ["restart"]
    assert refusal(world.edit(), sweep=seeds(3)).count(": succeeded") == 2
    old = ids(world)
    up(world, onChange="resume", sweep={"seed": [2, 1, 0, 3]})
    assert [each.job.resume_from for each in world.plan.requests().values()] == [*old[::-1], None]
    assert len(world.plan.runs) == 1
    world.settle()
    assert "Done again" in preview(world.edit(), onChange=None)


def test_keep_applies_an_edit_only_to_the_stages_after_the_paid_work():
    world = World(stages=chain({}, {}, {}), **CHEAP)
    world.scripts = [Script(after=60), Script(after=2 * 1800)]
    world.up().wait(2400)
    assert world.states == ["succeeded", "running", "waiting"]
    old = ids(world)
    assert preview(world.edit(2)) == ""
    said = refusal(world.edit(0))
    assert f"stage stage1, run {old[1]}: running" in said
    assert "env.VERSION, in stage0, stage2\n  data, in stage1, stage2" in said
    up(world.edit(), onChange="keep")
    assert [run_id in old for run_id in ids(world)] == [True, True, False]
    assert world.settle().state == "succeeded"
    assert len(world.starts) == 3
    assert f"stage stage1, run {old[1]}: succeeded" in refusal(world, onChange=None)
    said = preview(world, onChange="restart").splitlines()
    assert [line.split(",")[0].rpartition(" ")[2] for line in said] == ["stage0", "stage1", "stage2"]
    assert "the stage stage1 is gone" in refusal(world, onChange="keep", stages={"stage0": {}})


@pytest.mark.parametrize("seed", range(5))
def test_whatever_was_chosen_a_second_up_changes_no_run(seed):
    chance = random.Random(seed)
    world = working(1200, work=3000, **chance.choice([{}, {"sweep": seeds(2)}, {"stages": chain({}, {})}]))
    for _ in range(4):
        world.edit().write(onChange=chance.choice(CHOICES))
        up(world)
        planned = world.plan.requests()
        world.wait(chance.choice([0, 1200, 3600]))
        up(world)
        assert world.plan.requests() == planned


@pytest.mark.parametrize("choice", ["keep", "resume"])
def test_a_choice_that_has_no_effect_is_pointed_out(choice):
    words = f"`onChange: {choice}` does not apply"
    assert words in preview(working(seconds=120).edit(), onChange=choice)
    assert words not in preview(working().edit(), onChange=choice)


def test_a_choice_that_applies_to_one_run_of_a_sweep_is_not_said_to_have_no_effect():
    world = working(sweep=seeds(2), maxParallel=2)
    world.command("stop", 1)
    world.wait(300)
    said = preview(world.edit(), onChange="resume")
    assert "goes on from the files" in said and "does not apply" not in said

"""Searches on the simulated clock."""

import dataclasses
import math
from unittest import mock

import pytest

from tests.support.commands import Commands
from tests.support.curves import Curves
from tests.support.scripted_hosts import Script
from tests.support.world import CENTRAL, HOME_A, TICK, World, chain
from tpustack.cloud.api import ApiError
from tpustack.record import codec, ranking
from tpustack.record.buckets import Results
from tpustack.record.ledger import Run
from tpustack.record.reports import FINISHING, Exit
from tpustack.record.search import Readings, Search
from tpustack.runs import table
from tpustack.runs.standing import have_failed
from tpustack.runs.views import RunReader
from tpustack.supervisor.rules import pruning, search

STEPS = 1000
SEARCH = {"metric": "loss", "goal": "minimize", "stopEarly": {"firstStep": 100}}
RULE = Search("group", "loss", "minimize", 100)


def searching(losses, stages=(), parallel=3, search=SEARCH, **settings):
    """Each run's loss falls to its value in `losses`. `stages` follow the search."""
    own = {"sweep": {"x": list(range(len(losses)))}, "search": search, "maxParallel": parallel}
    world = World(**({"stages": chain(own, *stages)} if stages else own), **settings)
    world.work, world.hosts_wake = STEPS, True
    world.curves = Curves(lambda params, step: losses[params.get("x", 0)] + 10 / step, range(20, STEPS + 1, 20))
    return world


def hosts_of(world, number):
    return next(each for each in world.powered.values() if each.run_id == world.requests[number].id)


def views_of(world):
    reader = RunReader(world.results, world.stack.names.base, world.plan.index)
    return reader.views([request.id for request in world.requests])


def test_the_poorer_runs_are_pruned_and_the_best_is_shown_and_told():
    world = searching([5, 2, 4, 6, 1, 7], notify={"webhook": "chat"})
    world.up().settle()
    assert world.states == ["pruned", "succeeded", "pruned", "pruned", "succeeded", "pruned"]
    assert world.statuses[0].reason == "at step 100 its loss was 5.1, in place 3 of 3"
    assert world.boots == 3
    assert all(world.step_at_home(request.id) >= 100 for request in world.requests)

    views = views_of(world)
    best, saved = table.findings(views)
    assert best == f"The best run is {world.requests[4].id}, with loss 1.01: x=4."
    whole = (world.statuses[1].cost + world.statuses[4].cost) / 2
    assert f"4 run(s) early has saved about ${6 * whole - sum(each.cost for each in world.statuses):,.2f}" in saved
    assert [view.values["x"] for view in table.ordered(views)][:2] == [4, 1]
    assert not have_failed(views)
    assert not table.troubles(views)
    ((_, message),) = world.sent
    assert "6 runs ended: 4 pruned, 2 succeeded" in message.title
    assert best in message.body


def test_poor_runs_are_pruned_after_a_destroy_that_has_only_deleted_the_plan():
    world = searching([5, 2, 4]).up()
    world.until(lambda: world.states == ["running"] * 3)
    world.destroy(killed_after=1)
    world.settle()
    assert world.states == ["pruned", "succeeded", "pruned"]


@pytest.mark.parametrize("changed", [None, SEARCH | {"goal": "maximize"}])
def test_an_earlier_rule_prunes_nothing_while_the_new_plan_cannot_be_taken_in(changed):
    world = searching([5, 2, 4, 3])
    world.up(sweep={"x": [0]}).settle()
    world.edit()
    world.up(sweep={"x": [0, 1, 2]})
    world.until(lambda: world.states == ["running"] * 3)
    world.up(search=changed, sweep={"x": [0, 1, 2, 3]})
    with mock.patch.object(Results, "histories", side_effect=ApiError(503, "down")):
        world.wait(4 * TICK)
        assert "down" in world.ledger.trouble and "pruned" not in world.states


def test_the_goal_decides_and_not_the_name():
    world = searching([1, 3, 2], search=SEARCH | {"goal": "maximize"})
    world.up().settle()
    assert world.states == ["pruned", "succeeded", "pruned"]
    assert [view.values["x"] for view in table.ordered(views_of(world), "loss")] == [1, 2, 0]


def test_a_late_and_preempted_run_is_compared_by_its_steps():
    world = searching([2, 1, 3], spot=True)
    world.curves.value = lambda params, step: [2, 1, 3][params["x"]] + 1000 / step
    world.scripts = [Script(), Script(boot=600), Script()]
    world.up().until(lambda: world.steps.get(world.requests[1].id))
    world.cloud.preempt(hosts_of(world, 1).machine)
    world.settle()
    assert (world.states[1], world.statuses[1].attempts) == ("succeeded", 2)
    assert ranking.best(status.history for status in world.statuses).id == world.requests[1].id


def test_a_pruned_run_is_continued_from_its_checkpoint_and_then_spared():
    world = searching([1, 2, 3])
    world.up().settle()
    saved = world.step_at_home()
    world.up().wait(3 * TICK)
    assert (world.states, world.empty) == (["succeeded", "pruned", "pruned"], True)
    world.command("retry", 2)
    world.until_state("succeeded")
    assert (world.starts[-1].run, world.starts[-1].step) == (world.run_id, saved)
    assert saved > 0


def test_pruned_runs_are_judged_again_when_the_goal_is_corrected():
    world = searching([1, 2, 3, 4], parallel=4)
    world.up().settle()
    world.up(search=SEARCH | {"goal": "maximize"}).wait(2 * TICK)
    world.settle()
    assert world.states == ["succeeded", "pruned", "succeeded", "succeeded"]
    assert world.statuses[1].history.endings == 2


def test_a_metric_that_comes_after_many_steps_of_another_curve_is_waited_for():
    """Code often logs its training loss by the batch, and its score by the epoch."""
    world = searching([2, 1], search=SEARCH | {"stopEarly": {"firstStep": 1}})
    report = world.curves.report

    def by_the_batch(request, step):
        early = {"metrics": {"step": step, "train": 1}, "readings": Readings("loss", names=["train"])}
        return early if step < 400 else report(request, step)

    world.curves.report = by_the_batch
    world.up().settle()
    assert world.states == ["pruned", "succeeded"]


def test_a_sweep_that_one_run_without_the_metric_has_ended_can_be_retried(tmp_path, monkeypatch, capfd):
    world = searching([3, 2, 1], parallel=1, search={"metric": "loss", "goal": "minimize"})
    report = world.curves.report
    world.curves.report = lambda request, step: report(request, step if request.job.params["x"] else 0)
    world.up().settle()
    assert world.states == ["succeeded", "failed", "failed"]
    commands = Commands(tmp_path, monkeypatch, capfd)
    commands.on(world)
    commands("retry")
    world.settle()
    assert world.states == ["succeeded"] * 3


def test_with_stop_early_a_run_that_uses_all_its_time_without_the_metric_ends_the_sweep():
    world = searching([2, 3, 1], parallel=1, search=SEARCH | {"metric": "los"}, maxDuration="10m")
    world.up().settle()
    assert world.states == ["limit", "failed", "failed"]


@pytest.mark.parametrize("stop_early", [{"firstStep": 40}, None])
def test_a_metric_that_never_appears_ends_the_sweep_until_it_is_corrected(stop_early):
    wrong = {"metric": "los", "goal": "minimize"} | ({"stopEarly": stop_early} if stop_early else {})
    world = searching([2, 3, 1], parallel=1, search=wrong)
    world.up().settle()
    assert [(status.state, status.attempts) for status in world.statuses[1:]] == [("failed", 0)] * 2
    assert "the metrics that appeared are loss" in world.status.reason
    assert "search.metric" in table.advice(views_of(world))
    world.up(search=wrong | {"metric": "loss"}).wait(2 * TICK)
    world.settle()
    assert "failed" not in world.states
    assert ranking.best(status.history for status in world.statuses).id == world.run_id


def test_a_search_whose_runs_all_succeed_without_the_metric_has_failed():
    world = searching([1, 2], search={"metric": "los", "goal": "minimize"})
    world.up().settle()
    assert have_failed(views_of(world))
    assert table.findings(views_of(world)) == ["No run has reported los, and the metrics that appeared are loss."]


def test_a_later_stage_keeps_reading_the_best_run_also_in_another_region():
    world = searching([3, 2, 4], stages=[{}], zones=[CENTRAL], maxEgress=10, spot=True)
    world.offer_only(HOME_A).up().until(lambda: any(start.run == world.requests[2].id for start in world.starts))
    hosts_of(world, 2).script = Script("fail", after=0)
    world.until_state("running")
    assert world.states[:3] == ["pruned", "succeeded", "failed"]
    assert world.boots == 3
    world.curves.value = lambda params, step: 0.5
    world.command("retry", 0)
    world.offer_only(CENTRAL).until(lambda: world.starts[-1].run == world.run_id and world.status.attempts > 1)
    world.until_state("succeeded")
    starts = [start for start in world.starts if start.run == world.run_id]
    assert [(start.inputs, start.has_data) for start in starts] == [([f"runs/{world.requests[1].id}/model"], True)] * 2
    assert [each.lease.zone for each in world.status.history.attempts] == [HOME_A, CENTRAL]


def test_all_later_stages_read_the_same_best_run():
    world = searching([3, 2], stages=[{}, {"data": {"tuned": "stage://stage0", "trained": "stage://stage1"}}])
    world.up().until(lambda: any(start.run == world.requests[2].id for start in world.starts))
    world.curves.value = lambda params, step: 0.5
    world.command("retry", 0)
    world.settle()
    assert world.states == ["succeeded"] * 4
    assert [status.history.best_runs for status in world.statuses[2:]] == [{"stage0": world.requests[1].id}] * 2


def test_a_later_stage_is_held_up_if_every_run_diverges():
    world = searching([math.nan] * 2, stages=[{}])
    world.up().settle()
    assert world.states == ["pruned", "pruned", "waiting"]
    assert world.statuses[0].reason == "its loss was NaN at step 100"
    assert world.status.reason == "no run of the stage stage0 has succeeded with a finite loss"
    assert have_failed(views_of(world))


def test_a_run_that_uploads_its_results_is_not_pruned():
    world = searching([1, 2], parallel=2)
    report = world.curves.report
    world.up().until(lambda: len(world.starts) == 2)
    hosts = hosts_of(world, 1)
    hosts.ended_at = world.now
    world.wait(2 * TICK)
    beat = hosts.workers[0].heartbeat
    beat.put(dataclasses.replace(beat.get(), at=world.now, phase=FINISHING, **report(world.requests[1], 100)))
    world.wait(2 * TICK)
    assert (world.status.state, world.status.history.readings.rungs) == ("running", {"100": 2.1})


def test_a_run_is_pruned_on_a_pod_whose_other_hosts_have_no_job():
    """Only worker 0 runs a job of TensorFlow. The last heartbeat of the others says that they are uploading."""
    world = searching([1, 2], parallel=2, accelerator="v6e-16")
    world.up().until(lambda: len(world.starts) == 2)
    hosts = hosts_of(world, 1)
    for worker in hosts.workers[1:]:
        worker.heartbeat.put(dataclasses.replace(worker.heartbeat.get(), phase=FINISHING))
        worker.exit.put(Exit(world.now, "succeeded", idle=True))
    hosts._beat = lambda indexes, *details, beat=hosts._beat: beat([0], *details)
    world.settle()
    assert world.states == ["succeeded", "pruned"]


@pytest.mark.parametrize("before", [None, SEARCH | {"metric": "los"}, SEARCH | {"stopEarly": {"firstStep": 5000}}])
def test_a_new_rule_holds_for_the_jobs_that_are_running(before):
    world = searching([1, 2, 3], search=before)
    world.up().until(lambda: len(world.starts) == 3)
    world.up(search=SEARCH).settle()
    assert (world.states, len(world.starts)) == (["succeeded", "pruned", "pruned"], 3)


def run_with(name, *values, state="running", **metrics):
    rungs = dict(zip(("100", "300", "900"), values, strict=False))
    return Run(name, state, search=RULE, readings=Readings("loss", rungs, values[-1]), metrics=metrics)


@pytest.mark.parametrize(
    ("runs", "pruned"),
    [
        ([run_with("alone", 9)], ""),
        ([run_with("a", 1), run_with("b", 1), run_with("c", 1)], ""),
        ([run_with(name, place) for place, name in enumerate("abcde")], "cde"),
        ([run_with(name, place) for place, name in enumerate("abcdef")], "def"),
        ([run_with("a", "-Infinity"), run_with("b", 5)], "a"),
        ([run_with("a", 9, 1), run_with("b", 1, 2)], "b"),
        ([run_with("a", 9, 8), run_with("b", 1)], "a"),
        ([run_with("a", 2, 1, state="pruned"), run_with("b", 1, 2)], ""),
        ([run_with("a", 1, state="failed"), run_with("b", 2)], ""),
        ([run_with("a", 1, state="succeeded", step=200), run_with("b", 2, step=190)], ""),
        ([run_with("a", 1, state="succeeded", step=200), run_with("b", 2, step=170)], "b"),
        ([run_with("a", 1), run_with("b", 2, step=100, total_steps=100)], ""),
    ],
)
def test_which_runs_the_rule_ends(runs, pruned):
    live = [run for run in runs if run.state == "running"]
    assert "".join(run.id for run, _ in pruning.verdicts(RULE, runs, live)) == pruned


def test_the_result_counts_before_the_last_value_and_nan_never_wins():
    runs = [run_with(name, 1, state="succeeded") for name in "abc"]
    runs[0].result, runs[1].result, runs[2].result = '{"loss": NaN}', '{"loss": 7}', '{"loss": "low"}'
    assert ranking.best(runs).id == "c"
    assert ranking.best(runs[:2]).id == "b"
    assert ranking.best(runs[:1]) is None


def test_a_job_cannot_put_odd_readings_into_the_ledger():
    run = Run("r", search=RULE)
    odd = {"100": [1], "x": 1, "300": math.inf, "900": 0.5} | {str(step): 1 for step in range(1000, 2000)}
    search.hear(run, Readings("loss", odd, {"a": 1}, ["n" * 999] * 99))
    assert (run.readings.rungs["900"], run.readings.last) == (0.5, None)
    assert not {"100", "x", "300"} & run.readings.rungs.keys()
    assert len(codec.dump(run.readings)) < 3000

"""What a pool's members see: the queue, the month's spending, and their own runs when they name none."""

import pytest

import tpustack
from tests.support.pool_world import PoolWorld, stack_file
from tests.support.scripted_hosts import Script
from tests.support.simulated_api import refusing
from tests.support.world import FOREVER, HOUR, chain, seeds
from tpustack.workspace.pulumi_cli import Pulumi


def test_status_and_ls_show_the_queue_with_its_reasons_and_each_owners_spending(cli):
    world = PoolWorld(maxParallel=1, budget={"monthly": 100, "monthlyPerOwner": 10})
    cli.on(world)
    assert "is not deployed yet" in cli.json("status", status=2)["error"]
    world.default_script = FOREVER
    world.up()
    assert "No run is live or waiting" in cli("status")
    (paused,) = world.submit("ada", "train a")
    world.until_all("limit", paused)
    (running,) = world.submit("bob", "train b")
    world.until_all("running", running)
    (last,), (first,) = world.submit("bob", "train c"), world.submit("eve", "train \x1b[2Jd", priority=5)
    world.wait(120)
    (unseen,) = world.submit("eve", "train e")

    shown = cli.json("status")
    assert [run["id"] for run in shown["runs"]] == [paused, running, last, first, unseen]
    assert all(run["created_at"] and run["owner"] and run["command"] for run in shown["runs"])
    places = [(each["id"], each["place"]) for each in shown["queue"]]
    assert places == [(first, 1), (last, 2), (paused, None), (unseen, None)]
    for each, word in zip(shown["queue"], ("maxParallel", "maxParallel", "monthlyPerOwner", "next tick"), strict=True):
        assert word in each["reason"]
    spending = shown["spending"]
    assert {owner: each["cost"] for owner, each in spending["owners"].items() if each["cost"]} == {
        "ada": world.status_of(paused).cost,
        "bob": world.status_of(running).cost,
    }
    assert cli.json("ls")["stacks"][0]["spending"] == spending

    text = cli("status")
    assert f"1 {first} eve train d 5" in " ".join(text.split())
    for printed in (text, cli("ls")):
        assert f"at most ${spending['cost']:.2f} of $100.00 in {spending['month']}" in printed
        assert f"ada ${world.status_of(paused).cost:.2f} of $10.00" in " ".join(printed.split())


def test_a_script_submits_waits_and_repeats_and_a_bare_command_means_ones_own_runs(cli, monkeypatch, capfd):
    world = PoolWorld(maxParallel=3, maxCost=900).up()
    world.scripts = [FOREVER]
    world.until_all("running", *world.submit("bob"))
    stack = cli.on(world)
    (cli.root / "Pulumi.other.yaml").write_text("config: {accelerator: v6e-8, run: echo $PARAMS, sweep: {n: [1, 2]}}")
    (first,) = stack.submit(["train", "a b"], settings={"params.rate": 0.1, "maxDuration": "1h", "workdir": None})
    assert (first.state, first.owner, first.command, first.params) == (
        "waiting",
        "tester",
        "train 'a b'",
        {"rate": 0.1},
    )
    assert first.created_at == stack.runs(first)[0].created_at
    world.now += 1
    swept = stack.submit(source="other", settings={"workdir": None}, priority=2)
    assert [(run.values, run.priority) for run in swept] == [({"n": 1}, 2), ({"n": 2}, 2)]
    world.known |= {run.id: world.results.run(run.id).request.get() for run in (first, *swept)}
    assert [(run.id, run.state) for run in stack.wait(timeout=HOUR)] == [
        (run.id, "succeeded") for run in (first, *swept)
    ]
    world.now += 1
    (again,) = stack.submit(again=first, settings={"params.rate": 0.2, "maxDuration": "30m"})
    assert stack.diff(first, again).settings == {"params.rate": [0.1, 0.2], "maxDuration": [3600, 1800]}
    assert capfd.readouterr() == ("", "")

    monkeypatch.setenv("PATH", "/nowhere")  # no Pulumi selects the stack
    assert "Your part of the pool exp has no running machine" in (cli("ssh", status=2) + cli.err)
    world.known[again.id] = world.results.run(again.id).request.get()
    stack.wait(again)
    folder = world.results.run(again.id)
    folder.store.write(folder.worker(1, 0).log(0), b"the last\n")
    assert cli("logs") == "the last\n"
    with pytest.raises(tpustack.Error, match="tpustack:accelerator"):
        stack.submit("train", {"accelerator": "v6e-4", "workdir": None})


def test_a_queued_job_is_reported_even_if_nothing_can_be_read_afterwards(cli):
    world = PoolWorld(maxCost=900).up()
    stack = cli.on(world)

    def break_reads(call):
        if "PUT control/submissions" in call:
            world.line.interfere = refusing("storage GET", 503)

    world.line.afterwards = break_reads
    (run,) = stack.submit("train", {"workdir": None})
    assert list(world.control.submitted()) == [run.id]


def test_a_run_that_has_left_the_ledger_keeps_its_advice_and_a_sweep_takes_one_read(cli):
    world = PoolWorld(maxParallel=6, maxCost=900, maxRestarts=0).up()
    world.scripts = [Script("fail")]
    (failed,) = world.submit("ada")
    world.until_all("failed", failed)
    swept = world.submit("bob", sweep=seeds(12))
    world.until_all("succeeded", *swept).wait(300)
    assert failed not in world.ledger.runs
    cli.on(world)
    assert f"`tpustack retry --run {failed}`" in cli("status", "--run", failed, status=1)
    assert [run["id"] for run in cli.json("status", "--all")["runs"]] == [failed, *swept]
    assert "12 runs: 12 succeeded; 1 earlier" in cli("ls")
    world.line.interfere = (calls := []).append
    assert [run["params"]["seed"] for run in cli.json("status")["runs"]] == list(range(12))
    assert not [call for call in calls if "results/runs/" in call]


def test_a_bare_command_means_ones_last_job_after_destroy_too(cli):
    world = PoolWorld(maxCost=900)
    cli.on(world)
    for command in ("wait", "logs", "status"):
        assert "bucket" not in cli(command, status=2) + cli.err
    world.up()
    mine, theirs = (world.submit(owner)[0] for owner in ("tester", "bob"))
    world.until_all("succeeded", mine, theirs).settle()
    (unseen,) = world.submit("eve")
    world.destroy()
    folder = world.results.run(mine)
    folder.store.write(folder.worker(1, 0).log(0), b"mine\n")
    world.line.interfere = (calls := []).append
    assert cli("logs") == "mine\n"
    assert sum(call.endswith(world.results.board(world.stack.names.base).name) for call in calls) == 1
    assert [run["id"] for run in cli.json("wait")["runs"]] == [mine]
    assert [run["id"] for run in cli.json("status")["runs"]] == [mine, theirs, unseen]
    assert "No run was live" in cli("stop")


@pytest.mark.parametrize("killed_after", [None, 1, 2])
def test_status_does_not_invite_a_submission_to_a_destroyed_pool(cli, killed_after):
    world = PoolWorld(maxCost=900).up()
    cli.on(world)
    world.until_all("succeeded", *world.submit()).settle()
    assert "not deployed" not in cli("status")
    world.destroy(killed_after)
    shown = cli("status")
    assert "The pool is not deployed" in shown and "tpustack submit" not in shown


def test_status_shows_the_live_runs_of_a_pool_whose_ledger_is_damaged(cli):
    world = PoolWorld(maxCost=900)
    world.default_script = FOREVER
    cli.on(world.up())
    (running,) = world.submit()
    world.until_all("running", running)
    world.control.store.write(world.control.ledger.name, b"{damaged")
    shown = cli("status")
    assert "Started: 1" in shown and running in shown and "not deployed" not in shown


def test_status_shows_a_machine_that_waits_for_the_next_job(cli):
    world = PoolWorld(maxCost=900, keepAlive=600).up()
    cli.on(world)
    assert "each waits 10m for the next job" in cli("check")
    (run,) = world.submit()
    world.until_all("succeeded", run).wait(60)
    assert f"{run} ada held by keepAlive" in " ".join(cli("status").split())
    world.until(lambda: world.empty)
    world.wait(60)
    assert "Machines that" not in cli("status")


def test_a_bare_wait_or_retry_leaves_out_the_jobs_that_had_ended_before_ones_last(cli):
    world = PoolWorld(maxParallel=3, maxCost=900, maxRestarts=0).up()
    cli.on(world)
    world.scripts = [Script("fail", after=60)]
    (old,) = world.submit("tester")
    world.until_all("failed", old).settle()
    (good,) = world.submit("tester")
    assert [run["id"] for run in cli.json("wait")["runs"]] == [good]
    assert f"{good} has succeeded" in cli.json("retry", status=2)["error"]

    world.wait(60)
    world.default_script = FOREVER
    both = [world.submit("tester")[0] for _ in range(2)]
    world.until_all("running", *both)
    cli("stop", "--mine")
    assert [run["id"] for run in cli.json("wait", status=1)["runs"]] == both
    shown = cli("retry", "-s", "exp")
    assert "2 runs are starting again" in shown and "`tpustack wait -s exp`" in shown
    assert world.state_of(old) == "failed"


def test_a_bare_wait_leaves_out_an_earlier_job_whose_first_stage_had_failed(cli):
    world = PoolWorld(maxParallel=3, maxCost=900, maxRestarts=0).up()
    cli.on(world)
    world.scripts = [Script("fail", after=60)]
    stages = chain({"run": "a", "maxDuration": "1h"}, {"run": "b", "maxDuration": "1h"})
    first, _ = world.submit("tester", source=stack_file(stages=stages))
    world.until_all("failed", first).wait(HOUR)
    (good,) = world.submit("tester")
    assert [run["id"] for run in cli.json("wait")["runs"]] == [good]


def test_only_stop_mine_takes_the_pool_when_another_stack_is_selected(cli, monkeypatch):
    world = PoolWorld(maxCost=900).up()
    world.default_script = FOREVER
    cli.on(world)
    (cli.root / "Pulumi.other.yaml").write_text("config: {target: local, accelerator: cpu, run: train}")
    (cli.root / ".tpustack/state").mkdir(parents=True)
    monkeypatch.setattr(Pulumi, "selected", lambda pulumi: "other")
    (mine,) = world.submit("tester")
    world.until_all("running", mine)
    assert "The stack other has no machine left" in cli("stop", "--everyone")
    assert world.state_of(mine) == "running"
    assert "Your part of the pool exp has no machine left" in cli("stop", "--mine")
    assert world.state_of(mine) == "stopped" and world.empty

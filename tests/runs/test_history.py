"""`status --all` and its filters, `logs --tail`, and the JSON of every command."""

import datetime
from importlib import metadata

import pytest

from tests.support.scripted_hosts import Script
from tests.support.simulated_api import Outage
from tests.support.world import HOUR, World, running, seeds


@pytest.fixture
def world(cli, monkeypatch):
    """A day each for a sweep by ada, a failure by bob, a run that a change ended, and the current one."""
    world = World(onChange="restart", sweep={"rate": [0.3, 0.1, 0.2]})
    world.ids = []
    for owner, script, settings in (
        ("ada@example.org", Script(), {}),
        ("bob", Script("fail"), {"sweep": None, "params": {"rate": 5}, "maxRestarts": 0}),
        ("bob", Script(after=HOUR), {"run": "train --slowly"}),
        ("ada@example.org", Script(), {"run": "train --last", "params": {"rate": 6}}),
    ):
        monkeypatch.setenv("USER", owner)
        world.default_script = script
        world.up(**settings).until_state("running") if script.after == HOUR else world.up(**settings).settle()
        world.ids += [each.id for each in world.requests]
    world.wait(300)
    assert world.ledger.past.runs == 5
    cli.on(world)
    return world


def test_all_runs_come_in_time_order_with_their_record(cli, world):
    runs = cli.json("status", "--all")["runs"]
    assert [run["id"] for run in runs[3:]] == world.ids[3:]
    assert [run["values"] for run in runs[:3]] == [{"rate": 0.1}, {"rate": 0.2}, {"rate": 0.3}]
    assert [run["state"] for run in runs[2:]] == ["succeeded", "failed", "stopped", "succeeded"]
    assert [(run["owner"], run["command"], run["params"]) for run in runs[3:5]] == [
        ("bob", "train $PARAMS", {"rate": 5}),
        ("bob", "train --slowly", {"rate": 5}),
    ]
    created, ended = (datetime.datetime.fromisoformat(runs[3][name]).timestamp() for name in ("created_at", "ended_at"))
    assert created < world.status_of(world.ids[3]).history.attempts[0].ended_at == ended

    head, *lines = cli("status", "--all").splitlines()
    assert head.split() == ["run", "created", "owner", "state", "command", "values", "time", "cost"]
    assert f"{datetime.datetime.fromtimestamp(created):%Y-%m-%d %H:%M}  bob" in lines[3]
    assert "rate=0.1" in lines[0]
    assert "rate=6" in lines[5]
    assert cli("status", "--all", "--reverse").splitlines()[1].startswith(world.ids[-1])


def test_filters_narrow_the_list(cli, world):
    def found(*flags):
        return [world.ids.index(run["id"]) for run in cli.json("status", *flags)["runs"]]

    assert found("--owner", "bob") == [3, 4]
    assert sorted(found("--all", "--owner", "Ada")) == [0, 1, 2, 5]
    assert found("--state", "failed", "--state", "stopped") == found("--state", "failed,stopped") == [3, 4]
    moment = cli.json("status", "--run", world.ids[4], status=1)["runs"][0]["created_at"]
    assert found("--since", moment) == [4, 5]
    assert found("--since", moment, "--owner", "bob", "--state", "failed") == []
    assert len(found("--since", "36500d")) == 6
    assert cli("status", "--owner", "nobody") == "No run was found.\n"
    assert "Did you mean failed?" in cli.json("status", "--state", "faild", status=2)["error"]
    assert "Write it like 12h" in cli.json("status", "--since", "yesterday", status=2)["error"]


def test_an_earlier_run_gives_no_advice_that_would_act_on_the_current_one(cli, world):
    for run_id, status in ((world.ids[0], 0), (world.ids[3], 1), (world.ids[4], 1)):
        shown = cli("status", "--run", run_id, status=status)
        assert f"`tpustack pull DIR --run {run_id} --code`" in shown
        assert "command    train" in shown
        assert not any(stale in shown for stale in ("retry", "pulumi up", "pull DIR`"))
    assert "retry" not in cli("status", "--all") + cli("status", "--all", "--sort", "cost")
    assert "`tpustack pull DIR`" in cli("status")


def test_stop_and_retry_print_the_runs_that_they_changed(cli):
    world = running(sweep=seeds(2), maxParallel=2)
    cli.on(world)
    (stopped,) = cli.json("stop", "--run", "seed=1")["runs"]
    assert (stopped["id"], stopped["state"], stopped["params"]) == (world.run_id, "stopped", {"seed": 1})
    assert stopped["ended_at"] > stopped["created_at"]
    (again,) = cli.json("retry")["runs"]
    assert (again["id"], again["ended_at"], again["created_at"]) == (world.run_id, None, stopped["created_at"])
    assert cli.json("retry") == {"runs": []}
    assert cli("retry").startswith("There is nothing to retry (2 runs: ")
    assert cli("stop") == "Ended 2 runs: 2 stopped. The stack exp has no machine left.\n"
    assert cli.json("stop") == {"runs": []}


def test_a_machine_that_stays_is_an_error_with_status_1(cli):
    world = running()
    cli.on(world)
    world.outages.append(Outage("tpu DELETE", world.now + HOUR))
    assert "gcloud" in cli.json("stop", status=1)["error"]


def test_with_json_every_error_is_json(cli):
    assert "There is no Pulumi.nope.yaml" in cli.json("status", "-s", "nope", status=2)["error"]
    assert "--srot" in cli.json("wait", "--srot", status=2)["error"]
    (cli.root / "Pulumi.exp.yaml").write_text("config: {target: lokal}")
    for command in ("status", "check", "stop", "retry"):
        answer = cli.json(command, status=2)
        assert answer["ok"] is False
        assert "target" in [each["key"] for each in answer["problems"]]
    assert cli("exec", "--", "train", "--json", status=2) == ""
    assert cli("--version") == f"tpustack {metadata.version('tpustack')}\n"


def test_tail_counts_lines_over_parts_and_attempts_and_fetches_no_more(cli):
    world = World(maxRestarts=1)
    world.scripts = [Script("fail")]
    world.up().settle()
    cli.on(world)
    folder, fetched = world.results.run(world.run_id), []
    for attempt, part, text in ((1, 0, "1\n2\n"), (1, 1, "3\n4 ü\n"), (2, 0, "5\n"), (2, 1, "6\n7\n")):
        folder.store.write(folder.worker(attempt, 0).log(part), text.encode())
    lines = cli("logs").splitlines(keepends=True)
    for count in range(9):
        assert cli("logs", "--tail", count) == "".join(lines[max(7 - count, 0) :])
    assert cli("logs", "--tail", 1, "--attempt", 1) == "4 ü\n"
    world.line.interfere = fetched.append
    assert cli("logs", "-f", "--tail", 2) == "6\n7\n"
    assert {call.partition("attempts/")[2] for call in fetched if call.endswith(".txt")} == {
        "2/worker-0/log/000001.txt"
    }


def test_a_command_of_pulumi_is_named_as_one(cli):
    cli("destroy", "--yes", status=2)
    assert "`pulumi destroy`" in cli.err

"""Stages and a warm machine, through the real engine."""

import json

from tests.support.project import STACK


def runs(project, *flags, status=0):
    return json.loads(project.cli("status", "--json", *flags, status=status).out)["runs"]


def test_an_edit_keeps_the_machine_that_pulumi_launched_and_the_preview_says_so(deployed):
    deployed.write(run="echo one; sleep 9000", waitFor="started")
    deployed.up()
    (first,) = runs(deployed)

    deployed.write(run="echo two", accelerator="v2-8")
    assert "is replaced, because it is v3-8 on-demand" in deployed.pulumi("preview", "-s", STACK)
    deployed.write(run="echo two")
    said = deployed.pulumi("up", "--yes", "-s", STACK)
    assert f"The machine of run {first['id']} is kept" in said and "+  gcp:tpu:V2Vm" not in said
    (second,) = runs(deployed)
    assert (second["state"], second["machine"]) == ("succeeded", first["machine"])
    assert "handed to the next run" in deployed.cli("status", "--run", first["id"], status=1).out
    assert not deployed.machines


def test_stages_run_in_order_wait_for_a_retry_and_run_again_only_when_changed(deployed):
    def write(last):
        stages = {
            "make": {"accelerator": "cpu", "run": 'echo made | tee "$MODEL_DIR/text"'},
            "train": {"data": "stage://make", "run": 'test $ATTEMPT = 2; cp "$DATA_DIR/text" "$MODEL_DIR/model"'},
            "test": {
                "data": {"in": "stage://train/model"},
                "run": f'cat "$DATA_DIR/in/model"; echo $PARAM_SEED; echo {last} > "$MODEL_DIR/score"',
                "sweep": {"seed": [1, 2]},
                "maxParallel": 1,
            },
        }
        deployed.write(run=None, disk=None, stages=stages)

    write("old")
    assert "train" in deployed.up(status=None)
    assert [run["state"] for run in runs(deployed, status=1)] == ["succeeded", "failed", "waiting", "waiting"]
    assert "held up" in deployed.cli("wait", status=1).out
    assert "Retry that stage" in deployed.cli("retry", "--run", runs(deployed, status=1)[-1]["id"], status=2).err

    deployed.cli("retry")
    make, train, *swept = json.loads(deployed.cli("wait", "--json").out)["runs"]
    assert [run["stage"] for run in (make, train, *swept)] == ["make", "train", "test", "test"]
    assert {run["machine"] for run in swept} == {train["machine"]} != {make["machine"]}
    assert "made" in deployed.cli("logs").out and "made" in deployed.cli("logs", "--run", "seed=2").out

    write("new")
    assert "do not run again: make, train" in deployed.up()
    assert runs(deployed)[:2] == [make, train]
    deployed.destroy()
    deployed.cli("pull", "out")
    assert (deployed.root / "out/train/model").read_text() == "made\n"
    assert [path.read_text() for path in deployed.root.glob("out/test/*/score")] == ["new\n"] * 2
    assert (deployed.root / "out/test/runs.csv").exists()

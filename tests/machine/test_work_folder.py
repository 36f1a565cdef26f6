"""A job's files from one attempt, run or stage to the next, on rehearsed machines."""

import pytest

from tests.support.project import eventually
from tpustack.runs import spare_disk
from tpustack.spec import repeated_commands
from tpustack.spec.parsing import readers

TRAIN = """
if [ "$ATTEMPT" = 1 ]; then mkdir outputs; echo first > outputs/log; exit 1; fi
cd "$MODEL_DIR"; mkdir step_2 empty; echo w > step_2/weights; chmod 755 step_2/weights; ln -s step_2 latest
"""
EVALUATE = """
cd "$DATA_DIR"; test -x last/weights; test -L all/latest; test -d all/empty; test -x all/step_2/weights
grep first all/workdir/outputs/log; grep shard sharded/20/state
"""


def test_outputs_reach_the_next_attempt_and_a_later_stage_gets_the_whole_snapshot(deployed, tmp_path):
    data = {"all": "stage://train", "last": "stage://train/latest", "sharded": "stage://train/checkpoints"}
    stages = {"train": {"run": TRAIN, "maxRestarts": 1}, "evaluate": {"run": EVALUATE, "data": data}}
    deployed.submit(run=None, disk=None, stages=stages)
    train = deployed.stack.results.run(eventually(deployed.stack.run_ids)[0])
    train.store.write(train.checkpoints_from(0) + "20/state", b"shard")
    assert deployed.ends("succeeded").reason == "the job finished and saved no files"
    assert "results are in the bucket" in train.status.get().reason
    deployed.cli("pull", tmp_path / "out")
    assert (tmp_path / "out/train/workdir/outputs/log").read_text() == "first\n"


def test_a_run_on_a_disk_gets_unchanged_inputs_and_what_the_last_one_wrote_there_is_kept(deployed):
    def is_spare():
        return spare_disk.is_spare(deployed.stack.results, deployed.stack.stack.names.base, was_blank=False)

    deployed.file("data/rows", "1234")
    run = 'cp "$DATA_DIR/rows" "$MODEL_DIR"; ls "$DATA_DIR" > "$MODEL_DIR/seen"'
    deployed.submit(run=run, data="data").ends("succeeded")
    assert is_spare()
    deployed.submit(run='printf 1 > "$DATA_DIR/rows"; echo x > "$DATA_DIR/valid"', data="data").ends("succeeded")
    assert not is_spare()
    status = deployed.submit(run=f"{run}; nohup bash -c 'sleep 99; touch model' &", data="data").ends("failed")
    assert "`bash -c sleep 99; touch model` was still at work in the background" in status.reason
    assert deployed.model() == {"rows": b"1234", "seen": b"rows\n"}
    assert [path.read_text() for path in deployed.disk.glob("tpustack/*/unsaved/*/valid")] == ["x\n"]


@pytest.mark.parametrize(
    ("run", "commands"),
    [
        ("git clone https://example.com/a && mkdir out; ln -s a b", ["git clone", "mkdir", "ln"]),
        ('mkdir "$MODEL_DIR/a"\nunzip a.zip', ["mkdir", "unzip"]),
        ("mkdir -p out; ln -sfn a b; unzip -qo a.zip; mkdir /tmp/a; echo mkdir a", []),
        ("[ -d a ] || git clone a\nif [ ! -d b ]; then\n mkdir b\nfi\nrm -rf c; mkdir c", []),
    ],
)
def test_a_command_that_fails_when_its_files_are_there_gets_a_warning(run, commands):
    assert [warning.split("`")[1] for warning in repeated_commands.warnings(run, None)] == commands
    assert len(list(repeated_commands.warnings(run, ()))) == run.count("MODEL_DIR")


def test_outputs_are_read_as_people_write_them():
    written = ["All", "none", ["./out/", "logs\\*.csv"], "a, b", ["."], []]
    assert [*map(readers.outputs, written)] == [None, (), ("out", "logs/*.csv"), ("a", "b"), None, ()]
    for bad in ("/tmp/out", ["a/../../b"], "$MODEL_DIR", "**/*.pt", {"a": "b"}):
        with pytest.raises(ValueError, match=r"work folder|within one name|or a map"):
            readers.outputs(bad)

"""Saved files through the whole product: CHECKPOINT_URL, pods, warnings and the faults of a rehearsal."""

import json
import re
import shutil

from tpustack.spec.sources import examples_folder

POD = {"accelerator": "v4-16", "disk": None}  # two hosts
AT_CHECKPOINT = [{"kind": "preempt", "seconds": 0, "at_checkpoint": True}]
GCSFS = """
import os, gcsfs
url, fs = os.environ["CHECKPOINT_URL"] + "/probe", gcsfs.GCSFileSystem()
fs.pipe(f"{url}/small", b"hello\\n")
with fs.open(f"{url}/old/large", "wb", block_size=5 << 20) as file:
    for _ in range(12):
        file.write(b"x" * 1_000_000)
fs.mv(f"{url}/small", f"{url}/moved")
fs.cp(f"{url}/moved", f"{url}/old/copy")
assert (fs.cat(f"{url}/old/copy"), fs.size(f"{url}/old/large")) == (b"hello\\n", 12_000_000)
fs.rm(f"{url}/old", recursive=True)
assert [path.rpartition("/")[2] for path in fs.find(url)] == ["moved"]
from google.cloud import storage
storage.Client().get_bucket(url.split("/")[2])
"""
WRITE_QUIETLY = """
import os, time, urllib.request
bucket, _, name = os.environ["CHECKPOINT_URL"][5:].partition("/")
for step in range(16):
    path = f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={name}/{step}"
    urllib.request.urlopen(os.environ["STORAGE_EMULATOR_HOST"] + path, b"shard")
    time.sleep(1)
"""


def test_the_jax_pod_example_resumes_from_orbax_and_its_process_0_is_not_worker_0(deployed):
    shutil.copytree(examples_folder() / "jax-pod", deployed.root / "src")
    deployed.file("src/probe.py", GCSFS)
    # Until the preemption the job must not be able to finish.
    run = """if [ "$ATTEMPT" = 1 ]; then export PARAMS='{"steps": 1000000, "save_every": 10}'; fi
        python train.py
        if [ "$WORKER_ID" = 0 ]; then python probe.py; fi"""
    deployed.conditions(faults=AT_CHECKPOINT)
    params = {"steps": 50, "save_every": 20}
    deployed.submit(workdir="src", run=run, framework="jax", params=params, **POD)
    deployed.ends("succeeded", seconds=420)  # four hosts install and start JAX
    (shown,) = json.loads(deployed.cli("status", "--json").out)["runs"]
    assert (shown["attempts"], shown["warnings"]) == (2, [])
    assert shown["result"]["resumed_from"] > 0
    assert shown["result"]["loss"] < 0.2
    assert "Worker 1 is process 0 of 2" in deployed.log(worker=1)
    assert deployed.stack.view(deployed.run_id).metrics["step"] >= 10
    assert deployed.model().keys() == {"metrics.jsonl", "result.json"}
    deployed.cli("pull", "out", "--checkpoints")
    assert list(deployed.root.glob("out/checkpoints/*/commit_success.txt"))


def test_a_write_to_checkpoint_url_is_progress(deployed):
    deployed.file("src/job.py", WRITE_QUIETLY)
    deployed.submit(workdir="src", run="python job.py", stallTimeout="12s").ends("succeeded")


def test_a_hung_orbax_save_stalls_with_advice_though_a_finished_host_waits_for_the_same_large_file(deployed):
    # Orbax leaves a folder with this name while it hangs.
    run = """cd "$MODEL_DIR"; head -c 2000000 /dev/zero > weights
        if [ "$WORKER_ID" = 0 ]; then mkdir 20.orbax-checkpoint-tmp; sleep 600; fi
        sleep 4"""
    deployed.submit(run=run, stallTimeout="12s", **POD).ends("stalled")
    printed = " ".join(deployed.cli("status", status=1).out.split())
    assert "Give Orbax the gs:// folder in CHECKPOINT_URL" in printed
    assert "raise `stallTimeout`" not in printed


def test_the_compilation_cache_comes_back_after_a_preemption_and_is_not_a_result(deployed):
    run = """cache="$JAX_COMPILATION_CACHE_DIR"
        if [ "$ATTEMPT" = 2 ]; then cat "$cache/jit_step-cache"; exit 0; fi
        mkdir -p "$cache"; echo compiled > "$cache/jit_step-cache"; echo 1 > "$MODEL_DIR/ckpt"; sleep 300"""
    deployed.conditions(faults=AT_CHECKPOINT)
    deployed.submit(run=run, disk=None).ends("succeeded")
    assert "compiled" in deployed.log(2)
    assert deployed.model().keys() == {"ckpt"}
    assert not deployed.folder.store.objects(deployed.folder.compile_cache)


def test_warnings_and_a_nan_from_any_host_reach_the_status_as_valid_json(deployed):
    run = """cd "$MODEL_DIR"; [ "$WORKER_ID" = 0 ] && exit 0
        echo '{"step": 3, "loss": NaN}' > metrics.jsonl; echo '{"score": 1e999}' > result.json
        python -c "1 / 0" || true; nohup sleep 171 &"""
    deployed.submit(run=run, **POD).ends("succeeded")
    (shown,) = json.loads(deployed.cli("status", "--json").out, parse_constant=int)["runs"]
    assert shown["result"] == {"score": "Infinity"}
    (warning,) = shown["warnings"]
    assert re.match(r"Worker 1: .*a Python error", warning)
    printed = deployed.cli("status").out
    assert "loss nan" in printed
    assert "2 file(s)" in printed


def test_retry_previous_resumes_from_the_snapshot_before_the_last(deployed):
    run = """cd "$MODEL_DIR"; [ "$ATTEMPT" = 3 ] && exit 0
        echo "from $ATTEMPT" > ckpt.tmp; mv ckpt.tmp ckpt; exit 1"""
    deployed.submit(run=run, maxRestarts=1).ends("failed")
    assert "either" in deployed.cli("retry", "--previous", "--fresh", status=2).err
    deployed.cli("retry", "--previous")
    deployed.cli("wait")
    assert deployed.model() == {"ckpt": b"from 1\n"}

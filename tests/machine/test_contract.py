"""What a job can rely on, seen from a real job under the real agent."""

import json
import os
import re
import sys

import pytest

from tests.support.project import eventually

HOSTILE = "$(touch pwned) `id` '\"; \\n %s {{ 7*7 }} ${OTHER}\nsecond line ü"
DUMP = 'python -c \'import json, os; json.dump(dict(os.environ), open(os.environ["MODEL_DIR"] + "/env.json", "w"))\''


def test_a_job_gets_its_variables_code_data_and_packages(deployed):
    deployed.file("src/tool.sh", "#!/bin/sh\necho tool ran\n").chmod(0o755)
    deployed.file("src/requirements.txt", "\ufeffsix==1.16.0\r\n")
    deployed.file("src/.gitignore", "*.bin\n")
    deployed.file("src/big.bin")
    deployed.file("corpus/a b/ü.txt", "text")
    deployed.file("one.csv", "1,2")
    run = f"""./tool.sh; test ! -e big.bin; test ! -e pwned; test -e made-by-setup; {DUMP}
        python -c 'import six; print("six", six.__version__)'; (cd "$DATA_DIR"; find . -type f | sort)
        echo '{{"score": 1.5}}' > "$MODEL_DIR/result.json\""""
    data = {"train": "corpus", "test": "one.csv", "big-set": {"url": "corpus", "mode": "stream"}}
    settings = {"env": {"NOTE": HOSTILE}, "params": {"text": HOSTILE, "rate": 0.5}, "apt": ["ffmpeg"], "data": data}
    deployed.submit(workdir="src", run=run, setup="yes | touch made-by-setup; export FROM_SETUP=1", **settings).ends(
        "succeeded"
    )

    log, env = deployed.log(), json.loads(deployed.model()["env.json"])
    assert "tool ran\nsix 1.16.0\n./test/one.csv\n./train/a b/ü.txt\n" in log
    assert "install --no-install-recommends -- ffmpeg" in log
    assert env["NOTE"] == env["PARAM_TEXT"] == HOSTILE
    assert (env["PARAM_RATE"], env["FROM_SETUP"]) == ("0.5", "1")
    assert json.loads(env["PARAMS"]) == {"text": HOSTILE, "rate": 0.5}
    assert env["RUN_URL"] == f"{env['STORAGE_BUCKET']}/runs/{env['RUN_ID']}" == deployed.folder.url
    assert [env[name] for name in ("WORKER_ID", "WORKER_COUNT", "DEVICE_COUNT", "ATTEMPT")] == ["0", "1", "8", "1"]
    assert "/mnt/disks/persist/" in env["DATA_DIR"]
    assert str(deployed.root) not in env["TMPDIR"]  # too long for the sockets of multiprocessing
    assert env["LANG"].endswith("UTF-8")
    assert env["GCE_METADATA_HOST"].startswith("127.0.0.1:")
    bucket, _, prefix = env["DATA_URL_BIG_SET"].removeprefix("gs://").partition("/")
    assert list(deployed.cloud.store(bucket).tree(prefix)) == ["a b/ü.txt"]

    (shown,) = json.loads(deployed.cli("status", "--json").out)["runs"]
    assert {"id", "state", "reason", "attempts", "machine_seconds", "cost", "result", "warnings"} <= set(shown)
    assert (shown["zone"], shown["accelerator"], shown["stage"], shown["egress_cost"]) == (
        "us-central1-b",
        "v3-8",
        None,
        0,
    )
    assert (shown["attempts"], shown["result"]) == (1, {"score": 1.5})
    assert "rehearsal" in deployed.cli("status").out
    assert deployed.cli("logs").out == log


def test_the_job_can_neither_touch_a_machine_nor_change_its_limits(deployed):
    deployed.file(
        "src/try.py",
        f"""
import os, sys
sys.path.insert(0, os.environ["TPUSTACK_ROOT"] + "/opt/tpustack/agent.pyz")
from tpustack.cloud import api, metadata, storage
cloud = metadata.attached_api(1)
control = storage.Store(cloud, "{deployed.stack.stack.control}")
nodes = "/v2/projects/tpustack-rehearsal/locations/us-central1-b/nodes"
for call in (
    lambda: control.write("plan.json", b""),
    lambda: control.write("commands/x", b""),
    lambda: cloud.call("DELETE", "tpu", nodes + "/" + os.environ["TPU_NAME"]),
    lambda: cloud.call("POST", "tpu", nodes + "?nodeId=more", body={{}}),
):
    try:
        call()
    except api.ApiError as error:
        print("answer", error.status)
""",
    )
    deployed.submit(workdir="src", run="python try.py").ends("succeeded")
    assert re.findall(r"answer (\d+)", deployed.log()) == ["403"] * 4


def test_metrics_show_while_running_and_are_plotted_with_the_preemption(deployed):
    run = """for step in $(seq 1 40); do
        echo "{\\"step\\": $step, \\"total_steps\\": 900, \\"loss\\": $((50 - step))}" >> "$MODEL_DIR/metrics.jsonl"
        if [ "$ATTEMPT" = 1 ]; then sleep 1; fi; done"""
    deployed.submit(run=run).until("running")
    shown = eventually(lambda: "left" in (text := deployed.cli("status").out) and text)
    assert re.search(r"step \d+ of 900, loss \d+, [\d.]+ steps/s, .* left", shown)
    follower = deployed.start("tpustack", "logs", "-f", "-s", "exp")
    deployed.conditions(strike="preempt")
    assert deployed.ends("succeeded").attempts == 2
    assert follower.communicate()[0] == deployed.log(1) + deployed.log(2)
    deployed.cli("plot", "out/curves.svg")
    assert "preempted" in (deployed.root / "out/curves.svg").read_text()
    assert "Did you mean loss?" in deployed.cli("plot", "--metric", "los", status=2).err


def test_pull_replaces_only_what_is_its_own(deployed):
    deployed.submit(run='mkdir "$MODEL_DIR/sub"; echo weights > "$MODEL_DIR/sub/w"').ends("succeeded")
    mine = deployed.file("taken/sub/w", "mine")
    assert "--force" in deployed.cli("pull", "taken", status=2).err
    assert mine.read_text() == "mine"
    deployed.cli("pull", "out")
    first = (deployed.root / "out/sub/w").stat()
    deployed.cli("pull", "out")
    assert (deployed.root / "out/sub/w").stat().st_ino == first.st_ino
    assert (deployed.root / "out/sub/w").read_text() == "weights\n"


def test_stop_then_retry_resumes_and_fresh_starts_over(deployed):
    run = 'echo "$ATTEMPT" >> "$MODEL_DIR/seen.log"; cat "$MODEL_DIR/seen.log"; [ "$ATTEMPT" = 1 ] && sleep 300; exit 3'
    deployed.submit(run=run).until("running")
    eventually(deployed.model)
    assert "still running" in deployed.cli("retry", status=2).err
    deployed.cli("stop")
    assert not deployed.machines
    assert "tpustack retry" in deployed.cli("status", status=1).out
    deployed.cli("retry")
    assert "exited with 3" in deployed.cli("wait", status=1).out
    assert deployed.model() == {"seen.log": b"1\n2\n"}
    deployed.cli("retry", "--fresh")
    deployed.ends("failed")
    assert deployed.model() == {"seen.log": b"3\n"}


def test_resume_from_starts_a_new_run_from_anothers_files(deployed):
    deployed.submit(run='echo old > "$MODEL_DIR/a"; echo 1 > "$MODEL_DIR/result.json"').ends("succeeded")
    first = deployed.run_id
    deployed.submit(run='cp "$MODEL_DIR/a" "$MODEL_DIR/b"', resumeFrom=first).ends("succeeded")
    assert deployed.model() == {"a": b"old\n", "b": b"old\n"}
    assert json.loads(deployed.cli("status", "--run", first, "--json").out)["runs"][0]["result"] == 1


def test_exec_leaves_the_files_of_a_running_job_alone(deployed):
    deployed.file("code/src/rate.py", "print(0.1)")
    deployed.submit(workdir="code", run="echo warming up; sleep 600").until("running")
    eventually(lambda: "last line  warming up" in deployed.cli("status").out)
    deployed.file("code/src/rate.py", "print(0.9)")
    done = deployed.cli("exec", "--", "python -c 'import rate'; python ~/work/src/rate.py")
    assert done.out == "0.9\n0.1\n"
    assert "~/edits" in done.err


def test_exec_and_ssh_reach_a_machine_that_is_kept_alive(deployed):
    deployed.file("src/show.py", "print('before')")
    deployed.submit(workdir="src", run="exit 1", keepAlive="10m", env={"WHO": "me"}).ends("failed")
    first_end = deployed.status.history.current.lease.hold_until
    deployed.file("src/show.py", "import os, sys; print('after', os.environ['WHO'], sys.argv[1:]); sys.exit(7)")
    assert deployed.cli("exec", "--", "python", "show.py", HOSTILE, status=7).out == f"after me {[HOSTILE]}\n"
    assert deployed.cli("ssh", "--", "grep -c after show.py; echo", "$RUN_ID").out.split() == ["1", deployed.run_id]
    eventually(lambda: deployed.status.history.current.lease.hold_until > first_end)
    assert re.search(r"held by keepAlive, with \d+m.* left", deployed.cli("status", status=1).out)
    deployed.cli("stop")
    assert "keepAlive" in deployed.cli("exec", "--", "true", status=2).err
    assert deployed.status.state == "failed"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_agent_stays_small_whatever_the_file_sizes(deployed):
    os.truncate(deployed.file("data/big"), 300 << 20)
    run = """if [ "$ATTEMPT" = 1 ]; then
            cp "$DATA_DIR/big" "$MODEL_DIR/big.tmp"; mv "$MODEL_DIR/big.tmp" "$MODEL_DIR/big"
            head -c 200M /dev/zero | tr '\\0' x; yes | head -c 100M || true
        fi
        while true; do echo; grep VmHWM /proc/$PPID/status; sleep 0.5; done"""
    deployed.submit(run=run, data="data").until("running")
    folder = deployed.folder
    eventually(
        lambda: (
            folder.store.stat(folder.model + "big")
            and "VmHWM" in "".join(deployed.stack.view(deployed.run_id).heartbeat.tail)
        )
    )
    deployed.conditions(strike="preempt")
    eventually(lambda: deployed.status.attempts == 2 and "VmHWM" in deployed.log(2))
    first = deployed.log(1)
    assert "bytes of output were left out" in first
    assert max(map(int, re.findall(r"VmHWM:\s+(\d+) kB", first + deployed.log(2)))) < 100_000

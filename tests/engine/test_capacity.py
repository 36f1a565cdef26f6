"""A run changes its zone, its type and its region, through the real engine and the real agent."""

import json

import pytest

from tests.support.gate import Gate
from tests.support.lifecycle import own_resources
from tests.support.project import STACK, Project, eventually

MB = 1 << 20
# Each attempt checks its data and its checkpoints, adds to them, and waits until the test lets it finish.
JOB = """\
import json, os, pathlib, subprocess, urllib.parse, urllib.request
model, attempt = pathlib.Path(os.environ["MODEL_DIR"]), os.environ["ATTEMPT"]
assert pathlib.Path(os.environ["DATA_DIR"], "shard").stat().st_size == 6 << 20
bucket, _, prefix = os.environ["CHECKPOINT_URL"].removeprefix("gs://").partition("/")
storage, name = os.environ["STORAGE_EMULATOR_HOST"], urllib.parse.quote(f"{prefix}/state", safe="")
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
if os.environ["WORKER_ID"] == "0":
    before = opener.open(f"{storage}/storage/v1/b/{bucket}/o/{name}?alt=media").read() if attempt != "1" else b""
    opener.open(f"{storage}/upload/storage/v1/b/{bucket}/o?uploadType=media&name={name}", before + attempt.encode())
    if attempt == "1":
        (model / "weights").write_bytes(os.urandom(10 << 20))
    with (model / "metrics.jsonl").open("a") as metrics:
        print(json.dumps({"step": int(attempt), "devices": int(os.environ["DEVICE_COUNT"])}), file=metrics)
else:
    assert (model / "weights").stat().st_size == 10 << 20
subprocess.run(["bash", "-c", os.environ["GO"]])
"""


@pytest.fixture
def project(tmp_path):
    with Project.create(tmp_path / "project") as made:
        yield made


def run_of(project):
    (run,) = json.loads(project.cli("status", "--json").out)["runs"]
    return run


def test_a_run_follows_capacity_to_another_region_and_type_and_its_results_come_home(project):
    gate = Gate()
    project.file("code/train.py", JOB)
    project.file("data/shard", bytes(6 * MB))
    settings = {
        "gcp:zone": "us-central1-a",
        "accelerator": "v5e-4",
        "provisioning": "spot",
        "workdir": "code",
        "run": "python train.py",
        "data": "data",
        "env": {"GO": gate.wait},
        "disk": None,
        "waitFor": "started",
    }
    project.write(**settings)
    project.pulumi("stack", "init", STACK)
    project.up()
    eventually(lambda: {"weights", "metrics.jsonl"} <= project.model().keys())
    first = run_of(project)
    assert (first["zone"], first["accelerator"], first["egress_cost"]) == ("us-central1-a", "v5e-4", 0)

    project.write(**settings | {"accelerator": ["v5e-4", "v6e-16"], "zones": ["us-east5-a"], "maxEgress": 1})
    assert "ends run" not in project.up()
    assert (run_of(project)["id"], run_of(project)["machine"]) == (first["id"], first["machine"])

    project.conditions(machines={"refusals": {"us-east5-a": "no-capacity"}}, strike="lose-zone")
    said = eventually(lambda: (text := project.cli("status").out).count("no capacity:") >= 2 and text)
    assert "v6e-16 spot us-east5-a" in said
    project.conditions(machines={"refusals": {"us-central1-a": "no-capacity"}})
    eventually(lambda: project.status.state == "running" and project.status.history.metrics.get("step") == 2)
    moved = run_of(project)
    assert (moved["id"], moved["zone"], moved["accelerator"]) == (first["id"], "us-east5-a", "v6e-16")
    assert moved["machine"] != first["machine"]
    assert project.cli("ssh", "--", "echo $DEVICE_COUNT").out == "16\n"
    assert "not final results" in project.cli("pull", "early").err
    assert (project.root / "early/weights").stat().st_size == 10 * MB

    gate.open()
    project.ends("succeeded")
    assert [json.loads(line)["devices"] for line in project.model()["metrics.jsonl"].splitlines()] == [4, 16]
    traffic = project.cloud.api.call("GET", "", "/_rehearsal/machines")["traffic"]
    copies = [each for each in traffic if each["how"] == "copy"]
    assert 16 * MB <= sum(each["bytes"] for each in copies) <= 1.05 * 16 * MB
    assert run_of(project)["egress_cost"] == pytest.approx(sum(each["dollars"] for each in copies), rel=1e-3)
    read = {each["object"] for each in traffic if each["how"] == "read" and "-results/" in each["object"]}
    assert [name for name in read if not name.endswith((".json", ".pyz"))] == []
    (regional,) = (name for name in project.resources["Bucket"] if name.endswith("-us-east5"))
    eventually(lambda: not project.cloud.store(regional).objects(""))
    project.cli("plot", "curves.svg")
    assert "moved to v6e-16 in us-east5-a" in (project.root / "curves.svg").read_text()

    project.destroy()
    assert list(project.resources["Bucket"]) == [project.stack.stack.bucket]
    assert "Subnetwork" not in own_resources(project)
    assert "not final" not in project.cli("pull", "late", "--checkpoints").err
    assert (project.root / "late/checkpoints/state").read_text() == "12"

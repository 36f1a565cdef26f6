"""A `gcp` stack cannot reach the stand-in, and a `local` stack cannot reach Google Cloud."""

import json
import shutil

import pytest

from tests.support.project import STACK
from tpustack.spec.problems import BadInput
from tpustack.workspace import connection, rehearsal_process

REAL = {"target": "gcp", "gcp:project": "my-project", "gcp:zone": "us-central1-b"}


def test_a_local_stack_with_state_cannot_become_a_real_one(deployed):
    before = deployed.resources
    deployed.write(**REAL)
    assert "target was local" in deployed.up(status=None)
    assert deployed.resources == before
    assert not rehearsal_process.is_running(deployed.root)


def test_a_real_stack_with_state_cannot_become_a_local_one(project):
    project.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(project.root / "missing.json")
    project.write(**REAL)
    project.pulumi("stack", "init", STACK)
    assert "no Google Cloud credentials" in project.up(status=None)
    project.write()
    assert "target was gcp" in project.up(status=None)
    assert not (project.root / ".tpustack/cloud/resources.json").exists()


def test_the_stand_in_refuses_a_real_stack_even_from_path(project):
    project.file(
        "__main__.py",
        "import os, pulumi, pulumi_gcp\nfrom tpustack.components.program import provider\n"
        "del os.environ['PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION']\n"
        "opts = pulumi.ResourceOptions(provider=provider(False, 'my-project'))\n"
        "pulumi_gcp.storage.Bucket('b', name='real-bucket', location='US', opts=opts)\n",
    )
    project.write(**REAL)
    project.pulumi("stack", "init", STACK)
    (project.root / "bin").mkdir()
    shutil.copy(project.root / ".tpustack/plugin/pulumi-resource-gcp", project.root / "bin")
    said = project.run("sh", "-c", f'PATH="$PWD/bin:$PATH" pulumi up -yf -s {STACK}', status=None).text
    assert "serves only `target: local` stacks" in said


def test_a_rehearsals_state_holds_no_real_project_and_a_useless_token(deployed):
    state = json.loads(deployed.pulumi("stack", "export", "--show-secrets", "-s", STACK))["deployment"]["resources"]
    (provider,) = (each["inputs"] for each in state if each["type"] == "pulumi:providers:gcp")
    assert (provider["version"], provider["project"]) == ("0.0.1-local", "tpustack-rehearsal")
    assert "tpustack-rehearsal" in json.dumps(provider["accessToken"])


def test_no_variable_moves_either_targets_connection(project, monkeypatch):
    user = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(project.file("user.json", json.dumps(user))))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "my-project")
    for name in ("TPUSTACK_ENDPOINT", "STORAGE_EMULATOR_HOST"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    real, local = (connection.connect(local, project.root) for local in (False, True))
    assert real.api.url("tpu", "/v2") == "https://tpu.googleapis.com/v2"
    assert real.storage().api_endpoint == "https://storage.googleapis.com"
    assert local.storage().api_endpoint == local.api.endpoint != "http://127.0.0.1:9"
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "missing.json")
    with pytest.raises(BadInput, match="application-default login"):
        connection.connect(False, project.root)


def test_the_engine_reports_every_problem_before_it_creates_anything(project):
    project.file(
        f"Pulumi.{STACK}.yaml", "config:\n  target: local\n  accelerator: v3-9\n  workload: mnist\n  maxCots: 3\n"
    )
    project.pulumi("stack", "init", STACK)
    said = project.up(status=None)
    assert "has 2 problems" in said
    assert "Did you mean maxCost?" in said
    assert "Traceback" not in said
    assert not (project.root / ".tpustack/cloud").exists()

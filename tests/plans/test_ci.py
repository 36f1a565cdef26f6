"""The pull requests' account can read what a preview needs, and a preview only reads."""

import re
import urllib.parse

import pulumi
import pytest

from tests.support.plans import of
from tests.support.project import STACK
from tests.support.stacks import stack as stack_file
from tpustack.components import Experiment, ci
from tpustack.rehearsal.provider import kinds
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.workspace.connection import lend_secrets

pytestmark = pytest.mark.xdist_group("plans")

# The permission that Google's reference gives for each call. None is needed to test one's own.
NEEDS = {
    r"/storage/v1/b/[^/]+": "storage.buckets.get",
    r"/storage/v1/b/[^/]+/o": "storage.objects.list",
    r"/storage/v1/b/[^/]+/iam/testPermissions": None,
    r"/compute/v1/.*/disks/[^/]+": "compute.disks.get",
    r"/compute/v1/.*/aggregated/disks": "compute.disks.list",
    r"/compute/v1/.*/subnetworks/[^/]+": "compute.subnetworks.get",
    r"/v1/projects/.*/versions/\w+": "secretmanager.versions.get",
    r"/v2/.*/nodes": "tpu.nodes.list",
    r"/v2/.*/nodes/[^/]+": "tpu.nodes.get",
    r"/v3/projects/[^/]+": "resourcemanager.projects.get",
}


class Name(str):
    """The functions of IAM's conditions that ours uses."""

    endsWith = str.endswith

    def extract(self, template):
        prefix, suffix = re.split(r"\{\w+\}", template)
        found, end, _ = self.partition(prefix)[2].partition(suffix)
        return found if end else ""


def may_read(bucket, name):
    python = ci.RECORDS.replace("&&", "and").replace("||", "or").replace("resource.name", "name")
    return eval(python, {"name": Name(f"projects/_/buckets/{bucket}/objects/{name}")})


def test_a_preview_that_would_end_a_run_only_reads_what_the_account_may(deployed, declare, monkeypatch):
    monkeypatch.setenv("TOKEN", "hidden")
    deployed.file("data/a.txt", "uploaded")
    settings = {"run": "sleep 600", "data": "data"}
    deployed.submit(**settings).until("running")
    deployed.file("data/b.txt", "not uploaded")
    deployed.write(**settings, secrets={"TOKEN": "token"})
    lend_secrets(deployed.cloud, deployed.stack.stack.secrets)
    calls, cloud = [], deployed.cloud
    send = cloud.api.transport
    cloud.api.transport = lambda method, url, *rest: calls.append((method, url)) or send(method, url, *rest)
    stack = load(stackfile.read_stack(deployed.root, STACK), lenient=True)
    declare(lambda: Experiment(STACK, stack, cloud))
    assert {method for method, _ in calls} == {"GET"}
    paths = {urllib.parse.urlsplit(url).path for _, url in calls}
    assert any(path.endswith("ledger.json") for path in paths)
    for path in paths:
        if read := re.fullmatch(r"(?:/download)?/storage/v1/b/([^/]+)/o/(.+)", path):
            assert may_read(read[1], urllib.parse.unquote(read[2])), path
        else:
            (needed,) = (permission for pattern, permission in NEEDS.items() if re.fullmatch(pattern, path))
            assert needed in (None, *ci.PERMISSIONS)


def test_it_may_not_read_code_data_logs_or_weights():
    for name in (
        "code/a.tar.gz",
        "data/a/train.json",
        "runs/a/model/model.keras",
        "runs/a/attempts/1/log/0.txt",
        "a.json",
    ):
        assert not may_read("results", name)


def test_it_may_read_the_teams_state(extras):
    grants = of(extras, "gcp:storage/bucketIAMMember:BucketIAMMember")
    assert [(each["bucket"], each["role"]) for each in grants if "-ci@" in each["member"]] == [
        ("team-state", "roles/storage.objectViewer")
    ]


def test_the_pools_id_is_new_after_a_destroy(extras):
    """A deleted pool's id stays taken. An account gets a new number each time that it is made."""
    (pool,) = of(extras, kinds.POOL)
    assert pool["workloadIdentityPoolId"] == "tpustack-" + "1" * 21


@pytest.mark.parametrize("written", ["4567890123", '"4567890123"'])
def test_with_a_repository_id_a_later_owner_of_the_name_is_not_trusted(declare, tmp_path, monkeypatch, written):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "gs://team-state/pulumi")
    (tmp_path / "Pulumi.team.yaml").write_text(stack_file(f"ci: {{github: My-Lab/runs, repositoryId: {written}}}"))
    stack = load(stackfile.read_stack(tmp_path, "team"))
    (provider,) = of(declare(lambda: ci.declare(stack, pulumi.ResourceOptions())), kinds.POOL_PROVIDER)
    assert provider["attributeCondition"].split(" && ") == [
        "attribute.repository == 'my-lab/runs'",
        "assertion.event_name == 'pull_request'",
        "assertion.repository_id == '4567890123'",
    ]

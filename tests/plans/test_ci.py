"""The pull requests' account can read what a preview needs, and a preview only reads."""

import re
import types
import urllib.parse

import pulumi
import pytest

from tests.support.plans import of
from tests.support.project import STACK
from tests.support.stacks import stack as stack_file
from tpustack.components import Experiment, ci
from tpustack.rehearsal.provider import kinds
from tpustack.spec.loading import load, locate
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import Problems
from tpustack.workspace.connection import lend_secrets

pytestmark = pytest.mark.xdist_group("plans")

# The permission that Google's reference gives for each call. None is needed to test one's own.
NEEDS = {
    r"/storage/v1/b/[^/]+": "storage.buckets.get",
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

    startsWith, endsWith = str.startswith, str.endswith

    def extract(self, template):
        prefix, suffix = re.split(r"\{\w+\}", template)
        rest = self.partition(prefix)[2]
        return rest if not suffix else rest.partition(suffix)[0] if suffix in rest else ""


@pytest.fixture
def grants(declare, monkeypatch):
    """The conditions that a stack with `ci` gives its account, in a folder with other stacks."""
    monkeypatch.setenv("PULUMI_BACKEND_URL", "gs://team-state/pulumi")

    def grants(root, *lines):
        (root / "Pulumi.team.yaml").write_text(stack_file("ci: {github: a/b, repositoryId: 1}", *lines))
        team = load(stackfile.read_stack(root, "team"))
        declared = of(declare(lambda: ci.declare(team, pulumi.ResourceOptions())), "gcp:projects/iAMMember:IAMMember")
        return [each["condition"]["expression"] for each in declared if "condition" in each]

    return grants


def may_read(conditions, bucket, name=None):
    """Without a name: whether it may list the bucket."""
    path = Name(f"projects/_/buckets/{bucket}" + (f"/objects/{name}" if name else ""))
    resource = types.SimpleNamespace(name=path, type=f"storage.googleapis.com/{'Object' if name else 'Bucket'}")
    return any(eval(each.replace("&&", "and").replace("||", "or"), {"resource": resource}) for each in conditions)


def test_a_preview_that_would_end_a_run_only_reads_what_the_account_may(deployed, declare, grants, monkeypatch):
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
    conditions = grants(deployed.root, "target: local")
    for path in paths:
        if read := re.fullmatch(r"(?:/download)?/storage/v1/b/([^/]+)/o/(.+)", path):
            assert may_read(conditions, read[1], urllib.parse.unquote(read[2])), path
        elif listed := re.fullmatch(r"/storage/v1/b/([^/]+)/o", path):
            assert may_read(conditions, listed[1]), path
        else:
            (needed,) = (permission for pattern, permission in NEEDS.items() if re.fullmatch(pattern, path))
            assert needed in (None, *ci.PERMISSIONS)


def test_it_reads_only_named_records_and_only_in_the_buckets_of_the_stacks_beside_it(grants, tmp_path):
    for number in range(8):
        (tmp_path / f"Pulumi.s{number}.yaml").write_text(stack_file())
    (tmp_path / "Pulumi.own.yaml").write_text(stack_file("bucket: {existing: lab}", "data: gs://corpus/a"))
    (tmp_path / "Pulumi.far.yaml").write_text(stack_file().replace("my-project", "other-project"))
    conditions = grants(tmp_path)
    assert max(len(re.findall(r"&&|\|\||!", each)) for each in conditions) == 12  # Google's limit
    near, far = (locate(stackfile.read_stack(tmp_path, name)) for name in ("s7", "far"))
    assert may_read(conditions, near.control, "plan.json") and may_read(conditions, "corpus")
    for bucket in (near.bucket, "lab"):
        assert may_read(conditions, bucket) and may_read(conditions, bucket, "runs/a/request.json")
        for name in (
            *("code/a.tar.gz", "data/a/plan.json", "a.json", "runs/a/model/result.json", "runs/a/model/status.json"),
            *(f"runs/a/attempts/1/worker-0/{each}" for each in ("heartbeat.json", "exit.json", "log/0.txt")),
        ):
            assert not may_read(conditions, bucket, name)
    for bucket in (far.bucket, "lab-private", "corpus"):
        assert not may_read(conditions, bucket, "runs/a/request.json")
    assert not may_read(conditions, "lab-private")


def test_a_repository_needs_its_id(tmp_path):
    (tmp_path / "Pulumi.team.yaml").write_text(stack_file("ci: {github: a/b}"))
    with pytest.raises(Problems, match=r"ci\.repositoryId: is missing.*gh api repos/a/b"):
        load(stackfile.read_stack(tmp_path, "team"))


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
def test_a_later_owner_of_the_name_is_not_trusted(declare, tmp_path, monkeypatch, written):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "gs://team-state/pulumi")
    (tmp_path / "Pulumi.team.yaml").write_text(stack_file(f"ci: {{github: My-Lab/runs, repositoryId: {written}}}"))
    stack = load(stackfile.read_stack(tmp_path, "team"))
    (provider,) = of(declare(lambda: ci.declare(stack, pulumi.ResourceOptions())), kinds.POOL_PROVIDER)
    assert provider["attributeCondition"].split(" && ") == [
        "attribute.repository == 'my-lab/runs'",
        "assertion.event_name == 'pull_request'",
        "assertion.repository_id == '4567890123'",
    ]

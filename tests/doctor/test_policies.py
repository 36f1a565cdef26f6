"""`doctor` names the policy that would refuse a stack, and the setting that satisfies it."""

import pytest

from tests.support.policies import allow, enforce, set_policies
from tests.support.project import STACK, Project
from tpustack.doctor import policies
from tpustack.doctor.project import Project as DoctorProject
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

EUROPE = {"gcp:zone": "europe-west4-a"}
ONE_REGION = allow("europe-west4", "europe-west4-a", "europe-west4-locations")
# A constraint and its policy; the stack's settings; what doctor says; and the settings that satisfy it.
REFUSALS = [
    ("compute.requireShieldedVm", enforce(), {}, "Set secureBoot: true.", {"secureBoot": True}),
    (
        "gcp.resourceLocations",
        ONE_REGION,
        EUROPE,
        "Set supervisorRegion: europe-west4.",
        {"supervisorRegion": "europe-west4"},
    ),
    (
        "gcp.resourceLocations",
        allow("in:us-east1-locations", "in:us-east5-locations"),
        {"gcp:zone": "us-east5-a"},
        "Set supervisorRegion: us-east1.",
        {"supervisorRegion": "us-east1"},
    ),
    (
        "gcp.resourceLocations",
        ONE_REGION,
        {"supervisorRegion": "europe-west4"},
        "Set gcp:zone to a zone in europe-west4.",
        EUROPE,
    ),
    ("storage.softDeletePolicySeconds", allow("864000"), {}, "softDeleteDays: 10.", {"bucket": {"softDeleteDays": 10}}),
    (
        "storage.softDeletePolicySeconds",
        {"listPolicy": {"deniedValues": ["is:0"]}},
        {"bucket": {"existing": "team-results"}},
        "softDeleteDays: 7.",
        {"bucket": {"existing": "team-results", "softDeleteDays": 7}},
    ),
    (
        "compute.vmExternalIpAccess",
        {"listPolicy": {"allValues": "DENY"}},
        {"network": {"externalIps": True}},
        "Remove network.externalIps",
        {"network": None},
    ),
    ("run.allowedIngress", allow("internal-and-cloud-load-balancing"), {}, "for an exception", None),
    ("iam.disableServiceAccountCreation", enforce(), {}, "for an exception", None),
]


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    with Project.create(tmp_path_factory.mktemp("policies") / "my project") as made:
        yield made


def findings(project, **settings):
    project.write(**settings)
    return policies.findings(DoctorProject(load(stackfile.read_stack(project.root, STACK)), project.cloud))


@pytest.mark.parametrize(("constraint", "policy", "settings", "advice", "fixed"), REFUSALS)
def test_a_refusing_policy_is_named_with_the_setting_that_satisfies_it(
    empty, constraint, policy, settings, advice, fixed
):
    set_policies(empty, {constraint: policy})
    found = findings(empty, **settings)
    assert {(each.state, each.message.split()[0], advice in each.message) for each in found} == {
        ("problem", constraint, True)
    }
    if fixed:
        assert [each.state for each in findings(empty, **settings | fixed)] == ["ok"]


def test_a_policy_that_cannot_be_judged_or_read_is_no_pass(empty):
    set_policies(empty, {"gcp.resourceLocations": allow("in:us-locations")})
    assert {each.state for each in findings(empty)} == {"unknown"}
    empty.conditions(outages=[{"pattern": "getEffectiveOrgPolicy", "status": 403}])
    (found,) = findings(empty)
    empty.conditions(outages=[])
    assert found.state == "unknown"
    assert "roles/orgpolicy.policyViewer" in found.fix[0]

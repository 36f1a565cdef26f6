"""The parent of a project that a stack creates."""

import pulumi
import pytest

from tests.support.plans import of
from tpustack.components.project import NewProject, Project
from tpustack.rehearsal.provider import kinds

pytestmark = pytest.mark.xdist_group("plans")
PARENTS = {"folderId", "orgId"}


@pytest.mark.parametrize("adopt", [False, True])
@pytest.mark.parametrize(
    ("given", "sent", "ignored"),
    [({}, {}, PARENTS), ({"org": "12"}, {"orgId": "12"}, set()), ({"folder": "34"}, {"folderId": "34"}, set())],
)
def test_the_parent_that_google_chooses_is_ignored_but_a_given_one_is_enforced(declare, adopt, given, sent, ignored):
    """Google puts a project with no parent in the user's organisation. That must not show as a change."""
    options = {}
    watched = pulumi.ResourceOptions(transformations=[lambda resource: options.update({resource.type_: resource.opts})])
    new = NewProject("012345-6789AB-CDEF01", adopt=adopt, **given)
    plan = declare(lambda: Project("project", project_id="my-project", create=new, services=(), opts=watched))
    (inputs,) = of(plan, kinds.PROJECT)
    assert {key: inputs[key] for key in PARENTS.intersection(inputs)} == sent
    assert PARENTS.intersection(options[kinds.PROJECT].ignore_changes) == ignored

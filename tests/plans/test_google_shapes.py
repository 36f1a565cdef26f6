"""Google's own message types read our requests."""

import re
import urllib.parse

import pytest
from google.cloud import scheduler_v1, tpu_v2
from google.protobuf import json_format

from tests.support.plans import requested
from tests.support.world import World
from tpustack.record.plan import INSTANCE, NODE, QUEUED

pytestmark = [pytest.mark.xdist_group("plans"), pytest.mark.slow]


def parse(method, target, body):
    """The request message of one REST call. An unknown field, query parameter or enum value raises."""
    from google.cloud import compute_v1  # slow to import, so not at collection

    url = urllib.parse.urlsplit(target)
    collection, one = re.search(r"/(nodes|queuedResources|instances|operations|jobs)(/[^/]+)?$", url.path).groups()
    verb = {"GET": "Get" if one else "List", "POST": "Create", "DELETE": "Delete", "PATCH": "Update"}[method]
    noun = collection[0].upper() + collection[1 : None if verb == "List" else -1]
    fields = {key: value == "true" or value for key, value in urllib.parse.parse_qsl(url.query)}
    if url.path.startswith("/compute/"):
        noun = noun.replace("Operation", "ZoneOperation")
        message, holder = getattr(compute_v1, f"{verb.replace('Create', 'Insert')}{noun}Request"), "instanceResource"
    elif collection == "operations":
        return None
    else:
        message = getattr(scheduler_v1 if collection == "jobs" else tpu_v2, f"{verb}{noun}Request")
        holder = collection[:-1]
    return json_format.ParseDict(fields | ({holder: body} if body else {}), message.pb()())


@pytest.mark.parametrize(
    ("kind", "example", "change"),
    [
        (NODE, "dev", {}),
        (NODE, "mnist", {}),
        (QUEUED, "mnist-pod", {}),
        (QUEUED, "dev", {"schedulingConfig": {"reserved": True}}),
        (INSTANCE, "gpu", {"name": "slot"}),
    ],
)
def test_every_request_of_the_supervisor_is_one_of_googles_messages(plan_of, kind, example, change):
    world, body = World(kind).up(), requested(plan_of(example)) | change
    plan = world.control.plan.get()
    plan.runs[0].machine.body.clear()
    plan.runs[0].machine.body.update(body)
    world.control.plan.put(plan)
    world.until_state("running")
    world.destroy()
    parsed = {method: parse(method, target, sent) for _, method, _, target, sent in world.calls}
    assert set(parsed) == {"GET", "POST", "PATCH", "DELETE"}
    if kind == QUEUED:
        request = parsed["POST"].queued_resource
        node = request.tpu.node_spec[0].node
        assert request.HasField("spot") != bool(request.reservation_name)
        assert "mount_disk" in node.metadata["startup-script"] or not node.data_disks
        assert (node.service_account.email, len(node.data_disks)) == (
            body["serviceAccount"]["email"],
            len(body.get("dataDisks", [])),
        )


def test_a_misspelt_field_would_be_noticed():
    with pytest.raises(json_format.ParseError):
        parse("POST", "/v2/projects/p/locations/z/nodes?nodeId=a", {"serviceAccount": {"scopes": []}})

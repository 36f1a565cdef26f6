"""Google's own message types read our requests."""

import json
import re
import urllib.parse

import pytest
from google.cloud import scheduler_v1, tpu_v2
from google.protobuf import json_format
from googleapiclient.discovery_cache import get_static_doc

from tests.support.plans import requested
from tests.support.world import GROUP, MULTISLICE, World

pytestmark = [pytest.mark.xdist_group("plans"), pytest.mark.slow]


COLLECTIONS = "nodes|queuedResources|instances|instanceGroupManagers|instanceTemplates|resourcePolicies|operations|jobs"


def check_against_discovery(value, schema):
    if "$ref" in schema:
        schema = json.loads(get_static_doc("tpu", "v2alpha1"))["schemas"][schema["$ref"]]
    kind = {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int}[schema["type"]]
    assert isinstance(value, kind) and value in schema.get("enum", [value])
    for key, item in value.items() if kind is dict else ():
        check_against_discovery(item, schema.get("additionalProperties") or schema["properties"][key])
    for item in value if kind is list else ():
        check_against_discovery(item, schema["items"])


def parse(method, target, body):
    """The request message of one REST call. An unknown field, query parameter or enum value raises."""
    from google.cloud import compute_v1  # slow to import, so not at collection

    url = urllib.parse.urlsplit(target)
    if url.path.endswith(("/wait", "/listManagedInstances")) or "/aggregated/" in url.path:
        assert not body and not url.query
        return None
    collection, one = re.search(rf"/({COLLECTIONS})(/[^/]+)?$", url.path).groups()
    verb = {"GET": "Get" if one else "List", "POST": "Create", "DELETE": "Delete", "PATCH": "Update"}[method]
    noun = collection[0].upper() + collection[1 : None if verb == "List" else -1]
    noun = noun.replace("Policie", "Policy") if verb != "List" else noun
    fields = {key: value == "true" or value for key, value in urllib.parse.parse_qsl(url.query)}
    if url.path.startswith("/compute/"):
        holder = f"{noun[0].lower()}{noun[1:]}Resource"
        noun = noun.replace("Operation", "ZoneOperation").replace("InstanceTemplate", "RegionInstanceTemplate")
        message = getattr(compute_v1, f"{verb.replace('Create', 'Insert')}{noun}Request")
    elif url.path.startswith("/v2alpha1/"):  # the Python messages of that version lack flex-start
        return check_against_discovery(body, {"$ref": "QueuedResource"})
    elif collection == "operations":
        return None
    else:
        message = getattr(scheduler_v1 if collection == "jobs" else tpu_v2, f"{verb}{noun}Request")
        holder = collection[:-1]
    return json_format.ParseDict(fields | ({holder: body} if body else {}), message.pb()())


@pytest.mark.parametrize(
    ("kind", "example", "change"),
    [
        ("node", "dev", {}),
        ("node", "mnist", {}),
        ("queued", "mnist-pod", {}),
        ("queued", "dev", {"schedulingConfig": {"reserved": True}}),
        ("instance", "gpu", {"name": "slot"}),
        ("instance", "tpu7x", {}),
        (GROUP, "compute-pod", {}),
        (GROUP, "compute-pod", {"runSeconds": 1}),
        ("queued", "flex-start", {}),
        (MULTISLICE, "multislice", {}),
        (MULTISLICE, "flex-start", {"slices": 2}),
    ],
)
def test_every_request_of_the_supervisor_is_one_of_googles_messages(plan_of, kind, example, change):
    world, body = World(kind).up(), requested(plan_of(example)) | change
    plan = world.control.plan.get()
    body["labels"] |= world.body["labels"]
    plan.runs[0].machines[0].body.clear()
    plan.runs[0].machines[0].body.update(body)
    world.control.plan.put(plan)
    world.until_state("running")
    world.destroy()
    parsed = {method: parse(method, target, sent) for _, method, _, target, sent in world.calls}
    assert set(parsed) == {"GET", "POST", "PATCH", "DELETE"}
    if kind == "queued" and parsed["POST"]:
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
    with pytest.raises(KeyError):
        parse("POST", "/v2alpha1/projects/p/queuedResources", {"tpu": {"nodeSpec": [{"multisliceParams": {}}]}})

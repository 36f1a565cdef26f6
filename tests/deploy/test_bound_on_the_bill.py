"""What is refused before it can cost much: a large stack without a budget, and a request that would pass a grant."""

import json
import types

import pytest

from tpustack.cloud.api import Api, ApiError
from tpustack.deploy.checks import grant
from tpustack.deploy.requests import prepare
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import Problems
from tpustack.spec.warnings import stack_warnings

ZONE = "us-central1-a"
TEN = list(range(10))
GRANT = {"expires": "2099-01-31", "grants": [{"zone": ZONE, "type": "v5e", "chips": 16, "spot": True}]}
FREE = {"trc": GRANT, "spot": True}


@pytest.fixture
def stack(tmp_path):
    def stack(**settings):
        config = {"gcp:project": "some-project", "gcp:zone": ZONE, "accelerator": "v5e-4", "run": "echo $PARAMS"}
        config = {key: value for key, value in (config | settings).items() if value is not None}
        (tmp_path / "Pulumi.exp.yaml").write_text(json.dumps({"config": config}))
        return load(stackfile.read_stack(tmp_path, "exp"))

    return stack


TWO_STAGES = {"one": {"run": "true"}, "two": {"run": "true", "after": ["one"]}}


@pytest.mark.parametrize(
    ("settings", "worst_case"),
    [
        ({"accelerator": "v5e-256"}, "$7,372.80 if its run uses all of maxDuration, which is 1d"),
        ({"accelerator": "v5p-12288"}, "$619,315.20"),
        ({"accelerator": "v5e-8", "sweep": {"a": TEN, "b": TEN, "c": TEN}}, "$230,400.00 if each of its 1,000 runs"),
        ({"accelerator": "v5e-32", "run": None, "stages": TWO_STAGES}, "$1,843.20 if each stage"),
        ({"accelerator": ["v5e-4", "v5e-64"]}, "$1,843.20"),
        ({"hourlyPrice": 100.01, "maxDuration": "10h"}, "$1,000.10"),
    ],
)
def test_a_worst_case_above_a_thousand_dollars_needs_a_budget(stack, settings, worst_case):
    with pytest.raises(Problems, match="maxCost: is missing") as refused:
        prepare(stack(**settings), None, print)
    assert worst_case in str(refused.value)
    assert prepare(stack(**settings, maxCost=10**6), None, print).requests


@pytest.mark.parametrize(
    "settings",
    [
        {"hourlyPrice": 100, "maxDuration": "10h"},
        {"accelerator": "v5e-256", "maxDuration": "3h"},
        {"accelerator": "v5e-16", "maxDuration": "30d", **FREE},
        {"accelerator": "v5e-16", "maxDuration": "30d", "target": "local"},
    ],
)
def test_no_budget_is_needed_up_to_that_sum_or_where_no_machine_is_billed(stack, settings):
    assert prepare(stack(**settings), None, print).requests


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        (FREE, ["queued"]),
        ({**FREE, "queued": False}, ["node"]),
        ({"spot": True}, ["node"]),
        (
            {**FREE, "run": None, "stages": TWO_STAGES | {"one": {"run": "true", "accelerator": "cpu"}}},
            ["instance", "queued"],
        ),
    ],
)
def test_a_grant_is_asked_for_through_the_queue_unless_the_file_says_otherwise(stack, settings, kinds):
    loaded = stack(**settings, maxCost=100)
    assert [request.machine.kind for request in prepare(loaded, None, print).requests] == kinds
    warnings = " ".join(stack_warnings(loaded))
    assert ("queued" in warnings, "maxCost" in warnings) == ("queued" in settings, False)


class TpuApi(Api):
    """The listings of the TPU API."""

    def __init__(self, **listings):
        super().__init__(dict)
        self.listings = listings

    def call(self, method, service, path, query=None, body=None):
        if error := self.listings.get("error"):
            raise error
        return self.listings


def path_of(collection, name, zone=ZONE):
    return f"projects/some-project/locations/{zone}/{collection}/{name}"


def node(name, spot=True, zone=ZONE, **fields):
    body = {"acceleratorType": "v5litepod-4", "schedulingConfig": {"spot": spot}, "state": "READY"}
    return {"name": path_of("nodes", name, zone), **body, **fields}


def request(name, state, slices=1):
    """As Google shows it: the request says that it is spot, and its node does not."""
    spec = {"node": {"acceleratorType": "v5litepod-4"}}
    spec |= {"multisliceParams": {"nodeCount": slices}} if slices > 1 else {"nodeId": name}
    return {
        "name": path_of("queuedResources", name),
        "spot": {},
        "state": {"state": state},
        "tpu": {"nodeSpec": [spec]},
    }


def problems_with(loaded, **listings):
    return [each.message for each in grant.problems(loaded, types.SimpleNamespace(api=TpuApi(**listings)))]


@pytest.mark.parametrize(
    ("nodes", "requests"),
    [
        ([node("a"), node("b")], []),
        ([node("a")], [request("b", "WAITING_FOR_RESOURCES")]),
        ([], [request("a", "WAITING_FOR_RESOURCES", slices=2)]),
        ([node("a"), node("b", spot=False, queuedResource="b")], [request("b", "ACTIVE")]),
        ([node("a"), node("b", queuedResource="b")], [request("b", "ACTIVE")]),
    ],
)
def test_chips_that_others_hold_or_wait_for_are_not_free_and_count_once(stack, nodes, requests):
    (problem,) = problems_with(stack(**FREE, sweep={"seed": [1, 2, 3]}), nodes=nodes, queuedResources=requests)
    assert "has 8 of its 16 v5e chips left, and this stack would use 12" in problem
    assert "Set maxParallel: 2" in problem
    assert problems_with(stack(**FREE, sweep={"seed": [1, 2]}), nodes=nodes, queuedResources=requests) == []


def test_only_other_stacks_tpus_on_the_same_line_count(stack):
    loaded = stack(**FREE, accelerator="v5e-16")
    nodes = [
        node("ours", labels=loaded.names.labels),
        node("on-demand", spot=False),
        node("elsewhere", zone="us-west4-a"),
        node("newer", acceleratorType="v6e-4"),
        node("unknown", acceleratorType="v99-4"),
    ]
    assert problems_with(loaded, nodes=nodes) == []
    assert len(problems_with(loaded, nodes=[*nodes, node("theirs")])) == 1


def test_a_grant_that_cannot_be_counted_is_not_taken_for_free(stack):
    loaded = stack(**FREE)
    assert problems_with(loaded, error=ApiError(403, "the API is off")) == []
    assert problems_with(loaded, unreachable=["us-west4-a"]) == []
    assert "did not answer" in problems_with(loaded, unreachable=[ZONE])[0]
    with pytest.raises(ApiError):
        problems_with(loaded, error=ApiError(503, "down"))

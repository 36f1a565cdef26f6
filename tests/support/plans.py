"""Reading a recorded plan, which is a list of (type, name, inputs)."""

import json

import pytest

from tpustack.cli.common import examples
from tpustack.rehearsal.provider import kinds

every_example = pytest.mark.parametrize("example", examples())


def of(plan, token):
    return [inputs for kind, _, inputs in plan if kind == token]


def record_of(plan):
    """The plan.json that the supervisor would read."""
    (content,) = (inputs["content"] for inputs in of(plan, kinds.OBJECT) if inputs["name"] == "plan.json")
    return json.loads(content)


def requested(plan):
    """The body of the supervisor's request for the first run's machine."""
    return record_of(plan)["runs"][0]["machines"][0]["body"]

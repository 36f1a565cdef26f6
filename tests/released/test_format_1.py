"""What the first release stored still opens. The files in format-1/ were written by it, during a live run."""

import json
from pathlib import Path

import pytest

from tests.support.lifecycle import HOLD
from tpustack.components.dynamic import _GuardProvider
from tpustack.deploy import machine
from tpustack.deploy.requests import prepare
from tpustack.record import codec
from tpustack.record.ledger import Ledger, Status
from tpustack.record.plan import Index, Plan
from tpustack.record.reports import Heartbeat
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

FOLDER = Path(__file__).parent / "format-1"
KINDS = {"plan": Plan, "ledger": Ledger, "status": Status, "index": Index, "heartbeat": Heartbeat}


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", KINDS)
def test_a_record_opens_whole(name):
    content = (FOLDER / f"{name}.json").read_bytes()
    assert codec.load(KINDS[name], content)


@pytest.mark.slow
def test_an_upgrade_keeps_the_run_and_does_not_replace_its_guard(project):
    project.file("Pulumi.yaml", "name: upg\n")
    project.write(run=HOLD + """; echo '{"score": 2}' > "$MODEL_DIR/result.json\"""", maxCost=50)
    stack = load(stackfile.read_stack(project.root, "exp"))
    (request,) = prepare(stack, None, print).requests
    assert list(codec.load(Plan, (FOLDER / "plan.json").read_bytes()).requests()) == [request.id]
    old = json.loads((FOLDER / "guard.json").read_text())
    slots = json.dumps(machine.slots_of(stack), default=vars)
    new = old | {"slots": slots, "machine": machine.shapes(stack, [request.machine]), "candidates": "{}"}
    assert not _GuardProvider().diff("id", old, new).replaces

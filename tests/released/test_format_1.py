"""What earlier releases stored still opens. Each wrote the files in its folder here, during a live run."""

import json
from pathlib import Path

import pytest

from tpustack.deploy import machine
from tpustack.deploy.requests import prepare
from tpustack.record import codec
from tpustack.record.candidate import Candidate
from tpustack.record.ledger import Board, Ledger, Status
from tpustack.record.plan import Index, Place, Plan
from tpustack.record.reports import Heartbeat
from tpustack.runs import guard_inputs
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

FOLDER = Path(__file__).parent
FIRST, LAST = "c9ea74d", "3152391"
KINDS = {"plan": Plan, "ledger": Ledger, "status": Status, "board": Board, "index": Index, "heartbeat": Heartbeat}
RECORDS = [(path.parent.name, path.stem) for path in sorted(FOLDER.glob("*/*.json")) if path.stem in KINDS]


def stored(release, name):
    return json.loads((FOLDER / release / f"{name}.json").read_text())


def opened(release, name):
    """It is written again first, as the next tick does."""
    kind = KINDS[name]
    return codec.load(kind, codec.dump(codec.load(kind, (FOLDER / release / f"{name}.json").read_bytes())))


@pytest.mark.parametrize(("release", "name"), RECORDS)
def test_a_record_opens_and_is_then_stored_as_format_2(release, name):
    assert (stored(release, name)["format"], json.loads(codec.dump(opened(release, name)))["format"]) == (1, 2)


@pytest.mark.parametrize("release", [FIRST, LAST])
def test_a_run_keeps_its_state_time_and_cost(release):
    old, run = stored(release, "status"), opened(release, "status").history
    assert (run.state, round(run.seconds, 1), round(run.cost, 4)) == ("running", old["machine_seconds"], old["cost"])
    ledger = opened(release, "ledger")
    assert round(ledger.cost, 4) == old["cost"] > 0
    assert [held.id for held, _ in ledger.holders().values()] == [run.id]


def test_a_slot_is_where_it_had_moved_and_its_lease_has_its_candidate():
    ledger = opened(LAST, "ledger")
    ((_, attempt),), (slot,) = ledger.holders().values(), ledger.slots
    assert attempt.lease.candidate == Candidate("v5e-4", "us-west4-a", "spot", "tpu")
    assert (slot.place, ledger.home) == (Place("node", "us-west4-a"), Place("node", "us-central1-a"))
    assert (ledger.kinds, ledger.zones) == (["instance", "node"], ["us-central1-a", "us-west4-a"])


def test_a_sweeps_plan_keeps_each_runs_candidates_jobs_and_parameters():
    requests, (old,) = opened(LAST, "plan").requests(), stored(LAST, "plan")["runs"]
    assert list(requests) == opened(LAST, "index").runs
    for seed, request in enumerate(requests.values(), 1):
        assert [each.body for each in request.machines] == [each["body"] for each in (old["machine"], *old["others"])]
        assert request.machines[1].candidate == Candidate("l4", "us-central1-a", "spot", "compute")
        jobs = [request.on(each).job for each in request.machines[:2]]
        assert [(job.device_kind, job.params) for job in jobs] == [("tpu", {"seed": seed}), ("gpu", {"seed": seed})]


def test_an_old_guard_knows_the_buckets_of_its_other_regions():
    assert guard_inputs.seed_of(stored(LAST, "guard")).uses == ["stack-us-west4"]


@pytest.mark.slow
def test_an_upgrade_from_the_first_release_keeps_the_run_and_does_not_replace_its_guard(project):
    project.file("Pulumi.yaml", "name: upg\n")
    project.write(run=stored(FIRST, "plan")["runs"][0]["job"]["run"], maxCost=50)
    stack = load(stackfile.read_stack(project.root, "exp"))
    (request,) = prepare(stack, None, print).requests
    assert list(opened(FIRST, "plan").requests()) == [request.id]
    new = guard_inputs.inputs_of(machine.seed_of(stack, machine.slots_of(stack)), stack.control, local=True)
    assert not guard_inputs.replacing(stored(FIRST, "guard"), new)

"""How a sweep's runs are compared, and what a preview says of them."""

import pytest

from tests.support.project import STACK
from tpustack.deploy import machine
from tpustack.deploy.checks.preflight import Preflight
from tpustack.deploy.requests import prepare
from tpustack.deploy.rollout import Rollout
from tpustack.record.attempt import Attempt
from tpustack.record.lease import Lease
from tpustack.record.ledger import Ledger, Run, Status
from tpustack.runs import table
from tpustack.runs.views import RunView
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput


def view(name, result=None, metrics=(), **values):
    return RunView(Status.of("stack", Run(name, metrics=dict(metrics))), None, result, values)


VIEWS = [
    view("waiting", seed=10),
    view("worse", {"test_loss": 0.9, "test_accuracy": 0.5, "note": "text"}, {"loss": 0.1, "step": 5}, seed=9),
    view("diverged", {"test_loss": "NaN"}, seed="none"),
    view("better", {"test_loss": 0.2, "test_accuracy": 0.8}, {"loss": 0.3, "steps_per_second": 4}, seed=2),
]


@pytest.mark.parametrize(
    ("by", "reverse", "order"),
    [
        (None, False, "better worse waiting diverged"),
        ("test_loss", False, "better worse waiting diverged"),
        ("loss", False, "worse better waiting diverged"),
        ("test_accuracy", True, "worse better waiting diverged"),
        ("seed", False, "better worse waiting diverged"),
    ],
)
def test_the_best_run_comes_first_and_those_without_the_figure_last(by, reverse, order):
    assert " ".join(each.status.id for each in table.ordered(VIEWS, by, reverse)) == order


@pytest.mark.parametrize("reverse", [False, True])
def test_a_run_whose_loss_became_nan_is_shown_as_that_and_comes_last(reverse):
    views = [view("diverged", {"loss": "NaN"}, {"loss": 0.1}), view("waiting"), view("good", {"loss": 0.5})]
    rows = table.rows(table.ordered(views, "loss", reverse), ["loss"])
    assert [(row[0], row[3]) for row in rows[1:]] == [("good", "0.5"), ("waiting", ""), ("diverged", "nan")]


def test_the_columns_are_what_was_asked_for_then_final_results_and_speeds_where_machines_are_compared():
    assert table.columns(VIEWS, []) == ["test_accuracy", "test_loss", "loss"]
    assert table.columns(VIEWS, ["steps_per_second", "cost"]) == ["steps_per_second", "test_accuracy", "test_loss"]
    assert table.columns([*VIEWS, view("on", accelerator="l4")], [])[-1] == "steps_per_second"
    with pytest.raises(BadInput, match="Did you mean test_loss"):
        table.columns(VIEWS, ["tets_loss"])


def loaded(project, **settings):
    project.write(disk=None, run="echo $PARAMS", **settings)
    return load(stackfile.read_stack(project.root, STACK))


def test_a_preview_warns_of_a_removed_value_and_a_changed_machine_but_not_of_an_added_value(project):
    def warnings(seeds, **changes):
        after = loaded(project, sweep={"seed": seeds}, **changes)
        return Rollout(after, project.cloud, prepare(after, None, print), found).warnings()

    before = loaded(project, sweep={"seed": [1, 2]})
    plan, slots = (
        prepare(before, None, print).plan(before, "e", [], project.cloud.timeouts, False),
        machine.slots_of(before),
    )
    runs = [
        Run(
            run_id,
            "running",
            attempts=[Attempt(1, Lease(slot.name, "e", 1, 0, 0, shape=plan.runs[0].machine.shape), [None])],
        )
        for run_id, slot in zip(plan.requests(), slots, strict=True)
    ]
    ledger = Ledger("stack", "e", before.bucket, slots, {run.id: run for run in runs})
    found = Preflight(ledger=ledger, plan=plan)
    assert warnings([3, 2, 1]) == warnings([1, 2], maxParallel=1) == []
    (removed,) = warnings([1])
    assert f"The job has changed, so this ends run {runs[1].id}" in removed
    assert runs[0].id not in removed
    assert "The machine changed, so this ends run" in warnings([1, 2], spot=True)[0]

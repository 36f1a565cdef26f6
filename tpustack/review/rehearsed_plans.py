"""A plan with no cloud and no state: what a stack declares on the stand-in, before and after a change."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tpustack.deploy.requests import Launch, prepare
from tpustack.record import buckets, codec
from tpustack.record.plan import Request
from tpustack.record.timeouts import Timeouts
from tpustack.rehearsal.provider import kinds, seed_resources
from tpustack.review import previews
from tpustack.review.report import ResourceChange, StackReview
from tpustack.runs import guard_inputs
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import BadInput
from tpustack.spec.warnings import stack_warnings
from tpustack.workspace import folders, pulumi_cli, rehearsal_process
from tpustack.workspace.connection import connect

PROGRAM = """\
from pathlib import Path

from tpustack.components.program import main
from tpustack.review.rehearsed_plans import on_stand_in
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

main(on_stand_in(load(stackfile.read_file(Path({path!r}), Path({root!r})), lenient=True)))
"""
Declared = dict[str, dict[str, Any]]  # each resource's state, by URN


@dataclass
class Planned:
    resources: Declared = field(default_factory=dict)
    runs: dict[str, Request] = field(default_factory=dict)  # by id
    notes: list[str] = field(default_factory=list)


def on_stand_in(stack: Experiment) -> Experiment:
    """Nothing will run, so unlike in a rehearsal nothing is cut down."""
    changes = {"target": "local", "resume_from": None}
    runs = tuple(replace(run, settings=run.settings.model_copy(update=changes)) for run in stack.runs)
    stages = tuple(map(on_stand_in, stack.stages))
    return replace(stack, settings=stack.settings.model_copy(update=changes), runs=runs, stages=stages)


def rehearse(before: Experiment | None, after: Experiment, review: StackReview) -> None:
    """Adds the plan to `review`. Raises BadInput."""
    old, new = Planned(), _plan(after)
    review.notes += new.notes
    try:
        old = _plan(before) if before else old
    except BadInput:
        review.notes.append("It could not be planned before this change, so it is treated as new.")
    review.changes = list(difference(old.resources, new.resources))
    made_up = on_stand_in(after).names.base  # from the rehearsal's own project
    for change in review.changes:
        change.name = change.name.replace(made_up, after.names.base)
    if not (before and old.runs):
        return
    resumed = [{run.settings.resume_from for run in stack.runs} for stack in (before, after)]
    if again := dict.fromkeys(run.stage for run in new.runs.values() if run.stage and run.id not in old.runs):
        review.notes.append(f"These stages would run: {', '.join(again)}. The others keep their results.")
    replaces_guard = any((each.type, each.action) == ("Guard", "replace") for each in review.changes)
    if (ended := old.runs.keys() - new.runs) or resumed[0] != resumed[1]:
        which = f"{len(ended):,} of its {len(old.runs):,} runs" if ended and len(old.runs) > 1 else "its run"
        review.ends_runs.append(f"Code, params, data or framework changed, so this ends {which}, if live.")
    elif replaces_guard or any(_may_lose_its_machine(run, new.runs[run.id]) for run in old.runs.values()):
        review.ends_runs.append(
            "The machine changes, so a live run is moved to a new one and resumes from its checkpoint."
        )


def _plan(stack: Experiment) -> Planned:
    rehearsed = on_stand_in(stack)
    with tempfile.TemporaryDirectory(prefix="plan-", dir=folders.cache()) as folder:
        root = Path(folder).resolve()
        (root / "Pulumi.yaml").write_text(pulumi_cli.PROJECT_FILE.format(name="tpustack"))
        (root / "__main__.py").write_text(PROGRAM.format(path=str(stack.file.path), root=str(stack.file.root)))
        try:
            pulumi, cloud = pulumi_cli.Pulumi(root, isolated=True, scratch=True), connect(True, root)
            pulumi.select("plan")
            seed_resources.create_existing(rehearsed, cloud)
            versions = (version for part in rehearsed.parts for version in part.secrets.values())
            for secret in (version.partition("/versions/")[0] for version in versions):
                cloud.api.call("POST", "secretmanager", f"/v1/{secret}:addVersion", body={"payload": {"data": "eA=="}})
            preview = previews.run(pulumi, "plan")
            launch = prepare(rehearsed, cloud, lambda message: None) if stack.has_job else None
        finally:
            rehearsal_process.shut_down(root)
    of_the_stand_in = set(stack_warnings(rehearsed))  # the real stack's warnings are reported with its check
    notes = [note for note in preview.notes if note not in of_the_stand_in]
    planned = Planned({step["urn"]: step["newState"] for step in preview.steps}, notes=notes)
    if launch:
        planned.runs = {request.id: request for request in launch.requests}
        _reveal_records(planned.resources, rehearsed, launch, cloud.timeouts)
    return planned


def _reveal_records(resources: Declared, stack: Experiment, launch: Launch, timeouts: Timeouts) -> None:
    """A preview hides what an object holds, and a new limit changes nothing else."""
    records = {
        buckets.PLAN: launch.plan(stack, "", [], timeouts, pulumi_launches=False),
        **{buckets.request_name(request.id): request for request in launch.requests},
    }
    for inputs in (state["inputs"] for state in resources.values() if state["type"] == kinds.OBJECT):
        if inputs["name"] in records:
            inputs["content"] = codec.dump(records[inputs["name"]])


def _is_replaced(token: str, olds: dict[str, Any], news: dict[str, Any]) -> bool:
    if token.endswith(":Guard"):
        return bool(guard_inputs.replacing(olds, news))
    return token in kinds.KINDS and bool(kinds.replacing(token, olds, news))


def _may_lose_its_machine(old: Request, new: Request) -> bool:
    return any(new.machine_with(each.shape) is None for each in old.machines)


def difference(old: Declared, new: Declared) -> Iterator[ResourceChange]:
    for urn, state in new.items():
        if urn not in old:
            yield previews.change("create", state, [])
            continue
        olds, news = old[urn].get("inputs", {}), state.get("inputs", {})
        if fields := kinds.changed(olds, news):
            yield previews.change("replace" if _is_replaced(state["type"], olds, news) else "update", state, fields)
    yield from (previews.change("delete", state, []) for urn, state in old.items() if urn not in new)

"""What a preview says when going ahead would cut a live run short."""

import time
from collections.abc import Iterator

from tpustack.deploy.checks.preflight import Preflight
from tpustack.deploy.requests import Launch
from tpustack.record.buckets import Results
from tpustack.record.ledger import ENDED, Run
from tpustack.record.plan import Limits, Request, Slot
from tpustack.runs.views import RunView
from tpustack.supervisor.rules.budget import Budget

NAMED = 3


def _changed(old: Request | None, new: Request) -> str:
    named = {
        "a file of the code": ("code",),
        "params or sweep": ("params",),
        "data": ("inputs",),
        "run, setup, apt or env": ("run", "setup", "apt", "env"),
        "the framework or Python": ("framework", "framework_version", "python"),
        "resumeFrom": ("resume_from",),
    }
    found = [
        name
        for name, fields in named.items()
        if old and any(getattr(old.job, field) != getattr(new.job, field) for field in fields)
    ]
    return f"The job has changed ({'; '.join(found)})" if found else "The job has changed"


def loses_a_candidate(old: Request, new: Request) -> bool:
    return any(new.machine_with(each.shape) is None for each in old.machines)


def run_ending_warnings(
    launch: Launch, limits: Limits, slots: list[Slot], found: Preflight, results: Results
) -> Iterator[str]:
    if found.ledger is None:
        return
    wanted = {request.id: request for request in launch.requests}
    before = found.plan.requests() if found.plan else {}
    live = sorted(
        (run for run in found.ledger.runs.values() if run.state not in ENDED), key=lambda run: not run.current
    )

    def where(runs: list[Run]) -> str:
        def one(run: Run) -> str:
            step = RunView.read(results.run(run.id), run.id).metrics.get("step")
            return f"run {run.id} " + (f"while it is {run.state}" if step is None else f"at step {step:,.0f}")

        more = f" and {len(runs) - NAMED:,} more" if len(runs) > NAMED else ""
        return ", ".join(map(one, runs[:NAMED])) + more

    if ended := [run for run in live if run.id not in wanted and not run.awaited_stage]:
        first, successors = ended[0], [each for each in launch.requests if each.stage == ended[0].stage]
        changed = _changed(before.get(first.id), (successors or launch.requests)[0])
        if len(successors) == 1 == sum(run.stage == first.stage for run in live):
            line = f" to the stage {first.stage}:\n  resumeFrom" if first.stage else ":\n  tpustack:resumeFrom"
            yield (
                f"{changed}, so this ends {where([first])} and starts "
                f"{successors[0].id}. To resume from its checkpoint, add{line}: {first.id}"
            )
        else:
            yield f"{changed}, so this ends {where(ended)}. Their checkpoints stay."
    kept = [run for run in live if run.id in wanted and run.id in before and run.current]
    staying = {slot.identity for slot in slots}
    reshaped = any(loses_a_candidate(before[run.id], wanted[run.id]) for run in kept)
    if kept and (reshaped or any(slot.identity not in staying for slot in found.ledger.slots)):
        old, new = (each[kept[0].id].machine.candidate for each in (before, wanted))
        why = f"It was {old}, and will be {new}" if old != new else "One of its settings or candidates is different"
        yield f"The machine changed, so this ends {where(kept)} for now. {why}. It resumes from its last checkpoint."
    budget = Budget(limits, time.time(), found.ledger.cost)
    over = {run.id: reached for run in live if run.id in wanted and (reached := budget.exceeded(run))}
    if over:
        reached = next(iter(over.values()))
        runs = [run for run in live if run.id in over]
        yield f"With this {reached.setting}, {reached.sentence}, so this ends {where(runs)}."

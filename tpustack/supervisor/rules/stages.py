"""Holds a stage's runs back until the stages before it have succeeded."""

from __future__ import annotations

from tpustack.record.ledger import ENDED, SUCCEEDED, Ledger, Run
from tpustack.record.plan import Request
from tpustack.supervisor.rules import transitions


def follow_stages(ledger: Ledger, requests: dict[str, Request]) -> None:
    """Edits the runs of `ledger`, which is the decision's own copy."""
    staged = [(ledger.runs[request.id], request) for request in requests.values() if request.stage]
    for run, request in staged:
        has_machine = run.current is not None and run.current.open
        is_waiting = run.state not in ENDED and not has_machine and not run.files.finished
        _wait_for(run, next(iter(unfinished_stages(ledger, request)), None) if is_waiting else None)
    active = {run.stage for run, _ in staged if run.state not in ENDED and not run.awaited_stage}
    for run, _ in staged:
        if active - {run.stage}:  # keepAlive must not hold one stage's machine during another stage
            transitions.end_hold(run)


def unfinished_stages(ledger: Ledger, request: Request) -> list[Run]:
    earlier = (ledger.runs[run_id] for run_id in request.after)
    return [run for run in earlier if run.state != SUCCEEDED]


def _wait_for(run: Run, earlier: Run | None) -> None:
    if earlier is None:
        if run.awaited_stage and run.state not in ENDED:
            run.reason = ""
        run.awaited_stage, run.held_up = "", False
        return
    run.awaited_stage, run.held_up = earlier.stage, earlier.state in ENDED
    if run.held_up:
        run.reason = f"it is held up by the stage {earlier.stage} ({earlier.state})"
    else:
        run.reason = f"it starts after the stage {earlier.stage}"

"""Holds a stage's runs back until the stages before it have succeeded."""

from __future__ import annotations

from tpustack.record import ranking
from tpustack.record.ledger import ENDED, LIMIT, STOPPED, Ledger, Run
from tpustack.record.plan import Request
from tpustack.supervisor.rules import transitions

_Readiness = tuple[Run | None, dict[str, str]]  # the run to wait for, or else the best run of each search


def follow_stages(ledger: Ledger, requests: dict[str, Request]) -> None:
    """Edits the runs of `ledger`, which is the decision's own copy."""
    staged = [(ledger.runs[request.id], request) for request in requests.values() if request.stage]
    _share_choices(staged)
    readiness: dict[tuple[str, ...], _Readiness] = {}  # the runs of a sweep all wait for the same ones
    for run, request in staged:
        is_waiting = run.state not in ENDED and not run.open_attempt and not run.files.finished
        if not is_waiting:
            _wait_for(run, None)
            continue
        key = (*request.after, *run.best_runs)
        if key not in readiness:
            readiness[key] = _readiness(ledger, request)
        earlier, best_runs = readiness[key]
        _wait_for(run, earlier)
        run.best_runs = best_runs | run.best_runs  # a run must resume with the input that it started with
    active = {run.stage for run, _ in staged if run.state not in ENDED and not run.awaited_stage}
    for run, _ in staged:
        if active - {run.stage}:  # keepAlive must not hold one stage's machine during another stage
            transitions.end_hold(run)


def unfinished_stages(ledger: Ledger, request: Request) -> list[Run]:
    return ranking.awaited((ledger.runs[run_id] for run_id in request.after), ledger.runs[request.id].best_runs)


def _share_choices(staged: list[tuple[Run, Request]]) -> None:
    """All that read a search get the same run, even if a pruned one has been continued and has overtaken it."""
    readers = [(run, each) for run, request in staged for each in request.job.inputs if each.best_of]
    chosen = {each.stand_in: run.best_runs[each.best_of] for run, each in readers if each.best_of in run.best_runs}
    for run, each in readers:
        if each.stand_in in chosen and each.best_of not in run.best_runs:
            run.best_runs = run.best_runs | {each.best_of: chosen[each.stand_in]}


def _readiness(ledger: Ledger, request: Request) -> _Readiness:
    if unfinished := unfinished_stages(ledger, request):
        return unfinished[0], {}
    stages = ranking.by_stage(ledger.runs[run_id] for run_id in request.after)
    return None, {stage: best.id for stage, runs in stages.items() if (best := ranking.best(runs))}


def _wait_for(run: Run, earlier: Run | None) -> None:
    if earlier is None:
        if run.awaited_stage and run.state not in ENDED:
            run.reason = ""
        run.awaited_stage, run.held_up = "", False
        return
    run.awaited_stage, run.held_up = earlier.stage, earlier.state in ENDED
    if run.held_up and earlier.search and earlier.state not in (LIMIT, STOPPED):
        run.reason = f"no run of the stage {earlier.stage} has succeeded with a finite {earlier.search.metric}"
    elif run.held_up:
        run.reason = f"it is held up by the stage {earlier.stage} ({earlier.state})"
    else:
        run.reason = f"it starts after the stage {earlier.stage}"

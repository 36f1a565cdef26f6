"""What follows for a run from the copy of its files between regions."""

from __future__ import annotations

from tpustack.record.ledger import ENDED, INTERRUPTED, LIMIT, Ledger, Run
from tpustack.record.plan import HOME, Request
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor.regions.egress import Egress
from tpustack.supervisor.rules import transitions
from tpustack.supervisor.rules.verdict import SUCCESS, Verdict
from tpustack.supervisor.slots.candidates import Cooler
from tpustack.supervisor.slots.dispatch import awaited_run

RAISE_IT = "Raise `maxEgress` and run `pulumi up`. `tpustack pull` works now, and `pulumi destroy` copies them home."


def follow_moves(ledger: Ledger, requests: dict[str, Request], now: float, elapsed: float, timeouts: Timeouts) -> None:
    """Edits the runs of `ledger`, which is the decision's own copy."""
    egress, cooler = Egress(ledger, requests), Cooler(ledger, now, timeouts)
    for run in ledger.runs.values():
        attempt = run.current
        if run.files.finished:
            _follow_way_home(run, egress, now)
        elif attempt and attempt.open and attempt.awaits_copy:
            _follow_copy(run, egress, cooler, now, timeouts)
        elif not attempt and run.state not in ENDED and run.id in requests and not run.awaited_stage:
            _explain_wait(ledger, requests[run.id], egress, elapsed)


def _follow_way_home(run: Run, egress: Egress, now: float) -> None:
    if run.files.bucket == HOME:
        run.note_files(finished=False)
        transitions.end(run, SUCCESS, now)
    elif egress.allows(run, HOME):
        if run.state == LIMIT or run.state not in ENDED:
            transitions.bring_home(run)
    elif run.state not in ENDED:
        reason = f"the job has finished in gs://{run.files.bucket}, but {egress.refusal(run, HOME)} (maxEgress)"
        transitions.end(run, Verdict(LIMIT, reason), now, "maxEgress")
        run.advice = RAISE_IT


def _follow_copy(run: Run, egress: Egress, cooler: Cooler, now: float, timeouts: Timeouts) -> None:
    """A machine that cannot get the run's files is given back."""
    lease, failing_since = run.attempts[-1].lease, run.files.failing_since
    if not egress.allows(run, lease.bucket):
        reason = f"{lease.zone} was given up: {egress.refusal(run, lease.bucket)}"
    elif failing_since is not None and lease.booted_at and now - max(failing_since, lease.booted_at) > timeouts.boot:
        reason = f"{lease.zone} was given up: {run.files.progress}"
        cooler.failed(lease.candidate, run.files.progress)
    else:
        return
    transitions.recover(run, Verdict(INTERRUPTED, reason), now)


def _explain_wait(ledger: Ledger, request: Request, egress: Egress, elapsed: float) -> None:
    """For a run that asks for no machine because of its files."""
    run = ledger.runs[request.id]
    if source := awaited_run(ledger, request):
        why = "they are being copied" if egress.allows(source, HOME) else egress.refusal(source, HOME)
        run.reason = f"the files of {source.id} (resumeFrom) are not at home: {why}"
    elif not any(egress.allows(run, each.bucket) for each in request.machines):
        run.reason = f"no candidate can be used: {egress.refusal(run, request.machine.bucket)}"
    else:
        return
    run.waited += elapsed

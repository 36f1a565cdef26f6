"""What will become of a machine that is up, when `pulumi up` starts a new run."""

from dataclasses import dataclass

from tpustack.deploy.checks.preflight import Preflight
from tpustack.deploy.checks.preview_warnings import why_all_go
from tpustack.record import ranking
from tpustack.record.buckets import Results
from tpustack.record.lease import Lease
from tpustack.record.ledger import ENDED, LIMIT, Run
from tpustack.record.plan import Request
from tpustack.spec.experiment import Experiment
from tpustack.supervisor.slots.handover import fitting


@dataclass(frozen=True)
class Reuse:
    is_kept: bool
    sentence: str


def predict(
    stack: Experiment, requests: list[Request], found: Preflight, going: list[str], results: Results
) -> Reuse | None:
    """None if no machine becomes free, or no run is waiting for one. `going` is what replaces the Guard."""
    if found.ledger is None:
        return None
    wanted = {request.id for request in requests}
    freed = [
        (run, attempt.lease)
        for run, attempt in found.ledger.holders().values()
        if attempt.wants_machine and (run.id not in wanted or not attempt.open)
    ]
    if not freed:
        return None
    runs = results.runs_known_to(found.ledger, wanted)
    starting = [each for each in requests if _would_start(runs.get(each.id)) and _is_next(each, runs)]
    if not starting:
        return None
    last, lease = freed[0]
    subject = f"The machine of run {last.id}" if len(freed) == 1 else f"Each of the {len(freed)} machines that are up"
    if why := _why_not(stack, lease, starting, going):
        return Reuse(False, f"{subject} is replaced, because {why}.")
    successor = f"run {starting[0].id}" if len(starting) == 1 else "the next runs"
    return Reuse(True, f"{subject} is kept for {successor}, because the machine's settings are the same.")


def _would_start(run: Run | None) -> bool:
    if run is None:
        return True
    return not run.open_attempt and (run.state not in ENDED - {LIMIT} or run.resumes_on_up)


def _is_next(request: Request, runs: dict[str, Run]) -> bool:
    return not ranking.awaited(runs.get(run_id) or Run(run_id) for run_id in request.after)


def _why_not(stack: Experiment, lease: Lease, starting: list[Request], going: list[str]) -> str:
    machines = [machine for request in starting for machine in request.machines]
    if not stack.settings.reuse_machine:
        return "reuseMachine is false"
    if not any(request.machine_with(lease.shape) for request in starting):
        if lease.candidate in (each.candidate for each in machines):
            return "its runtime, disk, network or another of its settings has changed"
        return f"it is {lease.candidate}, and the next run needs {machines[0].candidate}"
    if not any(fitting(request, lease) for request in starting):
        return "it runs the agent of another version of tpustack"
    if going:
        return why_all_go(going)
    return "" if lease.reusable else "it may be faulty"

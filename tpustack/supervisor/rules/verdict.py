"""Whether an attempt has ended, and why."""

from __future__ import annotations

from dataclasses import dataclass, field

from tpustack.formatting import format_duration
from tpustack.machines.driver import ABSENT, DELETING, IN_QUEUE, LOST, UP
from tpustack.record.attempt import Attempt
from tpustack.record.lease import Refusal
from tpustack.record.ledger import FAILED, INTERRUPTED, STALLED, STOPPED, SUCCEEDED, Run
from tpustack.record.plan import Limits
from tpustack.record.reports import CANCELLED
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor.observation import Reports, SlotView

READ_LOGS = "Read `tpustack logs`. Then fix the cause and run `pulumi up`, or try again with `tpustack retry`."


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reason: str
    advice: str = ""
    tail: list[str] = field(default_factory=list)
    retryable: bool = False  # under maxRestarts
    bad_host: bool = False  # another machine may well do better, even if the job has never started


SUCCESS = Verdict(SUCCEEDED, "the job finished and its results are in the bucket", "Fetch them: `tpustack pull DIR`.")
NO_FILES = Verdict(
    SUCCEEDED, "the job finished and saved no files", "To keep a file, write it to `MODEL_DIR` or beside the code."
)


def advice_in_a_pool(run: Run, verdict: Verdict) -> str:
    """There `pulumi up` changes no job, and a command has to name its run."""
    if run.resumes_on_up:
        return "" if run.held_up else "It resumes when `pulumi up` deploys the pool again."
    retry = f"`tpustack retry --run {run.id}`"
    return {
        SUCCEEDED: verdict.advice if run.saved_nothing else f"Fetch them: `tpustack pull DIR --run {run.id}`.",
        FAILED: f"Read `tpustack logs --run {run.id}`. Then submit a corrected job, or try again with {retry}.",
        STALLED: f"If the job needs more time, add `--set stallTimeout=TIME` or `--set idleTimeout=TIME` to {retry}.",
        STOPPED: f"Resume from the last checkpoint with {retry}.",
    }.get(verdict.outcome, verdict.advice)


def success_of(run: Run) -> Verdict:
    return NO_FILES if run.saved_nothing else SUCCESS


def succeeded(reports: Reports | None) -> bool:
    return reports is not None and reports.results_saved


def refused(refusal: Refusal, candidates: int) -> Verdict:
    advice = (
        "Fix that in the project and run `tpustack retry`. Or choose another zone or accelerator, "
        "run `pulumi up`, and then `tpustack retry`."
    )
    what = "the machine" if candidates == 1 else f"all {candidates} candidates, the last with"
    return Verdict(FAILED, f"Google Cloud refused {what}: {refusal.message}", advice)


def judge(attempt: Attempt, view: SlotView, limits: Limits, now: float, timeouts: Timeouts) -> Verdict | None:
    """A job that dies with its machine may still report a failure, so a lost machine is looked for first."""
    machine, booted_at = view.machine, attempt.lease.booted_at
    if booted_at is None:
        return None
    if machine.state == LOST:
        why = machine.refusal.message if machine.refusal else machine.detail
        return Verdict(INTERRUPTED, f"the machine was preempted or lost ({why})")
    if machine.state in (ABSENT, DELETING):
        return Verdict(INTERRUPTED, "the machine was preempted or deleted")
    if machine.state == IN_QUEUE:
        return Verdict(INTERRUPTED, "the machine was taken back, and its request returned to the queue")
    if view.reports is None:
        return None
    found = _from_exits(view.reports)
    if not found and machine.state == UP:
        found = _from_silence(attempt, booted_at, view.reports, now, timeouts)
    return found or _from_stall(view.reports, limits) or _from_idleness(attempt, view.reports, limits)


def idle_seconds(reports: Reports) -> float:
    """Of the host that worked last. One that has not said counts as working."""
    working = [beat for beat, exit in zip(reports.heartbeats, reports.exits, strict=True) if not exit]
    return min((beat.idle_seconds if beat else 0.0 for beat in working), default=0.0)


def _host(index: int, reports: Reports) -> str:
    return f"worker {index}: " if len(reports.exits) > 1 else ""


def _from_exits(reports: Reports) -> Verdict | None:
    exits = sorted(((exit, index) for index, exit in enumerate(reports.exits) if exit), key=lambda pair: pair[0].at)
    for outcome in (INTERRUPTED, FAILED):
        for exit, index in exits:
            if exit.outcome == outcome:
                reason = _host(index, reports) + exit.reason
                return Verdict(outcome, reason, READ_LOGS, exit.tail, exit.retryable, exit.bad_host)
    if len(exits) < len(reports.exits):
        return None
    if any(exit.outcome == CANCELLED for exit, _ in exits):
        return Verdict(FAILED, "a host ended the attempt, and its report is gone", READ_LOGS, retryable=True)
    return Verdict(FAILED, "the job exited with 0, but its results are not in the bucket", READ_LOGS, retryable=True)


def _from_silence(
    attempt: Attempt, booted_at: float, reports: Reports, now: float, timeouts: Timeouts
) -> Verdict | None:
    for index, (heard, heartbeat, exit) in enumerate(
        zip(attempt.heard, reports.heartbeats, reports.exits, strict=True)
    ):
        if exit:
            continue
        if heard is None and now - booted_at > timeouts.boot:
            reason = (
                f"{_host(index, reports)}the agent did not report within {format_duration(timeouts.boot)} of the boot"
            )
            advice = (
                "The startup script failed, or the machine cannot reach the bucket. To see which, set `keepAlive`, run "
                "`pulumi up` and `tpustack retry`, then `tpustack ssh` and `sudo journalctl -u google-startup-scripts "
                "-u tpustack`."
            )
            return Verdict(FAILED, reason, advice, retryable=True, bad_host=True)
        if heard is not None and now - max(heard, booted_at) > timeouts.silence:
            reason = f"{_host(index, reports)}the host has been silent for {format_duration(now - heard)}"
            return Verdict(INTERRUPTED, reason, tail=heartbeat.tail if heartbeat else [])
    return None


def _from_stall(reports: Reports, limits: Limits) -> Verdict | None:
    """Measured between a host's own times, so that a late heartbeat is not taken for a stall."""
    beats = [beat for beat in reports.heartbeats if beat]
    working = [beat for beat, exit in zip(reports.heartbeats, reports.exits, strict=True) if beat and not exit]
    if limits.stall_timeout is None or not working or len(beats) < len(reports.heartbeats):
        return None
    if min(beat.at for beat in working) - max(beat.progress_at for beat in beats) <= limits.stall_timeout:
        return None
    reason = f"no new log line, metric or file for {format_duration(limits.stall_timeout)} (stallTimeout)"
    advice = (
        "If the job is only quiet, raise `stallTimeout` or set it to `off`, and run `pulumi up`. Then `tpustack retry`."
    )
    return Verdict(STALLED, reason, advice, working[0].tail)


def _from_idleness(attempt: Attempt, reports: Reports, limits: Limits) -> Verdict | None:
    if limits.idle_timeout is None or attempt.idle_seconds < limits.idle_timeout:
        return None
    reason = f"the accelerator did no work for {format_duration(limits.idle_timeout)} (idleTimeout)"
    advice = (
        "`tpustack plot` shows what the machine did. If the job needs that long to load or compile, raise "
        "`idleTimeout` and run `pulumi up`. Then `tpustack retry`."
    )
    return Verdict(STALLED, reason, advice, next((beat.tail for beat in reports.heartbeats if beat), []))

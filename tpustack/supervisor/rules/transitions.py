"""The changes of a run's state. Each edits the run that it is given, which is the decision's own copy."""

from __future__ import annotations

import copy

from tpustack.record.attempt import Attempt
from tpustack.record.ledger import (
    ENDED,
    FAILED,
    INTERRUPTED,
    LIMIT,
    RECOVERING,
    RUNNING,
    STALLED,
    STOPPED,
    WAITING,
    Run,
)
from tpustack.supervisor.rules.verdict import Verdict, advice_in_a_pool, success_of

BY_USER = Verdict(STOPPED, "`tpustack stop` was run", "Resume from the last checkpoint with `tpustack retry`.")
BY_STACK = Verdict(STOPPED, "the stack was destroyed or changed", "`pulumi up` with this run's settings resumes it.")
LEFT_THE_QUEUE = Verdict(STOPPED, "an earlier stage did not succeed; when that is retried, this one follows")
GAVE_WAY = Verdict(INTERRUPTED, "it found no capacity, and gave its turn to another job")


def editable(run: Run) -> Run:
    """A copy that shares only what never changes: earlier attempts, and the values that are replaced whole."""
    run = copy.copy(run)
    run.attempts = list(run.attempts)
    if run.attempts:
        last = run.attempts[-1] = copy.copy(run.attempts[-1])
        last.lease, last.heard = copy.copy(last.lease), list(last.heard)
    return run


def close(attempt: Attempt, verdict: Verdict, now: float) -> None:
    attempt.ended_at, attempt.outcome, attempt.reason = now, verdict.outcome, verdict.reason


def recover(run: Run, verdict: Verdict, now: float) -> None:
    """End the attempt, and keep the run for another."""
    close(run.attempts[-1], verdict, now)
    run.attempts[-1].lease.reusable = False
    run.state, run.reason, run.tail = RECOVERING, verdict.reason, verdict.tail


def give_way(run: Run, now: float) -> None:
    """For an attempt that has no machine."""
    state = run.state
    recover(run, GAVE_WAY, now)
    run.state = state


def forget_unused_attempt(run: Run) -> None:
    """Call before the next one is added. An attempt that never had a machine passes its number on."""
    last = run.attempts[-1] if run.attempts else None
    if last is None or last.lease.booted_at is not None:
        return
    has_given_way = last.reason == GAVE_WAY.reason and last.lease.is_answered and not any(last.heard)
    is_before_a_retry = last.number < max(run.fresh_from, run.previous_from)  # which has named the next number
    if (last.open or has_given_way) and not is_before_a_retry:
        run.attempts.pop()


def end(run: Run, verdict: Verdict, now: float, limit: str = "") -> None:
    if run.open_attempt:
        close(run.open_attempt, verdict, now)
    run.state, run.reason, run.advice, run.tail = verdict.outcome, verdict.reason, verdict.advice, verdict.tail
    run.resumes_on_up = verdict is BY_STACK or verdict is LEFT_THE_QUEUE
    if run.ticket:
        run.advice = advice_in_a_pool(run, verdict)
    if run.likely_cause and verdict.outcome in (FAILED, STALLED, LIMIT):
        run.advice = run.likely_cause
    run.limit, run.ended_at = limit, now
    run.endings += 1


def finish_away(run: Run, now: float) -> None:
    """The job has succeeded in another region. The run succeeds once its results are at home."""
    if run.attempts[-1].open:
        close(run.attempts[-1], success_of(run), now)
    run.note_files(finished=True, quotes={})
    if run.state not in ENDED:
        bring_home(run)


def bring_home(run: Run) -> None:
    run.state, run.reason = RUNNING, "the job has finished, and its results are being copied home"
    run.advice, run.tail, run.limit = "", [], ""


def reopen(run: Run, reason: str) -> None:
    run.state = RECOVERING if run.attempts else WAITING
    run.reason, run.advice, run.tail, run.limit = reason, "", [], ""
    run.resumes_on_up = False
    end_hold(run)


def discard_work(run: Run) -> None:
    """The next attempt starts from the beginning. Until then, the files can still be pulled."""
    run.fresh_from, run.metrics, run.not_finite = len(run.attempts) + 1, {}, {}
    run.readings, run.best_runs = None, {}
    if run.files.finished:
        run.note_files(finished=False)


def end_hold(run: Run) -> None:
    if run.current:
        run.current.lease.hold_until = None

"""The supervisor's rules. Nothing here reads a clock or makes a call: a tick is a function of what it observed."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from tpustack.record.ledger import (
    ENDED,
    FAILED,
    INTERRUPTED,
    LIMIT,
    RECOVERING,
    RUNNING,
    STALLED,
    STARTING,
    STOPPED,
    SUCCEEDED,
    WAITING,
    Attempt,
    Ledger,
    Run,
)
from tpustack.record.plan import Command, Limits, Request, Slot
from tpustack.supervisor import backstop, limits, verdict
from tpustack.supervisor.dispatch import dispatch
from tpustack.supervisor.fleet import ABSENT, COMING, GOING, UNKNOWN, UP
from tpustack.supervisor.limits import Budget
from tpustack.supervisor.observe import Observation, SlotView
from tpustack.supervisor.timeouts import Timeouts
from tpustack.supervisor.verdict import Verdict

NO_MACHINE = "no machine yet: "
MOST_METRICS = 16
BY_USER = Verdict(STOPPED, "`tpustack stop` was run", "Carry on from the last checkpoint with `tpustack retry`.")
BY_STACK = Verdict(STOPPED, "the stack was destroyed or changed", "`pulumi up` with this run's settings resumes it.")


@dataclass
class Actions:
    delete: list[Slot] = field(default_factory=list)
    arm: list[tuple[Slot, float]] = field(default_factory=list)
    create: list[tuple[Slot, Request]] = field(default_factory=list)


def decide(ledger: Ledger, seen: Observation, timeouts: Timeouts) -> Actions:
    """Bring `ledger` up to date, and say what to do once it has been stored."""
    return _Decision(ledger, seen, timeouts).make()


class _Decision:
    def __init__(self, ledger: Ledger, seen: Observation, timeouts: Timeouts) -> None:
        self.ledger, self.seen, self.timeouts = ledger, seen, timeouts
        self.now = max(seen.now, ledger.ticked_at or 0)
        self.elapsed = self.now - (ledger.ticked_at or self.now)
        self.plan = None if ledger.closed else seen.plan
        self.requests = self.plan.requests() if self.plan else {}
        self.actions = Actions()

    @property
    def limits(self) -> Limits:
        assert self.ledger.limits, "a ledger takes a plan's limits before it opens an attempt"
        return self.ledger.limits

    @functools.cached_property
    def budget(self) -> Budget:
        """First read once this tick has charged every attempt."""
        live = [attempt.hourly for _, attempt in self.ledger.holders().values()]
        highest = max([*live, *(request.machine.hourly for request in self.requests.values())], default=0)
        at_once = min(len(self.ledger.slots), self.limits.max_parallel or len(self.ledger.slots))
        return Budget(self.limits, self.now, self.ledger.cost, highest * max(at_once, len(live)))

    def make(self) -> Actions:
        ledger, views = self.ledger, self.seen.slots
        if self.plan:
            ledger.limits, ledger.plan_generation = self.plan.limits, self.seen.plan_generation
        holders = ledger.holders()
        for slot in ledger.slots:
            if slot.name in holders:
                self._follow(*holders[slot.name], slot, views[slot.name])
        self._admit()
        self._obey()
        for run in ledger.runs.values():
            self._enforce(run)
        holders, next_runs = ledger.holders(), dispatch(ledger, self.requests, views)
        for slot in ledger.slots:
            self._manage(slot, views[slot.name], holders.get(slot.name), next_runs.get(slot.name))
        unseen = [view.machine.detail for view in self.seen.slots.values() if view.machine.state == UNKNOWN]
        ledger.ticked_at, ledger.trouble = self.now, "; ".join([*dict.fromkeys(unseen + self.seen.troubles)][:3])
        return self.actions

    def _follow(self, run: Run, attempt: Attempt, slot: Slot, view: SlotView) -> None:
        """Learn what an attempt's machine has done since the last tick."""
        limits.charge(attempt, slot, view, self.now, self.timeouts)
        attempt.seen |= view.machine.state not in (ABSENT, UNKNOWN)
        if view.operation and view.operation.refusal:
            attempt.refusal = view.operation.refusal
        for index, heartbeat in enumerate(view.reports.heartbeats if view.reports else []):
            if heartbeat:
                attempt.heard[index] = min(heartbeat.at, self.now)
                attempt.started |= heartbeat.started
                if index == 0 and heartbeat.metrics:
                    run.metrics = _numbers(heartbeat.metrics)
        if view.reports and view.reports.results_saved:
            run.result = view.reports.result
        if not attempt.open:
            # Results that beat the delete make a success of a run that was stopped, unless it was told to start afresh.
            if verdict.succeeded(view) and run.state != SUCCEEDED and run.fresh_from <= attempt.number:
                attempt.outcome = SUCCEEDED
                self._end(run, verdict.SUCCESS)
        elif found := verdict.judge(attempt, view, self.limits, self.now, self.timeouts, self._crowded(attempt, view)):
            self._conclude(run, attempt, found)
        else:
            self._describe(run, attempt, view)
        if not attempt.open and view.machine.state not in (UP, UNKNOWN):
            attempt.hold_until = None
            attempt.released = view.machine.state == ABSENT

    def _crowded(self, attempt: Attempt, view: SlotView) -> bool:
        """Whether a refused machine was asked for while the stack's other machines held quota."""
        if not (attempt.refusal or view.machine.refusal):
            return False
        others = (run.attempts[-1] for run in self.ledger.runs.values() if run.attempts)
        return any(
            (other.billed_to or 0) >= (attempt.requested_at or self.now)
            if other.booted_at is not None
            else not other.released and self.seen.slots[other.slot].machine.state in (COMING, UP)
            for other in others
            if other is not attempt
        )

    def _describe(self, run: Run, attempt: Attempt, view: SlotView) -> None:
        if attempt.started:
            run.state, run.reason, run.tail = RUNNING, "", []
        elif attempt.booted_at is None:
            run.waited += self.elapsed
            if attempt.refusal:
                run.reason = NO_MACHINE + attempt.refusal.message
            elif run.state == WAITING and view.machine.state == COMING and not run.reason.startswith(NO_MACHINE):
                run.reason = f"the machine is {view.machine.detail}"
        elif run.state != RECOVERING:
            run.state, run.reason = STARTING, ""

    def _conclude(self, run: Run, attempt: Attempt, found: Verdict) -> None:
        run.failures += found.outcome == FAILED
        again = found.outcome == FAILED and found.retryable and run.failures <= self.limits.max_restarts
        if found.outcome == INTERRUPTED or again:
            self._close(attempt, found)
            run.state, run.reason, run.tail = RECOVERING, found.reason, found.tail
            return
        self._end(run, found)
        if self.limits.keep_alive and found.outcome in (SUCCEEDED, FAILED, STALLED):
            attempt.hold_until = self.now + self.limits.keep_alive

    def _close(self, attempt: Attempt, found: Verdict) -> None:
        attempt.ended_at, attempt.outcome, attempt.reason = self.now, found.outcome, found.reason

    def _end(self, run: Run, found: Verdict) -> None:
        if run.current and run.current.open:
            self._close(run.current, found)
        run.state, run.reason, run.advice, run.tail = found.outcome, found.reason, found.advice, found.tail
        run.endings += 1
        run.resumes_on_up = found is BY_STACK

    def _reopen(self, run: Run, reason: str) -> None:
        run.state = RECOVERING if run.attempts else WAITING
        run.reason, run.advice, run.tail, run.resumes_on_up = reason, "", [], False
        _let_go(run)

    def _admit(self) -> None:
        """Start the runs that the plan names, and end those it does not. An unreadable plan changes nothing."""
        for run_id in self.requests:
            run = self.ledger.runs.setdefault(run_id, Run(run_id))
            if run.resumes_on_up:
                self._reopen(run, "resumed by `pulumi up`")
            elif run.state == LIMIT and not self.budget.exceeded(run):
                self._reopen(run, "its limit was raised")
        if self.plan or self.ledger.closed:
            for run in self.ledger.runs.values():
                if run.id not in self.requests:
                    _let_go(run)
                    if run.state not in ENDED:
                        self._end(run, BY_STACK)

    def _obey(self) -> None:
        if self.seen.commands is None:
            return
        fresh = [command for name, command in self.seen.commands.items() if command and name not in self.ledger.obeyed]
        for command in sorted(fresh, key=lambda command: command.at):
            for run_id, endings in {command.run: command.endings, **command.others}.items():
                if run := self.ledger.runs.get(run_id):
                    self._apply(command, run, endings)
        self.ledger.obeyed = sorted(self.seen.commands)

    def _apply(self, command: Command, run: Run, endings: int) -> None:
        if command.action == "stop":
            _let_go(run)
            if run.state not in ENDED or run.resumes_on_up:
                self._end(run, BY_USER)
        elif run.state in ENDED - {SUCCEEDED} and run.endings == endings and not self.ledger.closed:
            self._reopen(run, "retried with `tpustack retry`")
            run.failures, run.waited = 0, 0.0
            if command.fresh:
                run.fresh_from, run.metrics = len(run.attempts) + 1, {}

    def _enforce(self, run: Run) -> None:
        held_until = run.current.hold_until if run.current else None
        if (run.state in ENDED and held_until is None) or self.ledger.limits is None:
            return
        reached = self.budget.exceeded(run)
        if held_until is not None and (reached or self.now >= held_until):
            _let_go(run)
        if reached and run.state not in ENDED:
            last = f"; {run.reason}" if reached.setting == "maxWait" and run.reason else ""
            self._end(run, Verdict(LIMIT, f"{reached.sentence} ({reached.setting}){last}", reached.advice))

    def _manage(self, slot: Slot, view: SlotView, held: tuple[Run, Attempt] | None, next_run: Run | None) -> None:
        """Delete, arm and create for one slot."""
        run, attempt = held or (None, None)
        if run and attempt and attempt.wanted:
            left = self.budget.seconds_left(run)
            if attempt.hold_until is not None:
                left = min(left, attempt.hold_until - self.now)
            if self._arm(slot, view, left) and attempt.open and run.id in self.requests and self._due(attempt, view):
                self._create(slot, attempt, self.requests[run.id])
            return
        # A delete is harmless on an empty slot, so an attempt's machine that cannot be seen gets one too.
        if view.machine.state not in (ABSENT, GOING) and (attempt or view.machine.state != UNKNOWN):
            self.actions.delete.append(slot)
        if next_run is None:
            if attempt or view.machine.state not in (ABSENT, UNKNOWN):
                self._arm(slot, view, 0, only_sooner=True)
            elif view.machine.state == ABSENT and view.backstop and view.backstop < self.now:
                self.actions.arm.append((slot, self.now + backstop.FURTHEST))  # or it would keep firing
            return
        armed = self._arm(slot, view, self.budget.seconds_left(next_run))
        if armed and attempt is None and view.machine.state == ABSENT:
            self._open(slot, next_run, self.requests[next_run.id])
        elif attempt is None:
            next_run.waited += self.elapsed
            next_run.reason = self.ledger.arming_trouble or next_run.reason

    def _arm(self, slot: Slot, view: SlotView, left: float, only_sooner: bool = False) -> bool:
        """Keep the backstop just past the deadline, and say whether it already is.

        While a run waits, its time left does not shrink, so the deadline moves on with the clock.
        """
        target = backstop.round_up(self.now + left + self.timeouts.margin)
        if view.backstop is None or view.backstop > target or (view.backstop < target and not only_sooner):
            self.actions.arm.append((slot, target))
        return view.backstop is not None and self.now + left <= view.backstop <= target + 60

    def _open(self, slot: Slot, run: Run, request: Request) -> None:
        assert self.plan
        machine = request.machine
        number, heard = len(run.attempts) + 1, [None] * machine.hosts
        attempt = Attempt(number, slot.name, self.ledger.epoch, machine.hourly, self.now, self.now, list(heard))
        attempt.grant, attempt.chips = machine.grant, machine.chips
        run.attempts.append(attempt)
        if self.plan.pulumi_launches and number == 1:
            attempt.by_pulumi, attempt.requested_at = True, self.now
        else:
            self._create(slot, attempt, request)

    def _due(self, attempt: Attempt, view: SlotView) -> bool:
        """Whether an open attempt's last request has come to nothing."""
        if view.machine.state != ABSENT or (view.operation and not view.operation.done):
            return False
        patience = self.timeouts.handover if attempt.by_pulumi else self.timeouts.request
        return attempt.seen or attempt.refusal is not None or self.now - (attempt.requested_at or 0) > patience

    def _create(self, slot: Slot, attempt: Attempt, request: Request) -> None:
        attempt.by_pulumi, attempt.seen, attempt.requested_at = False, False, self.now
        attempt.operation = attempt.refusal = None
        self.actions.create.append((slot, request))


def _numbers(metrics: dict[str, object]) -> dict[str, float]:
    """A job writes these, so only a few plain ones get into the ledger."""
    plain = (
        (name, float(value))
        for name, value in metrics.items()
        if len(name) <= 64 and isinstance(value, (int, float)) and abs(value) < 1e300
    )
    return dict(sorted(plain, key=lambda pair: pair[0] not in ("step", "total_steps", "loss"))[:MOST_METRICS])


def _let_go(run: Run) -> None:
    if run.current:
        run.current.hold_until = None

"""The order of a pool's queue, and who must give up a slot. Edits `ledger`, which is the decision's own copy.

A higher priority goes first. Among equals, the owner with the fewest machines does, then one who has not had a turn in
this round, and then the one who has used least this month. A run that the cloud has just refused goes last. The run
that has waited longest goes before all others once it is overdue, so that each run gets a turn in the end.
"""

from __future__ import annotations

import collections
from dataclasses import replace

from tpustack.machines.driver import ABSENT, IN_QUEUE
from tpustack.record.attempt import Attempt, Phase
from tpustack.record.ledger import ENDED, Ledger, Run
from tpustack.record.plan import Machine, Request
from tpustack.record.spending import Use
from tpustack.record.ticket import Turns
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor.observation import SlotView
from tpustack.supervisor.regions.egress import Egress
from tpustack.supervisor.rules import transitions
from tpustack.supervisor.slots.candidates import Chooser, Cooldowns
from tpustack.supervisor.slots.dispatch import can_start


class Queue:
    def __init__(self, ledger: Ledger, requests: dict[str, Request], now: float, timeouts: Timeouts) -> None:
        self._ledger, self._requests, self._now, self._timeouts = ledger, dict(requests), now, timeouts
        self._turns, self._egress = ledger.turns or Turns([], []), Egress(ledger, requests)
        self._live = [ledger.runs[run_id] for run_id in requests if ledger.runs[run_id].state not in ENDED]
        self._live.sort(key=lambda run: run.created_at or 0)
        self._waiting = [run for run in self._live if not run.open_attempt and can_start(ledger, requests[run.id])]
        self._overdue = ""
        self.hopeful: list[Run] = []  # the waiting runs that may well get a machine, the next one first

    def in_order(self) -> dict[str, Request]:
        """The requests that may have a machine now, each with the candidates that it may have."""
        self._hold_back_wide_sweeps()
        self._follow_the_eldest()
        ranks = self._ranks()
        self._waiting.sort(key=lambda run: ranks[run.id])
        allowed = (run for run in self._waiting if run.id in self._requests and self._usable(run))
        self.hopeful = [run for run in allowed if run.id == self._overdue or not self._is_refused(run)]
        ranked = [run_id for run_id in sorted(ranks, key=ranks.__getitem__) if run_id in self._requests]
        return {**{run_id: self._requests[run_id] for run_id in ranked}, **self._requests}

    def _hold_back_wide_sweeps(self) -> None:
        taken = collections.Counter((run.submission, run.stage) for run in self._live if run.open_attempt)
        for run in self._waiting:
            taken[run.submission, run.stage] += 1
            if run.ticket and (most := run.ticket.max_parallel) and taken[run.submission, run.stage] > most:
                del self._requests[run.id]
                run.reason = f"its sweep may use {most} machine(s) at once (maxParallel)"

    def _follow_the_eldest(self) -> None:
        """The chips that it waits for are no longer given to smaller runs, which could keep it out for ever."""
        able = [run for run in self._waiting if run.id in self._requests and self._usable(run)]
        eldest = min(able, key=_waiting_since, default=None)
        if eldest is None or eldest.id != self._turns.eldest:
            self._turns = replace(
                self._turns, eldest=eldest.id if eldest else "", eldest_since=self._now if eldest else 0.0
            )
        elif self._now - self._turns.eldest_since > self._timeouts.overdue:
            self._overdue, line = eldest.id, self._usable(eldest)[0].grant
            for run in (each for each in able if line and each is not eldest):
                request = self._requests.pop(run.id)
                if others := [each for each in request.machines if each.grant != line]:
                    self._requests[run.id] = replace(request, machines=others)
                else:
                    run.reason = f"the grant's chips are kept for run {eldest.id}, which has waited longest"

    def _ranks(self) -> dict[str, tuple[bool, bool, int, int, bool, float, int]]:
        spending = self._ledger.spending(self._now)
        machines = collections.Counter(run.owner for run in self._live if run.open_attempt)
        waiting = {run.id for run in self._waiting if run.id in self._requests}
        ahead: collections.Counter[tuple[str, int, bool]] = collections.Counter()
        ranks = {}
        for number, run in enumerate(self._live):
            priority, is_refused = run.ticket.priority if run.ticket else 0, self._is_refused(run)
            ranks[run.id] = (
                run.id != self._overdue,
                is_refused,
                -priority,
                machines[run.owner] + ahead[run.owner, priority, is_refused] - bool(run.open_attempt),
                run.owner in self._turns.served,
                spending.get(run.owner, Use()).chip_seconds,
                number,
            )
            ahead[run.owner, priority, is_refused] += run.id in waiting
        return ranks

    def _usable(self, run: Run) -> list[Machine]:
        return [each for each in self._requests[run.id].machines if not self._egress.obstacle(run, each.bucket)]

    def _is_refused(self, run: Run) -> bool:
        since = self._now - self._timeouts.long_cooling
        return run.id in self._requests and not self._untried(self._requests[run.id], since)

    def _untried(self, request: Request, since: float) -> list[Machine]:
        """The candidates that the cloud has not refused since then."""
        answers = (self._ledger.cooling.get(each.candidate.name) for each in request.machines)
        return [each for each, last in zip(request.machines, answers, strict=True) if not last or last.at < since]

    # Once the free slots have been given out

    def make_way(self, placed: set[str], views: dict[str, SlotView], chooser: Chooser) -> None:
        """A slot that is only kept warm, or whose run finds no capacity, goes to a run that can use it."""
        left_over = [run for run in self._waiting if run.id in self._requests and run.id not in placed]
        left_over = [run for run in left_over if not run.current and self._usable(run)]
        for run in left_over:
            run.reason = self._why_it_waits(run, chooser)
        hopeful = [run for run in self.hopeful if run.id not in placed and not run.current]
        for slot, (holder, attempt) in self._ledger.holders().items() if hopeful else ():
            is_warm = attempt.phase is Phase.HOLDING
            if not (is_warm or (holder.id not in placed and self._is_blocked(holder, attempt, views[slot], chooser))):
                continue
            if heir := next((run for run in hopeful if self._could_use(run, attempt, chooser)), None):
                hopeful.remove(heir)
                self._give_way(holder, attempt)

    def _is_blocked(self, run: Run, attempt: Attempt, view: SlotView, chooser: Chooser) -> bool:
        """It has asked for every candidate that it can have, and got none. A request without an answer may yet."""
        lease, state = attempt.lease, view.machine.state
        if attempt.phase is not Phase.WAITING or run.id not in self._requests:
            return False
        is_late = state == IN_QUEUE and self._now - (lease.requested_at or self._now) > self._timeouts.queue
        if not (is_late or (state == ABSENT and lease.refusal and lease.is_answered)):
            return False
        request = self._requests[run.id]
        untried = replace(request, machines=self._untried(request, lease.opened_at))
        return chooser.best(run, untried, lease, but=lease.candidate) is None

    def _could_use(self, run: Run, attempt: Attempt, chooser: Chooser) -> bool:
        request, lease = self._requests[run.id], attempt.lease
        shares_a_line = lease.grant and any(each.grant == lease.grant for each in request.machines)
        if shares_a_line and (not attempt.open or run.id == self._overdue):  # it may need the chips of several machines
            return True
        return chooser.best(run, request, lease, but=lease.candidate if attempt.open else None) is not None

    def _give_way(self, run: Run, attempt: Attempt) -> None:
        if not attempt.open:
            transitions.end_hold(run)
            return
        if not attempt.lease.refusal:
            Cooldowns(self._ledger, self._now, self._timeouts).not_filled(attempt.lease.candidate)
        transitions.give_way(run, self._now)

    def _why_it_waits(self, run: Run, chooser: Chooser) -> str:
        request = self._requests[run.id]
        if chooser.best(run, request) is None and all(each.grant for each in self._usable(run)):
            return f"the grant's chips are in use ({self._usable(run)[0].grant})"
        if self._is_refused(run):
            answer = self._ledger.cooling[request.machine.candidate.name].answer
            return f"other jobs go first, as {request.machine.candidate} was just refused: {answer}"
        return "the pool has as many machines as it may (maxParallel)"

    def note_starts(self) -> None:
        """A round ends when an owner gets a second turn, or when nobody waits."""
        served, order = list(self._turns.served), []
        for run in self._waiting:
            if not run.open_attempt:
                order.append(run.id)
            else:
                served = [run.owner] if run.owner in served else [*served, run.owner]
        self._ledger.turns = replace(self._turns, order=order, served=served if order else [])


def _waiting_since(run: Run) -> float:
    return (run.attempts[-1].ended_at if run.attempts else run.created_at) or 0.0

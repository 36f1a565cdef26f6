"""Which of its candidates a run asks for next, and which ones cool down."""

from __future__ import annotations

import collections
from dataclasses import replace

from tpustack.formatting import format_duration
from tpustack.record.candidate import Candidate
from tpustack.record.lease import Lease
from tpustack.record.ledger import Ledger, Run
from tpustack.record.places import Cooling
from tpustack.record.plan import Machine, Request
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor.regions.egress import Egress

MOST_SHORT_LIVES = 2
ANSWER_WIDTH = 200


class Cooldowns:
    """Edits `ledger.cooling`, which is the decision's own copy. All the runs of a sweep share it."""

    def __init__(self, ledger: Ledger, now: float, timeouts: Timeouts) -> None:
        self._cooling, self._now, self._timeouts = ledger.cooling, now, timeouts

    def refused(self, candidate: Candidate, answer: str, permanent: bool = False) -> None:
        seconds = self._timeouts.long_cooling if permanent else self._timeouts.cooling
        self._cool(candidate, answer, seconds, permanent)

    def not_filled(self, candidate: Candidate) -> None:
        self.refused(candidate, f"its queued request was not filled in {format_duration(self._timeouts.queue)}")

    def failed(self, candidate: Candidate, answer: str) -> None:
        self._cool(candidate, answer, self._timeouts.long_cooling, permanent=False)

    def granted(self, candidate: Candidate) -> None:
        if last := self._cooling.get(candidate.name):
            self._cooling[candidate.name] = Cooling("", at=0, until=0, short_lives=last.short_lives)

    def lost(self, lease: Lease) -> None:
        last = self._cooling.pop(lease.candidate.name, None)
        if lease.seconds >= self._timeouts.short_life:
            return
        count = 1 + (last.short_lives if last else 0)
        self._cooling[lease.candidate.name] = Cooling("", at=0, until=0, short_lives=count)
        if count >= MOST_SHORT_LIVES:
            self.failed(lease.candidate, f"{count} machines in a row were lost within minutes")

    def all_refuse(self, request: Request, since: float) -> bool:
        """Whether every candidate has refused for a lasting reason since then. Earlier causes may have been fixed."""
        found = (self._cooling.get(each.candidate.name) for each in request.machines)
        return all(last and last.permanent and last.at >= since for last in found)

    def _cool(self, candidate: Candidate, answer: str, seconds: float, permanent: bool) -> None:
        last = self._cooling.get(candidate.name) or Cooling("", 0, 0)
        self._cooling[candidate.name] = replace(
            last, answer=answer[:ANSWER_WIDTH], at=self._now, until=self._now + seconds, permanent=permanent
        )


class Chooser:
    """Keeps count of the chips and the money that its choices take. A machine's chips count until it is gone."""

    def __init__(self, ledger: Ledger, egress: Egress, now: float) -> None:
        self._cooling, self._egress, self._now = ledger.cooling, egress, now
        self._free_chips = dict(ledger.limits.chips) if ledger.limits else {}
        self._requested: collections.Counter[Candidate] = collections.Counter()
        for _, attempt in ledger.holders().values():
            self._use_chips(attempt.lease.grant, attempt.lease.chips)
            self._requested[attempt.lease.candidate] += attempt.open and attempt.lease.booted_at is None

    def best(
        self, run: Run, request: Request, freed: Lease | None = None, but: Candidate | None = None
    ) -> Machine | None:
        """Of the candidates that the grant and `maxEgress` allow, once the lease `freed` has given its chips back.

        None also for the tick in which the move to the best one is being priced.
        """
        best = self._first_in_rank(run, request, freed, but)
        if best is None or (freed and freed.bucket == best.bucket):
            return best
        return best if self._egress.is_priced(run, best.bucket) else None

    def _first_in_rank(self, run: Run, request: Request, freed: Lease | None, but: Candidate | None) -> Machine | None:
        possible = [
            each
            for each in request.machines
            if each.candidate != but and self._fits(each, freed) and not self._egress.obstacle(run, each.bucket)
        ]
        if len(possible) < 2:
            return next(iter(possible), None)
        ways = list(dict.fromkeys(each.candidate.provisioning for each in request.machines))
        waiting_since = run.open_attempt.lease.opened_at if run.open_attempt else self._now

        def rank(machine: Machine) -> tuple[float, bool, int, bool, int, bool]:
            last, is_away = self._cooling.get(machine.candidate.name), machine.bucket != run.files.bucket
            # All are tried in turn, however long a round takes. When all are cooling, the run does not sit idle.
            has_had_its_turn = last and (last.until > self._now or last.at >= waiting_since)
            others_waiting = self._requested[machine.candidate] - bool(freed and freed.candidate == machine.candidate)
            return (
                last.until if last and has_had_its_turn else 0,
                not machine.grant,
                ways.index(machine.candidate.provisioning),
                is_away and run.has_started,
                max(others_waiting, 0),  # spreads a sweep
                is_away,
            )

        return min(possible, key=rank)

    def take(self, run: Run, machine: Machine, freed: Lease | None = None) -> None:
        """The chips of a machine that is still being deleted are not given to any other run."""
        has_no_machine = freed is not None and run.open_attempt is not None
        if freed and has_no_machine:
            self._use_chips(freed.grant, -freed.chips)
            self._requested[freed.candidate] -= 1
        reused = freed.chips if freed and not has_no_machine and freed.grant == machine.grant else 0
        self._use_chips(machine.grant, max(machine.chips - reused, 0))
        self._requested[machine.candidate] += 1
        self._egress.set_aside(run, machine.bucket)

    def give_back(self, lease: Lease) -> None:
        """The chips of a request that has brought no machine, and never will."""
        self._use_chips(lease.grant, -lease.chips)

    def _fits(self, machine: Machine, freed: Lease | None) -> bool:
        if machine.grant not in self._free_chips:
            return True
        reused = freed.chips if freed and freed.grant == machine.grant else 0
        return machine.chips - reused <= self._free_chips[machine.grant]

    def _use_chips(self, grant: str, chips: int) -> None:
        if grant in self._free_chips:
            self._free_chips[grant] -= chips

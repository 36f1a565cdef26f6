"""The guarantees of docs/lab.md, on top of those that every stack has."""

import collections
import math

from tests.support.promises import CENT, CHECKS, OVERSHOOT, Promises
from tests.support.world import HOUR, TICK
from tpustack.record.ledger import SUCCEEDED
from tpustack.record.spending import month_of

POOL_CHECKS = CHECKS | {
    "budget": "the month's bill stays under budget.monthly (reached when it is past half of that)",
    "owner": "each owner's bill stays under budget.monthlyPerOwner (reached when it is past half of that)",
    "job": "a job stays under its own maxDuration and maxCost (reached when it is past half of one)",
    "month": "the month's count is never below its bill (reached in the second month of a history)",
    "once": "one `submit` queues one job, whose runs never start again once they have finished",
    "priority": "no run gets a machine while an equal one with a higher priority waits",
    "turn": "on a healthy cloud a job starts in time, whatever is submitted ahead of it",
    "grant": "no more chips are up than the grant has",
}
EVERYONE = ""


class PoolPromises(Promises):
    def __init__(self, world):
        super().__init__(world)
        self.allowed_seconds, self.allowed_dollars = {}, {}  # the most that was ever set, by run and by submission
        self._ceilings = {"budget": 0.0, "owner": 0.0}
        self._spent = collections.Counter()  # by month and owner, and by submission
        self._burns = collections.Counter()  # the most USD an hour, by owner and by submission
        self._months, self._month_bills, self._waiting = set(), {}, []

    def _after_step(self, seconds, billing):
        super()._after_step(seconds, billing)
        world, month, burns = self.world, month_of(self.world.now - seconds), collections.Counter()
        for hosts in billing:
            run_id, price = hosts.run_id or self._owner(hosts), world.price_of(hosts.machine)
            burns.update(dict.fromkeys({EVERYONE, world.owners.get(run_id), world.submissions.get(run_id)}, price))
        for who, burn in burns.items():
            self._spent[month, who] += seconds * burn / HOUR
            self._burns[who] = max(self._burns[who], burn)
        self._months.add(month)
        self._month_bills[world.now] = self._spent[month_of(world.now), EVERYONE]
        if trc := world.stack.settings.trc:
            free = [hosts for hosts in billing if not world.price_of(hosts.machine)]
            chips = sum(int(hosts.machine.body["acceleratorType"].partition("-")[2]) for hosts in free)
            self.judge("grant", chips <= trc.grants[0].chips, f"{chips} chips are up", chips == trc.grants[0].chips)

    def _note_plan(self):
        super()._note_plan()
        limits = self.world.plan.limits
        for check, limit in (("budget", limits.monthly), ("owner", limits.monthly_per_owner or limits.monthly)):
            self._ceilings[check] = max(self._ceilings[check], limit)

    def _after_tick(self, finished, started, calls):
        super()._after_tick(finished, started, calls)
        ledger = self.world.ledger
        order = ledger.turns.order if ledger and ledger.turns else []
        if self.is_calm and self._waiting and order:
            self._check_priority(ledger, [run_id for run_id in order if run_id in self._waiting])
        self._waiting = order

    def _check_priority(self, ledger, still_waiting):
        """A run that already has a slot or a machine coming has had its turn, and an overdue one may go first."""
        world, turns = self.world, ledger.turns
        passed = [ledger.runs[each] for each in still_waiting if "as many machines" in ledger.runs[each].reason]
        is_overdue = turns.eldest and world.now - turns.eldest_since > world.connection.timeouts.overdue
        for run, attempt in () if is_overdue or ledger.spans_regions else ledger.holders().values():
            if attempt.lease.opened_at == ledger.ticked_at and run.id in self._waiting:
                alike = [each for each in passed if world.known[each.id].machines == world.known[run.id].machines]
                ahead = [each.id for each in alike if world.priorities[each.id] > world.priorities[run.id]]
                differ = any(world.priorities[each.id] != world.priorities[run.id] for each in alike)
                self.judge("priority", not ahead, f"{run.id} started before {ahead}", differ)

    def _check_count(self, counted, bill, egress):
        super()._check_count(counted, bill, egress)
        ledger = self.world.ledger
        month = sum(use.cost for use in ledger.spending(ledger.ticked_at).values())
        billed = self._month_bills[ledger.ticked_at]
        holds, is_second = month >= billed - CENT, len(self._months) > 1 and billed > 0
        self.judge("month", holds, f"counted ${month:.2f} where ${billed:.2f} was billed", is_second)

    def _check_failure(self, run):
        if "the pool does not allow" in run.reason:
            offered = {each.candidate for each in self.world.plan.pool.machines}
            is_lacking = offered.isdisjoint(each.candidate for each in self.world.known[run.id].machines)
            self.judge("ending", is_lacking or "max" in run.reason, f"it was refused: {run.reason}")
        elif run.id in self.world.known:
            super()._check_failure(run)

    def _check_not_wasted(self, hosts):
        """A waiting machine counts against its last run, whose limits come first. So does a grant that has room."""
        world, ledger = self.world, self.world.ledger
        submission = world.submissions.get(hosts.run_id)
        runs = [run for run in ledger.runs.values() if world.submissions.get(run.id) == submission]
        most = self.allowed_seconds.get(hosts.run_id, math.inf)
        has_used_its_time = any(run.seconds >= most for run in runs if run.id == hosts.run_id)
        has_used_its_money = sum(run.cost for run in runs) >= self.allowed_dollars.get(submission, math.inf)
        chips_in_use = sum(attempt.lease.chips for _, attempt in ledger.holders().values() if attempt.lease.grant)
        is_paid_needlessly = world.price_of(hosts.machine) and chips_in_use < sum(ledger.limits.chips.values())
        if not (has_used_its_time or has_used_its_money or is_paid_needlessly):
            super()._check_not_wasted(hosts)

    def check(self):
        super().check()
        world, by_submission = self.world, collections.Counter()
        for (_, who), spent in self._spent.items():
            if who == EVERYONE or who in world.owners.values():
                check = "owner" if who else "budget"
                self._check_dollars(check, who, spent, self._ceilings[check])
            else:
                by_submission[who] += spent
        for name, limit in self.allowed_dollars.items():
            self._check_dollars("job", name, by_submission[name], limit)
        for run_id, limit in self.allowed_seconds.items():
            used, allowed = self._seconds[run_id], limit + OVERSHOOT + self._excused_seconds
            self.judge("job", used <= allowed, f"{run_id} has used {used:.0f} s of {allowed:.0f} s", used > limit / 2)

    def _check_dollars(self, check, who, spent, limit):
        allowed = limit + OVERSHOOT * self._burns[who] / HOUR + self._excused_dollars
        self.judge(check, spent <= allowed, f"{who} has spent ${spent:.2f} of ${allowed:.2f}", spent > limit / 2)

    def _check_start(self, start):
        super()._check_start(start)
        has_finished = self.world.finished.get(start.run, start.at) < start.at
        self.judge("once", not has_finished, f"{start.run} ran again", reached=False)

    def check_resumed(self):
        """After `up`. A stage that an earlier one holds up has to wait for that."""
        runs = [each.history for each in self.world.statuses if each]
        left = [run.id for run in runs if run.resumes_on_up and not run.held_up]
        self.judge("progress", not left, f"`up` has not resumed {left}")

    def have_ended_well(self):
        return set(self.world.states) <= {SUCCEEDED}

    def check_turn(self, run_id, since, most):
        start = next((each.at for each in self.world.starts if each.run == run_id), self.world.now + TICK)
        self.judge("turn", start - since <= most, f"{run_id} has not started in {most:.0f} s")

"""The guarantees of docs/runs.md, judged against what really happened in a World.

Money is judged by the simulated cloud's own bill. Counting less than that is never excused. Counting more is allowed
for a few ticks of each machine, and for *blind spells*: the time between two ticks that nothing disturbed.
"""

import collections

from tests.support.world import EGRESS_PRICE, GIB, HOUR, TICK
from tpustack.record.lease import LeasePhase
from tpustack.record.ledger import ENDED, FAILED, LIMIT, SUCCEEDED
from tpustack.record.plan import SLOT_KEY
from tpustack.record.timeouts import FUNCTION_TIMEOUT
from tpustack.runs.warnings import ledger_warnings

OVERSHOOT = 5 * TICK  # docs/runs.md states these three
TICKS_PER_MACHINE = 4
BETWEEN_BACKSTOPS = HOUR
LONGEST_WAIT_FOR_A_JOB = 40 * TICK  # of a machine that is up: 15 ticks for its boot, 15 for a copy that fails, and more
CENT = 0.01

CHECKS = {
    "unwanted": "1: a machine that no run wants is asked to go within two ticks, and before the function's timeout",
    "stop": "1: after `stop`, no machine remains and none is rented",
    "destroy": "1, 4: after `destroy`, no machine remains, and every checkpoint is at home",
    "backstop": "1: with the supervisor dead, the backstop deletes every machine",
    "maxCost": "2: the bill stays under maxCost (reached when it is past half of that)",
    "maxDuration": "2: a run's time stays under maxDuration (reached when it is past half of that)",
    "undercount": "2: the count is never below the bill (reached when the bill is above the slack)",
    "overcount": "2: the count is not far above the bill (reached when twice the bill would be too much)",
    "egress": "2: copies are counted in full, and stay under maxEgress",
    "success": "3: a run succeeds if, and only if, its job has finished and its results are at home",
    "start": "3: a job starts with its data and last checkpoint, after earlier stages, and not once it has finished",
    "up": "4: on a healthy cloud, `up` and `destroy` work",
    "undisturbed": "5: `up` leaves the machine of a run that it does not change",
    "ending": "6: a run ends badly only for a cause of its own, and a message says so",
    "warm": "6: a warm machine is not deleted while a run that it fits has no machine",
    "idle": "6: no machine waits long for its job, and no flex-start time ends before the limits do",
    "progress": "6: once the cloud is well, every run succeeds and no trouble remains",
}


def _finds_no_machine(attempt):
    lease = attempt.lease
    has_asked_again = attempt.open and lease.requested_at > lease.opened_at + 2 * TICK
    return has_asked_again and not lease.booted_at and lease.phase is not LeasePhase.CREATING


def _is_bad_host(hosts):
    never_reports = hosts.run_id is None or (hosts.script.does == "mute" and not hosts.script.after)
    return never_reports or hosts.script.does == "bad-host"


class Promises:
    def __init__(self, world):
        self.world = world
        world.after_tick, world.after_step = self._after_tick, self._after_step
        self.broken, self.reached = {}, set()  # by check
        self.is_disturbed = False  # a fault has hit the current tick
        self.is_stopped_since = None
        self.erased = set()  # runs whose files were deleted
        self.undercount = self.overcount = 0.0  # in USD, and in ticks for each machine beyond the blind spells
        self._cost_ceiling = self._duration_ceiling = self._egress_ceiling = 0.0
        self._plan = self._plan_read = None
        self._bills, self._seconds = {}, collections.Counter()  # by time, and by run
        self._burn = self._top_price = 0.0  # the most USD an hour: of all machines at once, and of one
        self._excused_seconds = self._excused_dollars = 0.0  # billed while the cloud refused the backstop
        self._watched_at, self._blind_dollars, self._at_risk = world.now, 0.0, 0
        self._healthy_ticks, self._starts, self._crossed, self._crossed_while_open = 0, 0, 0, 0
        self._unwanted_ticks, self._waited, self._endings = collections.Counter(), collections.Counter(), {}

    def judge(self, check, holds, complaint, reached=True):
        if reached:
            self.reached.add(check)
        if not holds:
            self.broken.setdefault(check, f"at {self.world.now:.0f}: {complaint}")

    @property
    def is_calm(self):
        """The last few ticks were healthy, and the cloud deletes what it is asked to."""
        conditions = self.world.cloud.conditions
        is_watched = self._healthy_ticks > 4 and self.world.now - self._watched_at <= TICK
        return is_watched and not (conditions.deletes_refused or conditions.failed_deletes or self._has_outage())

    def _has_outage(self):
        world = self.world
        is_paused = any(job.state != "ENABLED" for job in world.scheduler.values())
        is_slow = world.cloud.conditions.partial_listings or world.listing_seconds
        return is_paused or is_slow or any(each.until > world.now - TICK for each in world.outages)

    # At every step of the clock

    def _after_step(self, seconds, billing):
        world = self.world
        if world.plan is not self._plan:
            self._note_plan()
        burn = sum(world.price_of(hosts.machine) for hosts in billing)
        self._burn, self._bills[world.now] = max(self._burn, burn), world.bill
        self._at_risk = max(self._at_risk, len(world.cloud.machines) + len(world.cloud.requests))
        if world.backstop_refused_at and world.now - world.backstop_refused_at <= BETWEEN_BACKSTOPS:
            self._excused_seconds += seconds * bool(billing)
            self._excused_dollars += seconds * burn / HOUR
        if world.crossed > self._crossed:
            self._crossed_while_open += 0 if world.ledger and world.ledger.closed else world.crossed - self._crossed
            self._crossed = world.crossed
        for hosts in billing:
            self._seconds[hosts.run_id or self._owner(hosts)] += seconds
            if hosts.started_at == world.now - seconds and world.ledger:
                self._check_flex_start(hosts)

    def _owner(self, hosts):
        """For hosts that have not booted, and so do not know their run."""
        held = self.world.ledger and self.world.ledger.holder(hosts.machine.metadata[SLOT_KEY])
        return held[0].id if held else hosts

    def _note_plan(self):
        """A higher limit holds at once, and a lower one when a tick has read it."""
        self._plan, limits = self.world.plan, self.world.plan.limits
        self._top_price = max(self._top_price, *self.world.prices.values())
        self._cost_ceiling = max(self._cost_ceiling, limits.max_cost)
        self._duration_ceiling = max(
            self._duration_ceiling, *(each.max_duration for each in (limits, *limits.stages.values()))
        )
        self._egress_ceiling = max(self._egress_ceiling, limits.max_egress or 0)

    def _check_flex_start(self, hosts):
        """For a job that has just started on a machine that was asked for under the present plan."""
        world, machine, lease = self.world, hosts.machine, hosts.attempt.lease
        if machine.run_seconds and not lease.reused and world.committed_at < lease.opened_at:
            limits, ledger = world.plan.limits.of_stage(hosts.run.stage), world.ledger
            money = (limits.max_cost - limits.reserve - ledger.cost) * HOUR / (world.price_of(machine) or 1e-9)
            left = min(limits.max_duration - hosts.run.seconds, money) - self._blind_dollars * HOUR
            self.judge("idle", machine.run_seconds >= left, "a flex-start time is shorter than the limits leave")

    # After every tick

    def _after_tick(self, finished, started, calls):
        world = self.world
        is_undisturbed, self.is_disturbed = finished and not self.is_disturbed, False
        if is_undisturbed and all(each.text == " results/" for each in world.outages):
            late = [at for at, method, *_ in calls if method == "DELETE" and at > started + FUNCTION_TIMEOUT]
            self.judge("unwanted", not late, "a delete went out after the function's timeout", reached=False)
        if self.is_stopped_since and any(method == "POST" for _, method, *_ in calls):
            self.judge("stop", world.creates[-1][0] <= self.is_stopped_since, "a machine was rented after stop")
        if world.ledger and world.plan:
            self._check_endings()
        if is_undisturbed and not any(each.until > world.now - TICK for each in world.outages):
            self._check_waiting_machines(max(world.now - started, TICK))
        if not (is_undisturbed and world.ledger and world.plan) or self._has_outage():
            self._healthy_ticks = 0
            return
        self._end_blind_spell()
        if self._plan_read is not world.plan and self._healthy_ticks > 2 and world.committed_at < started - 2 * TICK:
            self._plan_read, self._cost_ceiling = world.plan, max(world.plan.limits.max_cost, world.bill)
        self._check_count(world.ledger.cost, self._bills[world.ledger.ticked_at], world.ledger.egress_cost)
        self._check_unwanted(calls)

    def _end_blind_spell(self):
        world = self.world
        if (blind := world.now - self._watched_at) > TICK:
            asked = (
                len({at for at, _ in world.creates if at >= self._watched_at - 3 * TICK}) and len(world.scheduler) // 2
            )
            self._blind_dollars += blind * max(self._at_risk, asked) * self._top_price / HOUR
            self._healthy_ticks = 0
        self._watched_at, self._at_risk, self._healthy_ticks = world.now, 0, self._healthy_ticks + 1

    def _check_count(self, counted, bill, egress):
        """`bill` is that of the moment at which the tick looked, as it may have copied files since."""
        world, tick_price = self.world, TICK * self._top_price / HOUR
        slack = max(world.boots, 1) * TICKS_PER_MACHINE * tick_price
        figures = f"counted ${counted:.2f} where ${bill:.2f} was billed"
        self.undercount = max(self.undercount, bill - counted)
        self.judge("undercount", counted >= bill - CENT, figures, bill > slack)
        extra = counted - bill - self._blind_dollars
        self.overcount = max(self.overcount, extra / (tick_price or 1) / max(world.boots, 1))
        self.judge("overcount", extra <= slack, figures, bill > slack + self._blind_dollars)
        self.judge(
            "egress", egress >= world.egress_bill - 1e-6, f"${egress:.2f} of ${world.egress_bill:.2f}", world.crossed
        )

    def _check_unwanted(self, calls):
        world, holders = self.world, self.world.ledger.holders()
        deleted = [target for _, method, _, target, _ in calls if method == "DELETE"]
        for hosts in [each for each in world.all_hosts[-8:] if each.off_at == world.now and each.finished_at]:
            if hosts.machine.path not in world.powered and hosts.script.does == "succeed" and not hosts.is_lost:
                self._check_not_wasted(hosts)
        for machine in world.cloud.machines.values():
            name = machine.metadata[SLOT_KEY]
            is_wanted = (
                name in holders and holders[name][1].wants_machine and holders[name][1].lease.zone == machine.zone
            )
            is_asked = any(f"/{machine.zone}/" in target and name in target for target in deleted)
            is_left = not (is_wanted or is_asked or machine.state == "DELETING" or machine.shows_at > world.now)
            ticks = self._unwanted_ticks[machine.path] = self._unwanted_ticks[machine.path] + 1 if is_left else 0
            self.judge("unwanted", ticks <= 2, f"{machine.path} was left", reached=not is_wanted)
            if is_asked and not is_wanted and world.cloud.conditions.deletes_refused and machine.state != "DELETING":
                told = "".join(ledger_warnings(world.ledger, world.connection.timeouts))
                self.judge("unwanted", "cannot be deleted" in told, "a refused delete is not shown")
        self.judge("unwanted", "on its own" not in world.ledger.delete_trouble, "a slice was taken for a stray", False)

    def _check_not_wasted(self, hosts):
        """For a machine that has just been deleted after its job succeeded."""
        world, ledger, shape = self.world, self.world.ledger, hosts.machine.body["labels"]["shape"]
        is_settled = world.committed_at < hosts.on_at and self._healthy_ticks * TICK > world.now - hosts.on_at
        if is_settled and self.is_calm and not hosts.machine.run_seconds and not ledger.closed:
            refused = [run for run, attempt in ledger.holders().values() if _finds_no_machine(attempt)]
            kind = shape, hosts.attempt.lease.script  # one that was requested before an upgrade has the old agent
            wanted = {run.id: {(each.shape, each.script) for each in world.known[run.id].machines} for run in refused}
            fitting = [run for run in refused if kind in wanted[run.id]]
            at_home = [run for run in fitting if not hosts.attempt.lease.bucket and not run.files.bucket]
            offered = [attempt for _, attempt in ledger.holders().values() if attempt.lease.offered_at]
            self.judge("warm", len(at_home) <= len(offered), "a machine was deleted while a run was refused one")

    def _check_waiting_machines(self, seconds):
        world = self.world
        is_excused = world.backstop_refused_at or world.cloud.conditions.partial_listings
        for hosts in world.powered.values():
            is_waiting = hosts.machine.state == "READY" and not (hosts.started_at or hosts.ended_at or hosts.told_at)
            self._waited[hosts] += seconds if is_waiting and not is_excused else 0
            holds = self._waited[hosts] <= LONGEST_WAIT_FOR_A_JOB
            self.judge("idle", holds, "a machine waited too long for its job", is_waiting)

    def _check_endings(self):
        world = self.world
        for run in world.ledger.runs.values():
            if run.attempts and "maxEgress is left" in run.attempts[-1].reason and run.attempts[-1].lease.booted_at:
                is_known = not run.has_started and world.committed_at < run.attempts[-1].lease.opened_at - 2 * TICK
                self.judge("idle", not is_known or world.crossed, "a machine was rented for a move that cannot be paid")
            if self._endings.get(run.id, 0) == run.endings or run.state not in ENDED:
                continue
            self._endings[run.id] = run.endings
            if run.state == FAILED:
                self._check_failure(run)
            elif run.state == LIMIT and run.limit == "maxWait":
                never_asked = not run.attempts and run.reason.endswith("(maxWait)")
                self.judge("ending", not never_asked, "a run waited too long without ever asking for a machine")

    def _check_failure(self, run):
        """One bad machine may be the cloud's fault. Two in one run, or the job's own failure, need not be."""
        world = self.world
        machines = [each for each in world.all_hosts if each.run_id in (run.id, None)]
        own = [
            each
            for each in machines
            if each.ended_at and each.script.does in ("fail", "refuse", "lose-results", "bad-install")
        ]
        bad = [each for each in machines if _is_bad_host(each)]
        request = world.plan.requests().get(run.id) or world.known[run.id]
        zones = {each.candidate.zone for each in request.machines}
        is_refused = all(world.refused_until.get(zone, 0) >= run.attempts[-1].lease.opened_at for zone in zones)
        self.judge("ending", own or len(bad) > 1 or is_refused or run.id in self.erased, f"it failed: {run.reason}")

    # Between events

    def check(self):
        world = self.world
        allowed = self._cost_ceiling + OVERSHOOT * self._burn / HOUR + self._excused_dollars
        self.judge("maxCost", world.bill <= allowed, f"${world.bill:.2f} of ${allowed:.2f}", world.bill > allowed / 2)
        most, allowed = (
            max(self._seconds.values(), default=0),
            self._duration_ceiling + OVERSHOOT + self._excused_seconds,
        )
        self.judge("maxDuration", most <= allowed, f"{most:.0f} s of {allowed:.0f} s", most > allowed / 2)
        spent = self._crossed_while_open / GIB * EGRESS_PRICE
        self.judge("egress", spent <= self._egress_ceiling + 1e-6, f"${spent:.2f} passed maxEgress", False)
        for start in world.starts[self._starts :]:
            self._check_start(start)
        self._starts = len(world.starts)
        for run_id in world.known.keys() - self.erased:
            if (status := world.status_of(run_id)) and status.state == SUCCEEDED:
                holds = run_id in world.finished and world.step_at_home(run_id) == world.work
                self.judge("success", holds, "a run succeeded without its results at home")

    def _check_start(self, start):
        world, earlier = self.world, self.world.known[start.run].after
        if self.erased.isdisjoint([start.run, *earlier, world.known[start.run].job.resume_from]):
            self.judge("start", start.has_data, "a job started without its data")
            self.judge("start", start.step == start.last_saved, f"step {start.step} in place of {start.last_saved}")
            self.judge("start", start.at <= world.finished.get(start.run, start.at) or start.fresh_from, "it ran again")
            needed = self._needed_before(start)
            self.judge(
                "start", all(world.finished.get(each, world.now + 1) <= start.at for each in needed), "too early"
            )

    def _needed_before(self, start):
        return self.world.known[start.run].after

    def have_ended_well(self):
        return set(self.world.states) == {SUCCEEDED}

    def check_stop(self, outcome):
        world = self.world
        if outcome.certain:
            self.judge("stop", world.empty, "stop said that no machine is left")

    def check_destroyed(self):
        world = self.world
        self.judge("destroy", world.empty, "a machine outlived destroy")
        self.judge("destroy", not world.away, f"files stayed in another region: {world.away[:3]}")
        for run_id, step in world.steps.items():
            is_discarded = (status := world.status_of(run_id)) and status.history.fresh_from > world.saved_by[run_id]
            holds = run_id in self.erased or is_discarded or world.step_at_home(run_id) == step
            self.judge("destroy", holds, "a checkpoint is not at home")
        for status in filter(None, map(world.status_of, world.known)):
            self.judge("destroy", status.settled and not status.history.current, "a run is still live")

    def check_told(self):
        """When nothing is left to do, the last message must not promise more."""
        world = self.world
        if world.plan.notify and (unhappy := [each for each in world.statuses if each.state in (FAILED, LIMIT)]):
            holds = not (world.sent and "later stage starts" in world.sent[-1][1].body and unhappy[0].history.stage)
            self.judge(
                "ending", holds or world.sent[-1][0] < world.committed_at, "no message says that the chain ended"
            )

    def check_progress(self):
        world = self.world
        self.judge("progress", self.have_ended_well(), [(each.state, each.reason) for each in world.statuses if each])
        troubles = world.ledger.trouble, world.ledger.arming_trouble, world.ledger.delete_trouble
        self.judge("progress", world.empty and not any(troubles), f"not at rest: {troubles}")

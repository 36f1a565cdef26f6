"""The promises, checked against what really happened in a World.

A *blind spell* is the time between two ticks that nothing disturbed. In some of them no record can show when a machine
was up, such as when its hosts never reported. Those spells are *unknowable*, and the bill may differ by their length.
"""

import collections

from tests.support.world import HOURLY, STEP, TICK
from tpustack.record.attempt import Phase
from tpustack.record.ledger import FAILED, SUCCEEDED
from tpustack.record.timeouts import FUNCTION_TIMEOUT, Timeouts
from tpustack.runs.warnings import ledger_warnings

OVERSHOOT = 5 * TICK  # docs/lifecycle.md states these two
TICKS_PER_LEASE = 4
BETWEEN_BACKSTOPS = 3600


class Promises:
    def __init__(self, world):
        self.world, self.run_ids = world, {world.run_id}
        world.after_tick, world.after_billing = self._after_tick, self._after_billing
        self.disturbed = self.started_afresh = False
        self.without_results = set()  # runs whose files were erased
        self.highest_price = HOURLY
        self.excused_seconds = self.excused_dollars = 0.0  # billed while the cloud refused to delete
        self.unknowable = 0.0
        self.ticks_off = 0.0  # for each lease, how far the counted cost is from the bill
        self._clean_at, self._known_price, self._spell_is_unknowable = world.now, world.hourly, False
        self._waiting_ticks = collections.Counter()
        self._stray_ticks, self._lost_records = 0, False

    # Records may be lost, but not both of their copies at once.

    def may_lose_records(self):
        world = self.world
        current = world.guarded and world.ledger and not world.ledger.closed
        board = world.results.board("stack").get_or_none()
        plan = world.control.plan.get_or_none()
        published = current and board and board.runs == world.ledger.runs and not board.behind
        return published and plan and plan.epoch == world.ledger.epoch and not self._lost_records

    def note_lost_records(self, with_results):
        self._lost_records = self._spell_is_unknowable = True
        if with_results:
            self.without_results |= self.run_ids

    # As time passes

    def _after_billing(self, billed_seconds, price):
        world = self.world
        self.highest_price = max(self.highest_price, world.price)
        if world.backstop_refused_at and world.now - world.backstop_refused_at <= BETWEEN_BACKSTOPS:
            self.excused_seconds += billed_seconds
            self.excused_dollars += billed_seconds * price / 3600
        elif world.price > self._known_price:  # no supervisor has read the new price, and `up` has said so
            self.excused_dollars += billed_seconds * (world.price - self._known_price) / 3600
        self._spell_is_unknowable |= world.price != self._known_price

    def _leaves_no_record(self):
        """Whether, in this spell, a machine came or went with no host there to report it."""
        since = self._clean_at
        touched = [each for each in self.world.all_hosts if (each.off_at or self.world.now) >= since]
        for hosts in touched:
            came_unheard = hosts.on_at >= since - TICK and (hosts.found_at or 1e18) > hosts.on_at + 2 * TICK
            went_unheard = hosts.off_at and (hosts.ended_at or (hosts.beat_at or 0) < hosts.off_at - 2 * STEP)
            ready_unseen = hosts.ready_at >= since and hosts.ready_at > hosts.on_at + 2 * TICK
            may_have_gone_in_parts = hosts.off_at and (hosts.machine.group or hosts.machine.slices > 1)
            if came_unheard or went_unheard or may_have_gone_in_parts or ready_unseen or hosts.run_id is None:
                return True
        statuses = (self.world.results.run(run_id).status.get() for run_id in self.run_ids)
        runs = self.world.ledger.runs.values() if self.world.ledger else [each.history for each in statuses if each]
        leases = [each.lease for run in runs for each in run.attempts if (each.ended_at or 1e18) >= since]
        return not touched and any(not lease.in_queue and (lease.booted_at or 1e18) > since for lease in leases)

    def _end_spell(self):
        world = self.world
        self._spell_is_unknowable |= world.price != self._known_price  # no record says when it changed
        if world.now - self._clean_at > 2 * TICK and (self._spell_is_unknowable or self._leaves_no_record()):
            self.unknowable += world.now - self._clean_at
            # Hosts that reported in the spell may have been up. Being created looks the same as a restart.
            early = [each.ready_at for each in world.powered.values() if (each.found_at or 0) > self._clean_at]
            self.unknowable += max([world.now, *early]) - world.now
        self.highest_price = max(self.highest_price, world.price)
        self._clean_at, self._known_price, self._spell_is_unknowable = world.now, world.price, False

    def _after_tick(self, finished, started, calls):
        world = self.world
        healthy = not any(each.until > world.now - 3 * TICK for each in world.outages)
        undisturbed, self.disturbed = finished and not self.disturbed, False
        self._check_due_delete(undisturbed, started, calls)
        if undisturbed and healthy:
            self._end_spell()
            self._lost_records = False
            self._check_no_stray(calls)
            self._check_max_wait()

    def _check_due_delete(self, undisturbed, started, calls):
        """A results bucket that hangs must not hold up a delete."""
        if undisturbed and all(each.text == " results/" for each in self.world.outages) and not self._lost_records:
            late = [at for at, method, *_ in calls if method == "DELETE" and at > started + FUNCTION_TIMEOUT]
            assert not late, "a delete went out after the function's timeout"

    def _check_no_stray(self, calls):
        world = self.world
        held = world.ledger and world.ledger.holder("slot")
        states = [each.state for each in world.cloud.machines.values() if each.shows_at <= world.now]
        states += [each.state["state"] for each in world.cloud.requests.values()]
        unwanted = not (held and held[1].wants_machine) and any(state != "DELETING" for state in states)
        asked = any(method == "DELETE" and at == world.now for at, method, *_ in calls)
        self._stray_ticks = self._stray_ticks + 1 if unwanted and not asked else 0
        assert self._stray_ticks <= 2, "a machine had no open attempt for over two ticks"
        if unwanted and asked and world.cloud.conditions.deletes_refused:
            told = "".join(ledger_warnings(world.ledger, Timeouts(TICK)))
            assert "cannot be deleted" in told, "a refused delete is not shown"

    def _check_max_wait(self):
        world = self.world
        held = world.ledger and world.ledger.holder("slot")
        if held and held[1].open and not any(each.state == "READY" for each in world.cloud.machines.values()):
            self._waiting_ticks[key := (held[0].id, held[1].number)] += 1
            assert self._waiting_ticks[key] <= world.limits.max_wait / TICK + 3, "a run waited for longer than maxWait"

    def _check_failure_is_not_the_clouds(self, status):
        """One bad machine may be the cloud's fault. Two in one run, or the job's own failure, need not be."""
        machines = [each for each in self.world.all_hosts if each.run_id in (status.id, None)]
        failed = [each for each in machines if each.ended_at and each.script.does in ("fail", "refuse", "lose-results")]
        bad = [each for each in machines if (each.script.does == "bad-host" and not each.reused) or each.run_id is None]
        assert failed or len(bad) > 1, f"the cloud's fault ended a run: {status.reason}"

    # Between events

    def check(self):
        world, limits = self.world, self.world.limits
        assert len(world.cloud.machines) <= 1, "two machines at once"
        if world.ledger:
            holding = [run for run in world.ledger.runs.values() for each in run.attempts if not each.lease.released]
            assert len(holding) <= 1, "two attempts in one slot"
        seconds = (limits.max_duration + OVERSHOOT) * len(self.run_ids) + self.excused_seconds
        assert world.billed <= seconds, f"spent {world.billed:.0f} s where {seconds:.0f} s were allowed"
        if limits.max_cost:
            dollars = limits.max_cost + OVERSHOOT * self.highest_price / 3600 + self.excused_dollars
            assert world.bill <= dollars, f"spent ${world.bill:.2f} where ${dollars:.2f} were allowed"
        for run_id in self.run_ids:
            billed = sum(hosts.billed for hosts in world.all_hosts if hosts.run_id == run_id)
            seconds = limits.max_duration + OVERSHOOT + self.excused_seconds
            assert billed <= seconds, f"one run spent {billed:.0f} s where {seconds:.0f} s were allowed"
        for run_id in self.run_ids - self.without_results:
            status = world.results.run(run_id).status.get()
            if status and status.state == SUCCEEDED:
                assert run_id in world.finished, "succeeded without results"
            if status and status.state == FAILED:
                self._check_failure_is_not_the_clouds(status)
            if run_id in world.finished and not self.started_afresh:
                again = [at for started, at in world.starts if started == run_id and at > world.finished[run_id]]
                assert not again, "a finished job was run again"

    def check_stop(self, outcome):
        world = self.world
        if outcome.certain:
            assert world.empty, "stop said that no machine is left"
            world.wait(300)
            assert world.empty, "stop said that no machine is left, and one came"
        elif not (world.outages or world.cloud.conditions.deletes_refused or world.cloud.conditions.partial_listings):
            assert not outcome.doubts or not world.empty, f"stop was in doubt on a healthy cloud: {outcome}"

    def check_at_end(self):
        """After `destroy`."""
        world = self.world
        self._end_spell()
        self.check()
        statuses = [status for run_id in self.run_ids if (status := world.results.run(run_id).status.get())]
        for status in statuses:
            assert status.settled and not status.history.current, "destroy left a run live"
            unread = (
                status.history.phase is Phase.COLLECTING
            )  # its bucket was down at `destroy`; the next `up` reads it
            if status.id in world.finished.keys() - self.without_results and not (self.started_afresh or unread):
                assert status.state == SUCCEEDED, f"a finished job ended as {status.state}"
        counted = sum(each.cost for each in statuses)
        leases = sum(not attempt.lease.reused for each in statuses for attempt in each.history.attempts)
        seconds_off = abs(counted - world.bill) * 3600 / self.highest_price
        if counted > world.bill:  # the next `up` reads the last reports, and shortens the bill
            unread = (each.history.attempts[-1].lease for each in statuses if each.history.phase is Phase.COLLECTING)
            self.unknowable += sum(lease.billed_to - lease.up_at for lease in unread if lease.booted_at)
        self.ticks_off = max(seconds_off - self.unknowable, 0) / TICK / max(leases, world.boots, 1)
        assert self.ticks_off <= TICKS_PER_LEASE, f"counted ${counted:.2f} where ${world.bill:.2f} was billed"

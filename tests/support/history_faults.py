"""What the cloud does in a history."""

import contextlib
import math

from tests.support.history_events import event
from tests.support.simulated_api import Outage
from tests.support.world import HOME_A, HOUR, TICK, ZONES
from tpustack.cloud.api import ApiError
from tpustack.machines.fleet import Fleet

SERVICES = [
    "tpu GET",
    "tpu ",
    "tpu DELETE",
    "compute GET",
    "compute ",
    " results/",
    "exit.json",
    "cloudscheduler",
    " us-",
]


class CloudFaults:
    """A part of `History`."""

    @event(13, 21, 22, 36, weight=2)
    def preempt(self):
        if not (machine := self._machine_that_is_up()):
            return False
        self.world.cloud.preempt(machine, self.choose(["PREEMPTED", "TERMINATED"]))
        return None

    @event(14)
    def preempt_again_and_again(self):
        return sum(self.wait(400) or self.preempt() is None for _ in range(3)) > 1

    @event(15, 23, 29, 37)
    def strike_as_a_job_ends(self):
        world = self.world

        def finishing():
            return [hosts.machine for hosts in world.powered.values() if hosts.finished_at == world.now]

        if not self.wait_until(finishing, world.work if world.powered else 0):
            return False
        strike = self.choose(["preempt", "preempt", "stop", "outage", "edit", "death"])
        self.note(strike)
        if strike in ("preempt", "outage"):
            world.cloud.preempt(finishing()[0])
        if strike == "outage":
            self._begin_outage("exit.json")
        elif strike == "death":
            self.supervisor_dies()
        elif strike != "preempt":
            self.stop() if strike == "stop" else self.change_a_machine()
        return None

    @event(32)
    def preempt_the_next_create(self):
        self.world.cloud.conditions.preempted_creates = 1
        return self.preempt()

    @event(4, 13)
    def someone_deletes_a_machine(self):
        with contextlib.suppress(ApiError):
            return bool(self.world.ledger and self.world.machine) and Fleet(self.world.line).delete(self.world.slot)
        return False

    @event(2, 10)
    def capacity_goes(self):
        self.world.cloud.conditions.no_capacity_until = self.world.now + self.choose([100, 700, 3000])

    @event(35, 36, weight=2)
    def zones_empty(self):
        world = self.world
        if self.chance(0.5):
            self.wait_until(lambda: world.steps or world.have_ended, 1200)
        if self.chance(0.3):
            self.happen(CloudFaults.answers_get_lost)
        world.offer_only(*self.random.sample(ZONES[1:], self.choose([1, 2, 3])))
        self.wait(self.choose([0, 900]))

    @event(35, weight=2)
    def the_home_region_fills_up(self):
        world = self.world
        if not (world.stack.other_regions and self._machine_that_is_up()):
            return False
        world.refuse(*ZONES[:2])
        self.wait_until(lambda: "succeeded" in world.states or world.have_ended, world.work + 300)
        return self.wait(600)

    @event(36)
    def start_again_in_another_region(self):
        world = self.world
        if not (world.stack.other_regions and self.wait_until(lambda: world.steps or world.have_ended, 1200)):
            return False
        self.change_the_code()
        self.wait(600)
        self.stop()
        world.offer_only(*ZONES[2:])
        self._retry(fresh=True)
        return self.wait(900)

    @event(32, 35)
    def zones_refuse_for_good(self):
        world, zones = self.world, [HOME_A, *self.random.sample(ZONES, self.choose([0, 2, 5, 5, 5]))]
        world.refuse(*zones, error=self.choose(["no-quota", "not-offered", "not-allowed"]))
        world.refused_until |= dict.fromkeys(zones, math.inf)
        self.preempt()
        if self.wait_until(lambda: "failed" in world.states, 600) and self.promises.is_calm:
            fixed = self.choose([each.candidate.zone for each in world.requests[0].machines])
            world.cloud.conditions.refusals.pop(fixed, None)
            world.refused_until[fixed] = world.now
            self.wait(5 * TICK)
            self.retry()

    @event(40, weight=2)
    def machines_are_scarce(self):
        conditions = self.world.cloud.conditions
        if self.chance(0.5):
            conditions.room = self.choose([1, 2])
        else:
            conditions.quota = self.choose([0, 1, 2])
        self.wait(self.choose([0, 1500]))

    @event(1)
    def creates_turn_slow(self):
        self.world.cloud.conditions.hidden = 200

    @event(31)
    def hosts_boot_long_before_their_machine_is_ready(self):
        conditions = self.world.cloud.conditions
        conditions.create = conditions.provisioning = 1200
        conditions.hosts_early = 1160
        return self.preempt()

    @event(43, weight=3)
    def a_request_goes_back_to_the_queue(self):
        cloud = self.world.cloud
        self._machine_that_is_up()
        active = [each for each in cloud.requests.values() if each.state["state"] == "ACTIVE"]
        if not active:
            return False
        cloud.take_back(self.choose(active))
        cloud.conditions.no_capacity_until = self.world.now + HOUR / 2
        return self.wait(HOUR / 2)

    @event(43)
    def listings_turn_slow(self):
        world = self.world
        if not (world.stack.other_regions and self._machine_that_is_up()):
            return False
        world.listing_seconds = 50
        world.offer_only(*ZONES[2:])
        return self.wait(HOUR)

    @event(12)
    def listings_turn_partial(self):
        self.world.cloud.conditions.partial_listings ^= True

    @event(11, 12, 30)
    def ticks_crash_overlap_or_stall(self):
        self.shakiness = self.choose([0.01, 0.1])

    @event(38, weight=2)
    def answers_get_lost(self):
        self.lost_answers = self.choose([0.2, 0.6])

    @event(17, 29, weight=2)
    def a_service_goes_down(self):
        outage = self._begin_outage(self.choose(SERVICES))
        if self.chance(0.3):
            self.preempt()
            self.wait_until(lambda: self.world.have_ended, outage.until - self.world.now)

    @event(41, weight=2)
    def machines_go_unseen_and_the_user_stops(self):
        world = self.world
        if not self._machine_that_is_up():
            return False
        world.outages += [Outage(f"{service} GET", world.now + 3 * HOUR) for service in ("tpu", "compute")]
        for machine in list(world.cloud.machines.values()):
            world.cloud.preempt(machine)
        for slot in world.ledger.slots if world.ledger and self.chance(0.7) else ():
            with contextlib.suppress(ApiError):
                Fleet(world.line).delete(slot)
        self.wait_until(lambda: world.have_ended, 2 * HOUR)
        world.outages[-1].until = world.outages[-2].until = world.now + self.choose([60, 900, 900])
        return self.stop()

    @event(30, 43)
    def deletes_fail(self):
        conditions = self.world.cloud.conditions
        if self.chance(0.5):
            conditions.deletes_refused ^= True
        else:
            conditions.failed_deletes = 2

    @event(9, 30)
    def a_backstop_is_paused(self):
        if not self.world.scheduler:
            return False
        self.choose(list(self.world.scheduler.values())).state = "PAUSED"
        return None

    @event(9)
    def supervisor_dies(self):
        self.world.alive = False
        self.wait(self.choose([300, 3 * HOUR]))
        self.world.alive = self.chance(0.8)

    # Records may be lost, but not both of their copies at once.

    @event(16, 26)
    def records_are_lost(self):
        world, ledger = self.world, self.world.ledger
        board = world.results.board(world.stack.names.base).get_or_none()
        is_published = (
            ledger and board and not board.behind and all(board.runs.get(run.id) == run for run in ledger.runs.values())
        )
        if not (is_published and self.promises.is_calm and world.control.plan.get() and not ledger.closed):
            return False
        what = self.choose(["ledger", "damaged ledger", "results"])
        self.note(what)
        if what == "results" and not ledger.spans_regions and not world.stack.stages:
            world.buckets["results"].clear()
            self.promises.erased |= world.known.keys()
        elif what == "ledger":
            world.control.store.delete("ledger.json")
        else:
            world.control.store.write("ledger.json", b"{")
        world.results.store.write("runs/of-another-stack/status.json", b"")
        self.wait(3 * TICK)
        return None

"""Random histories of faults and commands. tests/support/promises.py judges each against the cloud's own bill."""

import calendar
import contextlib
import random

from tests.support.promises import OVERSHOOT, Promises
from tests.support.scripted_hosts import Script
from tests.support.world import HOURLY, Crash, Outage, World
from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import Conflict
from tpustack.machines.fleet import Fleet
from tpustack.record.plan import INSTANCE, NODE, QUEUED
from tpustack.record.timeouts import FUNCTION_TIMEOUT
from tpustack.runs.guard import GuardError

STEPS_OF_UP = 7
LATE_ON_A_MONTHS_LAST_DAY = calendar.timegm((2027, 1, 31, 23, 35, 0))
JOBS = ["succeed"] * 5 + ["fail", "refuse", "hang", "reboot", "mute", "lose-results", "bad-host"]
SERVICES = ["tpu GET", "tpu ", "compute GET", "compute ", " results/", " results/", "exit.json", "cloudscheduler"]


class History:
    world_class = World
    kinds, later_kinds = (NODE, NODE, QUEUED, QUEUED, INSTANCE), (NODE, QUEUED, INSTANCE)

    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        kind = choose.choice(self.kinds)
        self.world = world = self.world_class(
            kind,
            hosts=1 if kind == INSTANCE else choose.choice([1, 1, 2]),
            by_pulumi=kind in (NODE, INSTANCE) and choose.random() < 0.5,
            max_duration=choose.choice([200, 600, 1500]),
            max_cost=choose.choice([None, 3, 9]),
            max_wait=choose.choice([400, 3000]),
            max_restarts=choose.choice([0, 2]),
            stall_timeout=choose.choice([None, 200]),
            keep_alive=choose.choice([0, 0, 300]),
        )
        world.now = choose.choice([world.now, LATE_ON_A_MONTHS_LAST_DAY])
        world.hourly = choose.choice([HOURLY, HOURLY, 0])
        world.scripts = [self._script() for _ in range(12)]
        world.cloud.conditions.hosts_early = choose.choice([0, 60])
        world.interfere = self._interfere
        self.trouble, self.promises = 0.0, Promises(world)

    def _script(self):
        choose = self.random.choice
        boot = choose([20, 20, 40, 40, 40, 5000])
        return Script(
            choose(JOBS), choose([0, 100, 400, 5000]), boot=boot, waits_until_ready=choose([True, True, False])
        )

    def events(self):
        return EVENTS

    def play(self):
        world = self.world
        if self.random.random() < 0.2:
            self.capacity_goes()
        world.up()
        for _ in range(self.random.randint(4, 14)):
            self.random.choice(self.events())(self)
            world.wait(self.random.choice([20, 40, 60, 100, 200, 300]))
            self.promises.check()
        refusing = world.cloud.conditions.deletes_refused
        self._heal()
        if self.random.random() < 0.3:  # nobody comes back: the backstop alone must end the bill
            world.alive, world.cloud.conditions.deletes_refused = False, refusing
            self._wait_for_no_machine(world.limits.max_duration + 2 * OVERSHOOT)
            world.cloud.conditions.deletes_refused = False
            self._wait_for_no_machine(3 * 3600)
            self.promises.check()
            world.alive = True
        if self.random.random() < 0.3:
            self._up_must_work()
            world.wait(120)
        world.destroy()
        world.wait(400)
        assert world.empty, "a machine outlived destroy"
        self.promises.check_at_end()
        return self.promises

    def _heal(self):
        world = self.world
        world.alive, world.outages, self.trouble = True, [], 0
        world.cloud.conditions.partial_listings = world.cloud.conditions.deletes_refused = False

    def _wait_for_no_machine(self, seconds):
        end = self.world.now + seconds
        while self.world.now < end and not self.world.empty:
            self.world.wait(60)
        self.world.wait(self.random.choice([0, 900]))

    def _up_must_work(self):
        try:
            self._up()
        except Exception as error:
            raise AssertionError(f"up failed on a healthy cloud: {error!r}") from error

    def _interfere(self, call):
        """Faults within a tick."""
        if not self.trouble or self.random.random() >= self.trouble:
            return
        self.promises.disturbed = True
        fault = self.random.choice(["crash", "error", "error", "overlap", "stall"])
        if fault == "crash":
            raise Crash
        if fault == "error":
            raise ApiError(self.random.choice([429, 503, 0]), "injected")
        self.world.wait(self.random.uniform(0, FUNCTION_TIMEOUT / 2) if fault == "overlap" else 50, ticking=False)
        self.world.tick(before=lambda call: None)

    # The cloud

    def preempt(self):
        if self.world.machine:
            self.world.cloud.preempt(self.world.machine, self.random.choice(["PREEMPTED", "TERMINATED"]))

    def preempt_again_and_again(self):
        for _ in range(4):
            self.world.wait(self.random.choice([300, 500]))
            self.preempt()

    def preempt_the_next_create(self):
        self.world.cloud.conditions.preempted_creates = 1

    def someone_deletes_it(self):
        with contextlib.suppress(ApiError):
            Fleet(self.world.line).delete(self.world.ledger.placed[0] if self.world.ledger else self.world.slot)

    def capacity_goes(self):
        self.world.cloud.conditions.no_capacity_until = self.world.now + self.random.choice([100, 700, 3000])

    def creates_turn_slow(self):
        self.world.cloud.conditions.hidden = self.random.choice([0, 0, 200])

    def hosts_boot_long_before_their_machine_is_ready(self):
        conditions = self.world.cloud.conditions
        conditions.create = conditions.provisioning = self.random.choice([100, 1200])
        conditions.hosts_early = conditions.create - 40
        if self.random.random() < 0.5:
            self.preempt()
            self.world.wait(900)

    def listings_turn_partial(self):
        self.world.cloud.conditions.partial_listings = self.random.random() < 0.5

    def apis_turn_shaky(self):
        self.trouble = self.random.choice([0, 0.03, 0.2])

    def a_service_goes_down(self):
        seconds = self.random.choice([100, 900, 3600])
        self.world.outages.append(
            Outage(self.random.choice(SERVICES), self.world.now + seconds, self.random.random() < 0.3)
        )
        if self.random.random() < 0.3:
            self.world.wait(min(seconds + 60, 1500))

    def deletes_are_refused_or_allowed(self):
        self.world.cloud.conditions.deletes_refused = self.random.random() < 0.5

    def supervisor_dies_or_returns(self):
        self.world.alive = self.random.random() < 0.6

    # Records

    def empty_the_bucket(self):
        if self.promises.may_lose_records():
            self.world.buckets.get("results", {}).clear()
            self.promises.note_lost_records(with_results=True)

    def lose_or_damage_the_ledger(self):
        if self.promises.may_lose_records():
            store = self.world.control.store
            store.delete("ledger.json") if self.random.random() < 0.5 else store.write("ledger.json", b"{")
            self.promises.note_lost_records(with_results=False)

    def damage_another_stacks_status(self):
        self.world.results.store.write("runs/of-another-stack/status.json", b"")

    # The user

    def pulumi_launches(self):
        world = self.world
        held = world.ledger and world.ledger.holder("slot")
        if held and held[1].lease.by_pulumi and held[1].open:
            Fleet(world.line).create(world.ledger.slots[0], world.control.plan.get().runs[0].machine.body)

    def command(self):
        if self.world.status and self.world.guarded:
            action, fresh = self.random.choice(["stop", "retry", "retry"]), self.random.random() < 0.2
            self.promises.started_afresh |= fresh
            for _ in range(self.random.choice([1, 2])):
                self.world.command(action, fresh)

    def stop(self):
        self.promises.check_stop(self.world.stop())

    def raise_limits(self):
        limits = self.world.limits
        self._try_up(max_duration=limits.max_duration + 300, max_cost=limits.max_cost and limits.max_cost + 3)

    def change_the_price(self):
        self.world.hourly = self.random.choice([0, HOURLY, 2 * HOURLY])
        self._try_up()

    def change_the_code(self):
        self.world.run_id = f"run-{len(self.promises.run_ids)}"
        self._try_up()

    def change_the_zone(self):
        self.world.zone = self.random.choice(["zone-a", "zone-b", "zone-c"])
        self._try_up()

    def change_the_kind(self):
        world = self.world
        world.kind, world.hosts = self.random.choice(self.later_kinds), 1
        world.by_pulumi &= world.kind in (NODE, INSTANCE)
        self._try_up()

    def destroy_and_up(self):
        with contextlib.suppress(GuardError, ApiError):
            self.world.destroy()
            assert self.world.empty, "a machine outlived destroy"
            self._heal()
            self._up_must_work()

    def destroy_while_pulumi_launches(self):
        """The ledger knows the supervisor's own creates, but only the cloud's list of operations shows this one."""
        self.world.cloud.conditions.hidden = 200
        self.pulumi_launches()
        self.destroy_and_up()

    def _try_up(self, **limits):
        killed_after = self.random.choice([None, self.random.randrange(STEPS_OF_UP)])
        with contextlib.suppress(GuardError, ApiError, Conflict):
            self._up(killed_after, **limits)

    def _up(self, killed_after=None, **limits):
        self.promises.run_ids.add(self.world.run_id)
        self.world.up(killed_after, **limits)


EVENTS = [
    *[History.preempt, History.pulumi_launches, History.a_service_goes_down, History.command] * 2,
    History.preempt_again_and_again,
    History.preempt_the_next_create,
    History.someone_deletes_it,
    History.capacity_goes,
    History.creates_turn_slow,
    History.hosts_boot_long_before_their_machine_is_ready,
    History.listings_turn_partial,
    History.apis_turn_shaky,
    History.deletes_are_refused_or_allowed,
    History.supervisor_dies_or_returns,
    History.empty_the_bucket,
    History.lose_or_damage_the_ledger,
    History.damage_another_stacks_status,
    History.stop,
    History.raise_limits,
    History.change_the_price,
    History.change_the_code,
    History.change_the_zone,
    History.change_the_kind,
    History.destroy_and_up,
    History.destroy_while_pulumi_launches,
]

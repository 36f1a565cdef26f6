"""Random histories of faults and commands, with the promises checked throughout."""

import dataclasses
import random

from tests.support.world import HOURLY, TICK, Crash, Script, World
from tpustack.cloud.api import ApiError
from tpustack.record.ledger import SUCCEEDED
from tpustack.record.plan import INSTANCE, NODE, QUEUED
from tpustack.supervisor.fleet import Fleet
from tpustack.supervisor.guard import GuardError
from tpustack.supervisor.timeouts import FUNCTION_TIMEOUT

# docs/lifecycle.md states these.
OVERSHOOT = 3 * TICK + 120
AFTER_A_REFUSED_BACKSTOP = 3600


class History:
    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        kind = choose.choice([NODE, NODE, QUEUED, INSTANCE])
        self.world = world = World(
            kind,
            hosts=1 if kind == INSTANCE else choose.choice([1, 1, 2]),
            by_pulumi=kind != QUEUED and choose.random() < 0.5,
            max_duration=choose.choice([200, 600, 1500]),
            max_cost=choose.choice([None, 3, 9]),
            max_wait=choose.choice([400, 3000]),
            max_restarts=choose.choice([0, 2]),
            stall_timeout=choose.choice([None, 200]),
            keep_alive=choose.choice([0, 0, 300]),
        )
        world.scripts = [self._script() for _ in range(12)]
        world.interfere, world.after_tick = self._interfere, self._after_tick
        self.trouble, self.disturbed, self.stray_ticks, self.run_ids = 0.0, False, 0, {world.run_id}
        self.emptied = frozenset()

    def _script(self):
        does = self.random.choice(["succeed"] * 3 + ["fail", "refuse", "hang", "reboot", "mute", "lose-results"])
        return Script(does, self.random.choice([0, 100, 400, 5000]), boot=self.random.choice([20, 40, 40, 5000]))

    def play(self):
        world = self.world
        world.up()
        for _ in range(self.random.randint(4, 14)):
            self.random.choice(EVENTS)(self)
            for _ in range(self.random.randint(1, 8)):
                world.wait(self.random.choice([20, 40]))
                self._check()
        world.alive, self.trouble = True, 0
        world.cloud.conditions.partial_listings = False
        if self.random.random() < 0.3:  # nobody comes back: the backstop alone must end the bill
            world.alive = False
            world.wait(world.limits.max_duration + 2 * OVERSHOOT + world.refused_backstops * AFTER_A_REFUSED_BACKSTOP)
            self._check()
            world.alive = True
        world.destroy()
        world.wait(400)
        assert world.empty, "a machine outlived destroy"
        self._check()

    # Faults within a tick

    def _interfere(self, call):
        if self.random.random() >= self.trouble:
            return
        self.disturbed, world = True, self.world
        fault = self.random.choice(["crash", "error", "error", "overlap"])
        if fault == "crash":
            raise Crash
        if fault == "error":
            raise ApiError(self.random.choice([429, 503, 0]), "injected")
        world.wait(self.random.uniform(0, FUNCTION_TIMEOUT / 2), ticking=False)
        world.tick(before=lambda call: None)

    # The promises

    def _after_tick(self, finished):
        world, clean = self.world, finished and not self.disturbed
        self.disturbed = False
        ledger = world.control.ledger.get()
        held = ledger and ledger.holder("slot")
        wanted = held and (held[1].open or held[1].hold_until is not None)
        states = [each.state for each in world.cloud.machines.values() if each.shows_at <= world.now]
        states += [each.state["state"] for each in world.cloud.requests.values()]
        asked = world.times_of("DELETE")[-1:] == [world.now]
        stray = ledger and not wanted and not asked and any(state != "DELETING" for state in states)
        self.stray_ticks = self.stray_ticks + clean if stray else 0
        assert self.stray_ticks <= 2, "a machine had no open attempt for over two ticks"

    def _check(self):
        world = self.world
        assert len(world.cloud.machines) <= 1, "two machines in one slot"
        ledger = world.control.ledger.get()
        if ledger:
            holding = [each for run in ledger.runs.values() for each in run.attempts if not each.released]
            assert len(holding) <= 1, "two attempts in one slot"
        limits = world.limits
        by_cost = float("inf") if limits.max_cost is None else limits.max_cost * 3600 / HOURLY
        by_time = (limits.max_duration + OVERSHOOT) * len(self.run_ids)
        allowed = min(by_time, by_cost + OVERSHOOT) + world.refused_backstops * AFTER_A_REFUSED_BACKSTOP
        assert world.billed <= allowed, f"spent {world.billed:.0f} s where {allowed:.0f} s were allowed"
        for run_id in self.run_ids:
            folder = world.results.run(run_id)
            if (status := folder.status.get()) and status.state == SUCCEEDED and run_id not in self.emptied:
                assert (saved := folder.snapshots.get()) and saved.final, "succeeded without results"

    # Events between ticks

    def preempt(self):
        if self.world.machine:
            self.world.cloud.preempt(self.world.machine, self.random.choice(["PREEMPTED", "TERMINATED"]))

    def someone_deletes_it(self):
        try:
            Fleet(self.world.line).delete(self.world.slot)
        except ApiError:
            self.preempt()

    def pulumi_launches(self):
        held = self.world.control.ledger.get().holder("slot")
        if held and held[1].by_pulumi and held[1].open:
            Fleet(self.world.line).create(self.world.slot, self.world.request.machine.body)

    def capacity_goes(self):
        self.world.cloud.conditions.no_capacity_until = self.world.now + self.random.choice([100, 700])

    def creates_turn_slow(self):
        self.world.cloud.conditions.hidden = self.random.choice([0, 0, 200])

    def listings_turn_partial(self):
        self.world.cloud.conditions.partial_listings = self.random.random() < 0.5

    def apis_turn_shaky(self):
        self.trouble = self.random.choice([0, 0.03, 0.2])

    def supervisor_dies_or_returns(self):
        self.world.alive = self.random.random() < 0.6

    def command(self):
        if self.world.status:
            action = self.random.choice(["stop", "retry", "retry"])
            for _ in range(self.random.choice([1, 2])):
                self.world.command(action, fresh=self.random.random() < 0.2)

    def raise_limits(self):
        limits = self.world.limits
        self.world.up(max_duration=limits.max_duration + 300, max_cost=limits.max_cost and limits.max_cost + 3)

    def change_the_code(self):
        self.world.run_id = f"run-{len(self.run_ids)}"
        self.run_ids.add(self.world.run_id)
        self.world.up()

    def empty_the_bucket(self):
        self.world.buckets.get("results", {}).clear()
        self.emptied = frozenset(self.run_ids)

    def move_to_another_zone(self):
        world = self.world
        world.destroy()
        world.slot = dataclasses.replace(world.slot, zone=f"zone-{world.epoch}")
        world.alive, self.trouble = True, 0
        try:
            world.up()
        except GuardError as error:
            raise AssertionError(f"up failed after destroy: {error}") from None


EVENTS = [
    *[History.preempt, History.pulumi_launches, History.apis_turn_shaky, History.command] * 2,
    History.someone_deletes_it,
    History.capacity_goes,
    History.creates_turn_slow,
    History.listings_turn_partial,
    History.supervisor_dies_or_returns,
    History.raise_limits,
    History.change_the_code,
    History.empty_the_bucket,
    History.move_to_another_zone,
]

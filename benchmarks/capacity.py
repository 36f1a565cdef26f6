"""Runs that may use six zones: `.venv/bin/python -m benchmarks.capacity [PART]...`.

The parts are `finish`, `crossing`, `tick`, `preview` and `histories`.
All but `preview` run the real supervisor on a simulated clock.
"""

import logging
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.figures import in_turns, report
from tests.support.capacity_simulation import CapacityHistory
from tests.support.capacity_world import GIB, ZONES, CapacityWorld
from tests.support.project import Project
from tests.support.world import TICK
from tpustack.supervisor.slots.candidates import Chooser

HOUR = 3600
WORK, SAVE_EVERY = 6 * HOUR, 600
CREATE, REFUSE, COPY_SPEED = 300, 40, GIB / 5  # seconds, and bytes a second
DATA, CHECKPOINT = 20 * GIB, 5 * GIB
OPEN_FOR, EMPTY_FOR = 2 * HOUR, 4 * HOUR  # a zone's mean spells; its machines are preempted when it empties
SEEDS, HISTORIES = 20, 10_000


class Market(CapacityWorld):
    """Capacity comes and goes in each zone. One seed gives every policy the same spells."""

    def __init__(self, seed, zones):
        super().__init__(zones=zones, data=DATA, checkpoint=CHECKPOINT, max_duration=100 * HOUR, max_wait=1000 * HOUR)
        self.work, self.save_every, self.copy_speed = WORK, SAVE_EVERY, COPY_SPEED
        self.cloud.conditions.create, self.cloud.conditions.hosts_early = CREATE, CREATE - REFUSE
        self.dice = {zone: random.Random(f"{seed} {zone}") for zone in zones}
        self.open = {zone: self.dice[zone].random() < OPEN_FOR / (OPEN_FOR + EMPTY_FOR) for zone in zones}
        self.changes_at = {zone: self.now + self._spell(zone) for zone in zones}

    def _spell(self, zone):
        return self.dice[zone].expovariate(1 / (OPEN_FOR if self.open[zone] else EMPTY_FOR))

    def hours_to_finish(self):
        started = self.up().now
        while not (self.status and self.status.state == "succeeded"):
            for zone in self.zones:
                while self.changes_at[zone] <= self.now:
                    self.open[zone] = not self.open[zone]
                    self.changes_at[zone] += self._spell(zone)
            self.offer_only(*(zone for zone in self.zones if self.open[zone]))
            self.wait(TICK)
            self.calls.clear()
        return (self.now - started) / HOUR


def oracle(world):
    """Knows where capacity is now, and prefers the region that holds the files."""

    def best(chooser, run, request, freed=None, but=None):
        return min(request.machines, key=lambda each: (not world.open[each.zone], each.bucket != run.files.bucket))

    return best


def skypilot(world):
    """One zone at a time in a fixed order; after a preemption, the other regions first. Its pause between two rounds
    is no longer than a tick. It gets tpustack's copies, which it does not have itself."""

    def best(chooser, run, request, freed=None, but=None):
        lost = next((each.lease for each in reversed(run.attempts) if not each.open), None)
        order = sorted(request.machines, key=lambda each: bool(lost) and each.bucket == lost.bucket)
        if not (run.current and run.current.open):
            return order[0]
        return order[([each.candidate for each in order].index(freed.candidate) + 1) % len(order)]

    return best


def finish() -> None:
    def hours(seed, zones=ZONES, policy=None):
        world = Market(seed, zones)
        with mock.patch.object(Chooser, "best", policy(world) if policy else Chooser.best):
            return world.hours_to_finish(), world.egress_bill

    contenders = {
        "an oracle": {"policy": oracle},
        "tpustack": {},
        "SkyPilot's order": {"policy": skypilot},
        "one zone": {"zones": ZONES[:1]},
    }
    means = {}
    for name, how in contenders.items():
        means[name], egress = map(statistics.mean, zip(*(hours(seed, **how) for seed in range(SEEDS)), strict=True))
        figures = f"{name}: {means[name]:.2f} hours and ${egress:.2f} of copies; over the oracle's time"
        report(figures, means[name] / means["an oracle"], most=1.15 if name == "tpustack" else None)


def crossing() -> None:
    for hosts in (1, 4, 64):
        world = CapacityWorld(hosts=hosts, data=DATA, checkpoint=CHECKPOINT)
        world.work, world.copy_speed = 10**9, COPY_SPEED
        world.up().until(lambda world=world: world.steps.get("run", 0) >= 200)
        world.offer_only("west-a").until_working_in("west-a")
        report(f"bytes copied over those lacking, with {hosts} host(s)", world.crossed / (DATA + CHECKPOINT), most=1.05)


def tick() -> None:
    def sweep(zones):
        world = CapacityWorld(zones=zones, runs=1000, max_parallel=110)
        world.refuse(*zones[1::2]).up().wait(8 * TICK)
        return world

    def one_tick(world):
        world.wait(TICK, ticking=False)
        started = time.process_time()
        world.tick()
        return time.process_time() - started

    many = [f"{region}-{number}" for region in ("home", "east", "west") for number in range(7)][:20]
    worlds = sweep(many[:1]), sweep(many)
    one, twenty = map(statistics.mean, zip(*([one_tick(each) for each in worlds] for _ in range(15)), strict=True))
    report(
        f"a tick of 1,000 runs with 20 candidates over one ({twenty:.2f} s against {one:.2f} s)", twenty / one, most=2
    )


def preview() -> None:
    one = {"workload": "mnist", "run": None, "disk": None, "accelerator": ["v6e-8"], "spot": True}
    stacks = {"one": one, "any": one | {"accelerator": ["v6e-8", "v5e-8"], "zones": "any", "maxEgress": 10}}
    with tempfile.TemporaryDirectory() as scratch, Project.create(Path(scratch) / "project") as project:
        for name, settings in stacks.items():
            project.write(name, **settings)
            project.pulumi("stack", "init", name)
        seconds = in_turns({name: lambda name=name: project.pulumi("preview", "-s", name) for name in stacks}, 3)
    times = f"{seconds['any']:.1f} s against {seconds['one']:.1f} s"
    report(f"preview with `zones: any` over one zone's ({times})", seconds["any"] / seconds["one"], most=1.5)


def histories() -> None:
    broken = 0
    for seed in range(HISTORIES):
        try:
            CapacityHistory(seed).play()
        except AssertionError as error:
            broken += 1
            print(f"seed {seed}: {error}", flush=True)
        if (seed + 1) % 500 == 0:
            print(f"{seed + 1:,} histories, {broken} with a broken promise", flush=True)
    report(f"of {HISTORIES:,} histories, those with a broken promise", broken, most=0)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {each.__name__: each for each in (finish, crossing, tick, preview, histories)}
    for part in sys.argv[1:] or parts:
        parts[part]()

"""Runs that may use six zones: `.venv/bin/python -m benchmarks.capacity [PART]...`.

The parts are `finish`, `crossing`, `tick` and `preview`.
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
from tests.support.project import Project
from tests.support.scripted_hosts import NEVER
from tests.support.simulated_api import large
from tests.support.world import GIB, HOUR, TICK, World, seeds
from tpustack.supervisor.slots.candidates import Chooser

WORK, SAVE_EVERY = 6 * HOUR, 600
CREATE, REFUSE, COPY_SPEED = 300, 40, GIB / 5  # seconds, and bytes a second
DATA, CHECKPOINT = 20 * GIB, 5 * GIB
OPEN_FOR, EMPTY_FOR = 2 * HOUR, 4 * HOUR  # a zone's mean spells; its machines are preempted when it empties
SEEDS = 20
REGIONS = ("us-east5", "us-central1", "us-west4")
ZONES = [f"{region}-{letter}" for region in REGIONS for letter in "ab"]


class Roaming(World):
    """A grant lets a stack use any zone, whatever the catalogue lists."""

    def __init__(self, zones, **settings):
        grants = [{"zone": zone, "type": "v6e", "chips": 1024, "spot": True} for zone in zones]
        places = {"zones": zones[1:], "maxEgress": 100} if len(zones) > 1 else {}
        trc = {"expires": "2099-01-31", "grants": grants}
        super().__init__(trc=trc, spot=True, queued=False, hourlyPrice=None, **places, **settings)
        self.results.store.write("data/set/shard", large(DATA, "data"))
        self.write(data=f"gs://{self.stack.bucket}/data/set")
        self.zones, self.work, self.checkpoint = zones, NEVER, CHECKPOINT

    def offer_only(self, *zones):
        super().offer_only(*zones)
        self.cloud.conditions.refusals = {zone: "no-capacity" for zone in self.zones if zone not in zones}
        return self


class Market(Roaming):
    """Capacity comes and goes in each zone. One seed gives every policy the same spells."""

    def __init__(self, seed, zones):
        super().__init__(zones, maxDuration=100 * HOUR, maxWait=1000 * HOUR)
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
        return min(
            request.machines, key=lambda each: (not world.open[each.candidate.zone], each.bucket != run.files.bucket)
        )

    return best


def skypilot(world):
    """One zone at a time in a fixed order; after a preemption, the other regions first. Its pause between two rounds
    is no longer than a tick. It gets tpustack's copies, which it does not have itself."""

    def best(chooser, run, request, freed=None, but=None):
        lost = next((each.lease for each in reversed(run.attempts) if not each.open), None)
        order = sorted(request.machines, key=lambda each: bool(lost) and each.bucket == lost.bucket)
        if not run.open_attempt:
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
    lacking = DATA + 2 * CHECKPOINT  # the last two snapshots
    for accelerator in ("v6e-8", "v6e-16", "v6e-256"):
        world = Roaming(ZONES, accelerator=accelerator)
        world.copy_speed = COPY_SPEED
        world.up().until(lambda world=world: world.steps.get(world.run_id, 0) >= 200)
        world.offer_only(ZONES[-1]).until_working_in(ZONES[-1])
        report(f"bytes copied over those lacking, on {accelerator}", world.crossed / lacking, most=1.05)


def tick() -> None:
    def sweep(zones):
        world = Roaming(zones, sweep=seeds(1000), maxParallel=110)
        world.refuse(*zones[1::2]).up().wait(8 * TICK)
        return world

    def one_tick(world):
        world.wait(TICK, ticking=False)
        started = time.process_time()
        world.tick()
        return time.process_time() - started

    many = [f"{region}-{letter}" for region in REGIONS for letter in "abcdefg"][:20]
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


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {each.__name__: each for each in (finish, crossing, tick, preview)}
    for part in sys.argv[1:] or parts:
        parts[part]()

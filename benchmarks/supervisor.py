"""The supervisor's delays, and 10,000 random histories: `.venv/bin/python -m benchmarks.supervisor`."""

import logging
import random
import sys

from tests.support.kind_simulation import KindHistory, MixedHistory
from tests.support.mutations import MUTATIONS, first_to_notice
from tests.support.scripted_hosts import Script
from tests.support.simulation import History
from tests.support.stage_simulation import StageHistory
from tests.support.world import KINDS, TICK, Outage, World, running

HISTORIES, RUNS = 10_000, 300
KINDS_OF_HISTORY = {"one run": History, "stages": StageHistory, "kinds": KindHistory, "mixed kinds": MixedHistory}


def delays(seed: int) -> tuple[float, float]:
    """In ticks: from a preemption to the next create, and from the job's end to the delete.

    The cloud here takes half a tick to delete a machine.
    """
    choose = random.Random(seed)
    world = World(choose.choice(KINDS), flex_start=choose.random() < 0.3)
    world.scripts = [Script(after=10**9), Script(after=choose.uniform(0, 300))]
    world.up().until_state("running")
    world.wait(choose.uniform(0, 300))
    lost_at = world.now
    world.cloud.preempt(world.machine)
    world.settle()
    ended_at = world.all_hosts[-1].ended_at
    deleted_at = min(at for at in world.times_of("DELETE") if at >= ended_at)
    return (world.status.history.attempts[1].lease.requested_at - lost_at) / TICK, (deleted_at - ended_at) / TICK


def delete_under_a_hang() -> float:
    world = running()
    world.command("stop")
    started, world.outages = world.now, [Outage(" results/", world.now + 3600, hangs=True)]
    world.tick()
    return world.times_of("DELETE")[0] - started


def histories(name: str, count: int) -> int:
    """Returns how many broke a promise."""
    broken, worst, worst_knowable, unknowable = 0, 0.0, 0.0, 0
    for seed in range(count):
        try:
            promises = KINDS_OF_HISTORY[name](seed).play()
        except AssertionError as error:
            broken += 1
            print(f"{name}, seed {seed}: {error}", flush=True)
        else:
            worst = max(worst, promises.ticks_off)
            worst_knowable = max(worst_knowable, 0 if promises.unknowable else promises.ticks_off)
            unknowable += promises.unknowable > 0
        if (seed + 1) % 1000 == 0:
            print(f"{name}: {seed + 1:,} histories, {broken} with a broken promise (target: 0)", flush=True)
    print(f"counted against billed cost, for each lease: at most {worst_knowable:.2f} ticks apart")
    print(f"in the {unknowable:,} histories with an unknowable spell: at most {worst:.2f} ticks more than its length")
    return broken


def unnoticed_mutations() -> int:
    seeds = {name: first_to_notice(name, range(HISTORIES)) for name in MUTATIONS}
    for name, seed in seeds.items():
        print(f"{name}: {'NOT NOTICED' if seed is None else f'noticed in history {seed}'}", flush=True)
    return sum(seed is None for seed in seeds.values())


def main(count: str = str(HISTORIES)) -> None:
    logging.disable(logging.WARNING)
    create, delete = map(max, zip(*map(delays, range(RUNS)), strict=True))
    print(f"preemption to create: at most {create:.2f} ticks over {RUNS} runs (target: 2)")
    print(f"job's end to delete: at most {delete:.2f} ticks (target: 2)")
    print(f"with the results bucket hanging, a due delete goes out after {delete_under_a_hang():.0f} s (target: 55)")
    broken = sum(histories(name, int(count)) for name in KINDS_OF_HISTORY)
    raise SystemExit(bool(broken + unnoticed_mutations()))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The supervisor's delays, and 10,000 random histories: `.venv/bin/python -m benchmarks.supervisor`."""

import logging
import random

from tests.support.scripted_hosts import Script
from tests.support.simulation import History
from tests.support.world import TICK, World
from tpustack.record.plan import INSTANCE, NODE, QUEUED

HISTORIES, RUNS = 10_000, 300


def delays(seed: int) -> tuple[float, float]:
    """In ticks: from a preemption to the next create, and from the job's end to the delete.

    The cloud here takes half a tick to delete a machine.
    """
    choose = random.Random(seed)
    world = World(choose.choice([NODE, QUEUED, INSTANCE]))
    world.scripts = [Script(after=10**9), Script(after=choose.uniform(0, 300))]
    world.up().until_state("running")
    world.wait(choose.uniform(0, 300))
    lost_at = world.now
    world.cloud.preempt(world.machine)
    world.settle()
    ended_at = world.all_hosts[-1].ended_at
    deleted_at = min(at for at in world.times_of("DELETE") if at >= ended_at)
    return (world.times_of("POST")[1] - lost_at) / TICK, (deleted_at - ended_at) / TICK


def main() -> None:
    logging.disable(logging.WARNING)
    create, delete = map(max, zip(*map(delays, range(RUNS)), strict=True))
    print(f"preemption to create: at most {create:.2f} ticks over {RUNS} runs (target: 2)")
    print(f"job's end to delete: at most {delete:.2f} ticks (target: 2)")
    broken = 0
    for seed in range(HISTORIES):
        try:
            History(seed).play()
        except AssertionError as error:
            broken += 1
            print(f"seed {seed}: {error}")
        if (seed + 1) % 1000 == 0:
            print(f"{seed + 1:,} histories, {broken} with a broken promise (target: 0)", flush=True)
    raise SystemExit(broken > 0)


if __name__ == "__main__":
    main()

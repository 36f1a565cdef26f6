"""The supervisor's delays, and what an idle tick costs: `.venv/bin/python -m benchmarks.supervisor`."""

import dataclasses
import logging
import random
import tracemalloc
from functools import partial

from benchmarks.figures import in_turns, report
from tests.support.scripted_hosts import Script
from tests.support.simulated_api import Outage
from tests.support.world import FOREVER, KINDS, TICK, World, running
from tpustack.record.ledger import Status

RUNS, FEW, MANY = 300, 10, 50_000


def delays(seed: int) -> tuple[float, float]:
    """In ticks: from a preemption to the next create, and from the job's end to the delete.

    The cloud here takes half a tick to delete a machine.
    """
    choose = random.Random(seed)
    world = running(choose.choice(list(KINDS)), FOREVER, Script(after=choose.uniform(0, 300)))
    world.wait(choose.uniform(0, 300))
    lost_at = world.now
    world.cloud.preempt(world.machine)
    world.settle()
    ended_at = world.all_hosts[-1].ended_at
    deleted_at = min(at for at in world.deletes if at >= ended_at)
    return (world.creates[-1][0] - lost_at) / TICK, (deleted_at - ended_at) / TICK


def delete_under_a_hang() -> float:
    world = running()
    world.command("stop")
    started, world.outages = world.now, [Outage(" results/", world.now + 3600, hangs=True)]
    world.tick()
    return float(world.deletes[0] - started)


def after_past_runs(count: int) -> World:
    """Their statuses are copies of a real run's. The next `up` has to find them all, as the board is lost."""
    world = World()
    first, stack = world.up().settle(), world.stack.names.base
    world.destroy()
    for number in range(count - 1):
        run = dataclasses.replace(first.history, id=f"past-{number}")
        world.results.run(run.id).status.put(Status.of(stack, run))
    world.results.store.delete(world.results.board(stack).name)
    world.edit().up().settle()
    world.wait(3 * TICK)
    assert world.ledger.past.runs == count and world.ledger.cost > count * first.cost
    return world


def peak_bytes_of_a_tick(world: World) -> int:
    tracemalloc.start()
    world.tick()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def idle_ticks() -> None:
    few, many = after_past_runs(FEW), after_past_runs(MANY)
    seconds = in_turns({"few": partial(few.wait, 100 * TICK), "many": partial(many.wait, 100 * TICK)}, 15)
    name = f"an idle tick after {MANY:,} past runs, over one after {FEW}"
    report(f"time of {name}", seconds["many"] / seconds["few"], most=1.2)
    report(f"memory of {name}", peak_bytes_of_a_tick(many) / peak_bytes_of_a_tick(few), most=1.2)


def main() -> None:
    logging.disable(logging.WARNING)
    create, delete = map(max, zip(*map(delays, range(RUNS)), strict=True))
    report(f"ticks from a preemption to the next create, at worst of {RUNS} runs", create, most=2)
    report("ticks from a job's end to the delete", delete, most=2)
    report("seconds until a due delete while the results bucket hangs", delete_under_a_hang(), most=55)
    idle_ticks()


if __name__ == "__main__":
    main()

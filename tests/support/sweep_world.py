"""A World with many runs and slots, and random histories of it."""

import random

from tests.support.scripted_hosts import Script
from tests.support.world import HOURLY, TICK, Crash, World, body_for
from tpustack.cloud.api import ApiError
from tpustack.deploy.requests import RESERVE_TICKS
from tpustack.record.ledger import ENDED, FAILED, LIMIT, SUCCEEDED
from tpustack.record.plan import INSTANCE, NODE, QUEUED, Command, Job, Machine, Request
from tpustack.supervisor import backstop


class SweepWorld(World):
    def __init__(self, runs, parallel, kinds=(NODE,), sizes=(4,), **limits):
        """Run N is on the Nth of `kinds` and has the Nth of `sizes` in chips, each taken in a circle."""
        super().__init__(kinds[0], max_parallel=parallel, **limits)
        self.runs, self.width, self.kinds, self.sizes = runs, parallel, kinds, sizes
        self.most_machines = self.most_chips = 0

    @property
    def slots(self):
        return [
            backstop.slot_with_backstop(kind, "p", self.zone, f"{kind}-{number}", "hub")
            for kind in self.kinds
            for number in range(self.width)
        ]

    @property
    def requests(self):
        def request(number):
            kind, chips = self.kinds[number % len(self.kinds)], self.sizes[number % len(self.sizes)]
            body = body_for(kind) | {"labels": {"tpustack": "stack", "chips": str(chips)}}
            job = Job("true", None, "tpu", 4, params={"seed": number})
            return Request(
                f"run-{number}", job, Machine("v4", 1, HOURLY, body, kind, "v4", chips, shape=f"{kind} {chips}")
            )

        return [request(number) for number in range(self.runs)]

    def up(self, **limits):
        at_once = limits.get("max_parallel", self.limits.max_parallel)
        self.width = max(self.width, at_once)
        return super().up(**limits, reserve=at_once * HOURLY * RESERVE_TICKS * TICK / 3600)

    def send(self, action, *numbers):
        first, *others = (self.board[f"run-{number}"] for number in numbers)
        rest = {run.id: run.endings for run in others}
        self.control.send(Command(action, first.id, self.now, first.endings, others=rest))

    def on(self, machine):
        super().on(machine)
        up = [hosts.machine for hosts in self.powered.values()]
        self.most_machines = max(self.most_machines, len(up))
        self.most_chips = max(self.most_chips, sum(int(each.body["labels"]["chips"]) for each in up))

    @property
    def board(self):
        found = self.results.board("stack").get()
        return found.runs if found else {}

    @property
    def states(self):
        return [self.board[f"run-{number}"].state for number in range(self.runs)] if self.board else []

    def settle(self):
        self.until(lambda: len(self.board) >= self.runs and set(self.states) <= ENDED and self.empty)
        self.wait(2 * TICK)
        return self.states


def play(seed):
    """Preemptions, failures, refused calls, crashed ticks and added values, under a budget and a grant."""
    choose = random.Random(seed)
    world = SweepWorld(
        choose.randint(2, 9),
        choose.randint(2, 4),
        choose.choice([(NODE,), (QUEUED,), (INSTANCE,), (NODE, INSTANCE)]),
        choose.choice([(4,), (4, 8, 16)]),
        max_cost=choose.choice([None, 15, 30]),
        chips=choose.choice([{}, {"v4": 16}]),
        reuse_machines=bool(seed % 2),
    )
    world.scripts = [
        Script(choose.choice(["succeed", "succeed", "fail"]), choose.choice([0, 200, 500])) for _ in range(20)
    ]
    trouble = choose.choice([0, 0.01, 0.05])

    def interfere(call):
        if choose.random() < trouble:
            raise Crash if choose.random() < 0.1 else ApiError(429, "injected")

    world.up().interfere = interfere
    for _ in range(choose.randint(3, 12)):
        world.wait(choose.choice([60, 200]))
        if world.cloud.machines and choose.random() < 0.5:
            world.cloud.preempt(choose.choice(list(world.cloud.machines.values())))
        if choose.random() < 0.15:
            world.runs += 1
            world.up()
    undisturbed, trouble = not trouble, 0
    states, limits = world.settle(), world.limits
    assert world.most_machines <= limits.max_parallel, "more machines than maxParallel"
    assert world.most_chips <= limits.chips.get("v4", 10**6), "more chips than the grant"
    assert set(states) <= {SUCCEEDED, FAILED, *[LIMIT] * bool(limits.max_cost)}, f"runs ended as {states}"
    # With its ticks failing, a sweep is held by its backstops, as a lone run is: each may be five minutes late.
    late = 0 if undisturbed else limits.max_parallel * 5 * 60 * HOURLY / 3600
    spent = max(world.billed * HOURLY / 3600, sum(run.cost for run in world.board.values()))
    assert spent <= (limits.max_cost or 10**6) + late, "spent more than maxCost"
    for run_id, run in world.board.items():
        assert world.results.run(run_id).status.get().history == run, "a status differs from the board"

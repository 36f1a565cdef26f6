"""Random histories in which machines are handed over, between edits, retries and stages."""

import dataclasses
import itertools

from tests.support.promises import Promises
from tests.support.simulation import EVENTS, History
from tests.support.stage_world import Stage, StageWorld
from tpustack.record.plan import INSTANCE


class StagePromises(Promises):
    def check(self):
        super().check()
        world = self.world
        for run_id, at in world.starts:
            unfinished = [each for each in world.before[run_id] if world.finished.get(each, 1e18) > at]
            assert not unfinished, f"{run_id} started before the stage {unfinished}"
        for hosts in (each for each in world.all_hosts if each.reused):
            assert hosts.machine.body["labels"]["shape"] in world.machines_of[hosts.run_id], "a machine did not fit"
        runs = world.ledger.runs.values() if world.ledger else []
        self._check_counted_once([attempt.lease for run in runs for attempt in run.attempts])
        for run in runs:
            assert not (run.waited and run.awaited_stage and not run.attempts and not self._was_free(run)), (
                "maxWait ran"
            )

    def _was_free(self, run):
        return all(each in self.world.finished for each in self.world.before[run.id])

    def _check_counted_once(self, leases):
        billed = sorted((each for each in leases if each.seconds), key=lambda lease: lease.unbilled_to)
        for first, second in itertools.pairwise(billed):
            if first.handed_over and second.reused and first.requested_at == second.requested_at:
                assert first.billed_to <= second.unbilled_to, "a second was counted twice"
                assert first.billed_to >= second.opened_at or self._has_gap(leases, first), "a second was not counted"

    def _has_gap(self, leases, first):
        """A lease in between, which had no time, or whose record was erased."""
        return self.without_results or any(each.opened_at == first.billed_to and not each.seconds for each in leases)


class StageHistory(History):
    world_class = StageWorld

    def __init__(self, seed):
        super().__init__(seed)
        world, choose = self.world, self.random
        world.stages = [Stage(choose.choice([world.kind] * 3 + [INSTANCE])) for _ in range(choose.choice([1, 1, 2, 3]))]
        world.by_pulumi &= len(world.stages) == 1
        world.hosts_wake = choose.random() < 0.6
        world.scripts = [self._with_saving(script) for script in world.scripts]
        if choose.random() < 0.7:  # with the usual limits, few runs live to hand a machine over
            world.limits = dataclasses.replace(world.limits, max_cost=choose.choice([None, 30]), max_duration=1500)
        self.promises = StagePromises(world)
        self.promises.run_ids = {request.id for request in world.requests}

    def _with_saving(self, script):
        return dataclasses.replace(script, saves=self.random.choice([0, 0, 0, 60, 5000]))

    def events(self):
        own = StageHistory
        return [*EVENTS, *[own.edit_a_stage] * 8, own.change_a_stages_machine, own.upgrade_tpustack, *[own.command] * 2]

    def edit_a_stage(self):
        for _ in range(self.random.choice([0, 5, 5])):
            self.world.wait(0 if self.world.powered else 60)
        self.random.choice(self.world.stages).edits += 1
        self._try_up()

    def change_a_stages_machine(self):
        self.random.choice(self.world.stages).runtime = self.random.choice(["first", "second"])
        self._try_up()

    def upgrade_tpustack(self):
        self.world.agent += "+"
        self._try_up()

    def _up(self, killed_after=None, **limits):
        self.promises.run_ids |= {request.id for request in self.world.requests}
        self.world.up(killed_after, **limits)

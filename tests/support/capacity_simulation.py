"""Random histories of a run that has candidates in three regions, with the promises about its files."""

import dataclasses

from tests.support.capacity_world import GIB, PRICE, ZONES, CapacityWorld
from tests.support.promises import Promises
from tests.support.simulation import EVENTS, History
from tpustack.record.ledger import FAILED, SUCCEEDED
from tpustack.record.plan import INSTANCE

ROUNDING = 1e-6


class CapacityPromises(Promises):
    def __init__(self, world):
        super().__init__(world)
        self._zones_at_ending = {}

    def _note_zones(self):
        """Those of the plan when a run failed. The stack file may have others, or get them later."""
        ledger = self.world.ledger
        failed = [(run.id, run.endings) for run in ledger.runs.values() if run.state == FAILED] if ledger else []
        new = set(failed) - self._zones_at_ending.keys()
        if new and (plan := self.world.control.plan.get_or_none()):
            self._zones_at_ending |= {key: {machine.zone for machine in plan.runs[0].machines} for key in new}

    def _after_tick(self, *tick):
        super()._after_tick(*tick)
        self._note_zones()

    def check(self):
        self._note_zones()
        super().check()
        world = self.world
        assert world.most_billing <= 1, "two machines were billed at once"
        billed = world.crossed_while_open / GIB * PRICE
        assert billed <= world.limits.max_egress + ROUNDING, f"copies cost ${billed:.3f}, which is over maxEgress"
        for run_id, step, last_saved, has_data in world.resumed:
            assert step == last_saved, f"{run_id} resumed from step {step}, but had saved step {last_saved}"
            assert has_data, "a job started without its data"
        for run_id in self.run_ids:
            status = world.results.run(run_id).status.get()
            if status and status.state == SUCCEEDED:
                assert world.step_at_home(run_id) == world.work, "succeeded before its results were at home"

    def check_at_end(self):
        super().check_at_end()
        world = self.world
        assert not world.away, f"destroy left {world.away}"
        for run_id, step in world.steps.items():
            assert world.step_at_home(run_id) == step, "destroy lost a checkpoint"
        statuses = filter(None, (world.results.run(run_id).status.get() for run_id in self.run_ids))
        counted = sum(status.history.files.egress_cost for status in statuses)
        assert counted >= world.egress_bill - ROUNDING, f"counted ${counted:.3f} for copies of ${world.egress_bill:.3f}"

    def _check_failure_is_not_the_clouds(self, status):
        if "refused" not in status.reason:
            super()._check_failure_is_not_the_clouds(status)
        else:
            zones = self._zones_at_ending.get((status.id, status.history.endings), set(self.world.zones))
            assert zones <= self.world.ever_closed, "a run failed although a zone was open to it"


class CapacityHistory(History):
    world_class = CapacityWorld

    def __init__(self, seed):
        super().__init__(seed)
        world, choose = self.world, self.random
        world.by_pulumi, world.ever_closed = False, set()
        world.zones = [ZONES[0], *choose.sample(ZONES[1:], choose.randint(1, 4))]
        if world.kind != INSTANCE and choose.random() < 0.2:
            world.kinds.append(INSTANCE)
        world.copy_speed = choose.choice([None, GIB, GIB / 40])
        world.limits = dataclasses.replace(world.limits, max_egress=choose.choice([0.05, 0.13, 5]))
        world.refuse(*choose.sample(world.zones, choose.randint(0, len(world.zones) - 1)), *[ZONES[0]] * (seed % 2))
        self.promises = CapacityPromises(world)

    def events(self):
        """Without those that erase checkpoints on purpose, or that the stack's own zones replace."""
        left_out = (History.empty_the_bucket, History.change_the_zone, History.change_the_kind, History.command)
        own = CapacityHistory
        moves = [own.lose_the_zone] * 4 + [own.zones_open_and_close] * 2
        return [*(each for each in EVENTS if each not in left_out), *moves, own.edit_the_zones, own.stop_or_retry]

    def lose_the_zone(self):
        world = self.world
        world.offer_only(self.random.choice(world.zones))
        world.wait(self.random.choice([0, 300, 700]))

    def zones_open_and_close(self):
        world, errors = self.world, ["no-capacity", "no-quota", "not-offered", "not-allowed", None, None]
        answers = {zone: self.random.choice(errors) for zone in world.zones}
        world.cloud.conditions.refusals = {zone: error for zone, error in answers.items() if error}
        world.ever_closed |= {zone for zone, error in answers.items() if error not in (None, "no-capacity")}

    def edit_the_zones(self):
        world, zone = self.world, self.random.choice(ZONES[1:])
        if zone not in world.zones:
            world.zones.append(zone)
        elif len(world.zones) > 2:
            world.zones.remove(zone)
        self._try_up(max_egress=world.limits.max_egress + self.random.choice([0, 0.1]))

    def stop_or_retry(self):
        if self.world.status and self.world.guarded:
            self.world.command(self.random.choice(["stop", "retry", "retry"]))

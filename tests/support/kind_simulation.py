"""Random histories of groups, several slices and flex-start, alone and as candidates beside each other."""

from tests.support.capacity_simulation import CapacityHistory
from tests.support.simulation import History
from tests.support.world import GROUP, KINDS, MULTISLICE
from tpustack.record.plan import INSTANCE, QUEUED


class OfNewKinds:
    kinds, later_kinds = (GROUP, MULTISLICE, QUEUED, INSTANCE), KINDS

    def __init__(self, seed):
        super().__init__(seed)
        world = self.world
        world.by_pulumi, world.flex_start = False, world.kind in (QUEUED, INSTANCE) or self.random.random() < 0.5
        world.cloud.conditions.run_seconds = self.random.choice([300, 10**9])

    def play(self):
        promises = super().play()
        assert not self.world.cloud.templates.made, "a template or a policy outlived destroy"
        return promises


class KindHistory(OfNewKinds, History):
    pass


class MixedHistory(OfNewKinds, CapacityHistory):
    def __init__(self, seed):
        super().__init__(seed)
        self.world.kinds = [
            self.world.kind,
            self.random.choice([kind for kind in KINDS[1:] if kind != self.world.kind]),
        ]

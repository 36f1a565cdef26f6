"""Random histories of a stack with a search, and faults that they must notice. They have seeds of their own.

`python -m tests.support.search_simulation` finds a history for each fault anew.
"""

import dataclasses
import math

from tests.support.curves import Curves
from tests.support.history_events import EVENTS
from tests.support.history_user import StackFile
from tests.support.mutating import Mutations
from tests.support.search_promises import SearchPromises
from tests.support.simulation import History
from tests.support.world import TICK, chain
from tpustack.record import ranking
from tpustack.record.ledger import FAILURES, PRUNED, SUCCEEDED
from tpustack.supervisor.rules import commands, pruning, search

DIVERGES_ABOVE = 0.88


class SearchFile(StackFile):
    """The search is the stage before the last, if there are several."""

    def __init__(self, choose):
        super().__init__(choose)
        self.machines += [self.machines[0]] * (len(self.machines) == 1 and choose([0, 1]))
        self.goal, self.first_step = choose(["minimize", "maximize"]), choose([40, 100])
        self.parallel = choose([1, 2, 3, 3])

    def settings(self):
        settings = super().settings()
        stages = [{**each, "env": {"VERSION": str(self.versions[at])}} for at, each in enumerate(self.machines)]
        rule = {"firstStep": self.first_step}
        stages[max(len(stages) - 2, 0)] |= {
            "sweep": {"x": {"min": 0, "max": 0.99}},
            "search": {"metric": "loss", "goal": self.goal, "trials": 3 + self.runs, "stopEarly": rule},
            "maxParallel": self.parallel,
        }
        shared = {name: settings[name] for name in self.shared if name != "resumeFrom"}
        return shared | (stages[0] if len(stages) == 1 else {"stages": chain(*stages)})


def continue_a_pruned_run(history):
    world = history.world
    if not history.wait_until(lambda: PRUNED in world.states or world.have_ended, 900) or PRUNED not in world.states:
        return False
    history.promises.is_stopped_since = None
    world.command("retry", world.states.index(PRUNED), fresh=history.chance(0.2))
    return history.wait(5 * TICK)


def change_the_search(history):
    def change(file):
        file.goal, file.first_step = history.choose(["minimize", "maximize"]), history.choose([40, 100])

    return history._edit(change)


def let_the_search_end(history):
    world = history.world
    return history.wait_until(lambda: (world.status and world.status.attempts) or world.have_ended, 2 * world.work)


continue_a_pruned_run.faults = change_the_search.faults = let_the_search_end.faults = ()


class SearchHistory(History):
    file_kind, promises_kind = SearchFile, SearchPromises
    events = (*EVENTS, *[continue_a_pruned_run] * 8, *[change_the_search] * 4, *[let_the_search_end] * 8)

    def __init__(self, seed):
        super().__init__(f"search {seed}")
        self.world.curves = Curves(self._loss, range(20, self.world.work + 1, 20))

    def _loss(self, params, step):
        """The curves fall steeply, so values of different steps mislead. They also cross, and some diverge."""
        x, left = params.get("x", 0), 1 - step / self.world.work
        return math.nan if x > DIVERGES_ABOVE and step > 100 else x + 0.3 * math.sin(40 * x) * left + 5 * left

    def _retry(self, **flags):
        """As `tpustack retry` does, it leaves the pruned runs alone."""
        self.promises.is_stopped_since = None
        if numbers := [number for number, state in enumerate(self.world.states) if state in FAILURES]:
            self.world.command("retry", *numbers, **flags)


MUTATIONS = Mutations(SearchHistory, most=100)
mutation = MUTATIONS.add


@mutation("pruned", search, "hear", seed=3)
def runs_are_compared_by_their_latest_values(real, run, reported):
    real(run, dataclasses.replace(reported, rungs=dict.fromkeys(reported.rungs, reported.last)))


@mutation("pruned", commands, "_retry", seed=2)
def a_run_that_is_continued_is_judged_again(real, run, command):
    real(run, command)
    run.is_spared = False


@mutation("poor", pruning, "verdicts", seed=8)
def only_a_run_that_diverges_is_pruned(real, rule, runs, live):
    return [(run, verdict) for run, verdict in real(rule, runs, live) if "NaN" in verdict.reason]


@mutation("best", ranking, "awaited", seed=1)
def a_later_stage_starts_after_the_first_success(real, earlier, decided=()):
    stages = ranking.by_stage(earlier).values()
    return [run for runs in stages if all(each.state != SUCCEEDED for each in runs) for run in real(runs, decided)]


if __name__ == "__main__":
    MUTATIONS.print_seeds()

import pytest

from tests.support.simulation import History
from tpustack.supervisor import backstop, decide, fleet, limits, verdict


@pytest.mark.parametrize("first", range(0, 400, 100))
@pytest.mark.slow
def test_the_promises_hold_in_random_histories(first):
    for seed in range(first, first + 100):
        try:
            History(seed).play()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error


def never_deleting(manage):
    def broken(self, *arguments):
        manage(self, *arguments)
        self.actions.delete.clear()

    return broken


def forgetting_earlier_attempts(function):
    def broken(budget, run):
        return function(budget, type(run)(run.id, attempts=run.attempts[-1:]))

    return broken


def any_exit_is_a_success(view):
    return view.reports is not None and all(view.reports.exits)


BREAKS = {
    "no open attempt": [(decide._Decision, "_manage", never_deleting(decide._Decision._manage))],
    "spent": [(backstop, "round_up", lambda when: when + 86400)],
    "were allowed": [
        (limits.Budget, name, forgetting_earlier_attempts(getattr(limits.Budget, name)))
        for name in ("exceeded", "seconds_left")
    ],
    "succeeded without results": [(verdict, "succeeded", any_exit_is_a_success)],
    "outlived destroy|two machines": [(fleet.Fleet, "busy", lambda self, slots: set())],
}


@pytest.mark.parametrize("complaint", BREAKS)
def test_the_simulation_notices_a_broken_rule(complaint, monkeypatch):
    for target in BREAKS[complaint]:
        monkeypatch.setattr(*target)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(1000):
            History(seed).play()

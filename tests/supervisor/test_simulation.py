import pytest

from tests.support.mutations import MUTATIONS, first_to_notice
from tests.support.simulation import History

HINTS = {
    "a lease keeps its first price": 7,
    "the role loses its rights before the machine is gone": 63,
    "the backstop is pointed elsewhere before the machine is gone": 7,
    "stop goes by the index": 80,
    "reports that could not be read are never read again": 922,
    "doubt is charged": 527,
    "a lost ledger is not rebuilt": 5,
    "another stack's damaged status is an error": 19,
    "a refused delete is only logged": 7,
    "the results bucket comes before the deletes": 441,
    "the backstop stops at midnight": 536,
    "a preemption during creation is final": 8,
    "a bad host is the job's failure": 24,
    "hosts that boot early end the wait": 715,
    "nothing is deleted": 1,
    "the backstop is a day late": 7,
    "earlier attempts are forgotten": 76,
    "any exit is a success": 6,
    "destroy ignores creates that are under way": 48,
    "a machine's earlier time is counted again": 4,
    "any machine fits": 25,
    "stages do not wait": 25,
}


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in (40, 80, 120, 160))])
def test_the_promises_hold_in_random_histories(first):
    for seed in range(first, first + 40):
        try:
            History(seed).play()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error


@pytest.mark.slow
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_the_simulation_notices_a_rule_that_was_taken_out(mutation):
    """The hint only saves time. `python -m benchmarks.supervisor 0` prints new ones when the histories change."""
    assert first_to_notice(mutation, [HINTS.get(mutation, 0), *range(2000)]) is not None

import pytest

from tests.support.mutations import MUTATIONS, first_to_notice
from tests.support.simulation import History

HINTS = {}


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

import pytest

from tests.support.simulation import History


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in (40, 80, 120, 160))])
def test_the_promises_hold_in_random_histories(first):
    for seed in range(first, first + 40):
        try:
            History(seed).play()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error

"""Random histories of searches. `python -m benchmarks.search_simulation` plays many more."""

import pytest

from tests.support.search_promises import SEARCH_CHECKS
from tests.support.search_simulation import MUTATIONS, SearchHistory
from tests.support.simulation import tally

pytestmark = pytest.mark.slow


def test_the_promises_hold_in_searches_and_each_check_is_reached():
    histories = {seed: SearchHistory(seed).play() for seed in range(12)}
    assert not {seed: each.promises.broken for seed, each in histories.items() if each.promises.broken}
    checks, _ = tally(histories.values())
    assert not [check for check in SEARCH_CHECKS if checks[check] < 2]


@pytest.mark.parametrize("name", MUTATIONS.seeds)
def test_the_histories_notice_a_fault_that_is_put_into_searches(name):
    assert MUTATIONS.seed_that_notices(name) is not None


def test_a_machine_does_not_wait_for_a_copy_that_no_plan_is_left_to_make():
    assert not SearchHistory(2251).play().promises.broken

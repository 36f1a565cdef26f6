"""Random histories. `python -m benchmarks.simulation` plays many more."""

import pytest

from tests.support.history_events import FAULTS
from tests.support.mutations import MUTATIONS
from tests.support.promises import CHECKS
from tests.support.simulation import History, tally

pytestmark = pytest.mark.slow


def test_the_promises_hold_and_the_histories_reach_every_check_and_every_fault():
    """In the first histories, and in those that find a bug."""
    seeds = {*range(80), *MUTATIONS.seeds.values()}
    histories = {seed: History(seed).play() for seed in seeds}
    assert not {seed: each.promises.broken for seed, each in histories.items() if each.promises.broken}
    checks, faults = tally(histories.values())
    assert not [check for check in CHECKS if checks[check] < 5]
    assert set(faults) == set(FAULTS)


@pytest.mark.parametrize("name", MUTATIONS.seeds)
def test_the_simulation_notices_a_fault_that_is_put_in(name):
    assert MUTATIONS.seed_that_notices(name) is not None


def test_a_machine_that_was_requested_before_an_upgrade_need_not_be_handed_on():
    assert not History(449).play().promises.broken

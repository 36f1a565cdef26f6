"""Random histories of a pool. `python -m benchmarks.pool_simulation` plays many more."""

import pytest

from tests.support.pool_mutations import MUTATIONS
from tests.support.pool_simulation import PoolHistory
from tests.support.simulation import tally

pytestmark = pytest.mark.slow


def test_the_promises_hold_in_the_histories_that_find_a_fault_and_their_checks_are_reached():
    histories = {seed: PoolHistory(seed).play() for seed in MUTATIONS.seeds.values()}
    assert not {seed: each.promises.broken for seed, each in histories.items() if each.promises.broken}
    checks, _ = tally(histories.values())
    assert all(checks[check] for check in ("budget", "owner", "month", "priority", "turn", "progress"))


@pytest.mark.parametrize("name", MUTATIONS.seeds)
def test_the_histories_notice_a_fault_that_is_put_into_a_pool(name):
    assert MUTATIONS.seed_that_notices(name) is not None


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(2703, id="a machine comes up during a slow tick"),
        pytest.param(2214, id="a request without an answer brings a machine late"),
        pytest.param(2654, id="the month turns while a machine cannot be seen"),
        pytest.param(8259, id="a job's maxCost ends a machine that another run could use"),
        pytest.param(7931, id="a paid machine goes because the grant has room"),
    ],
)
def test_the_promises_hold_in_a_rare_history(seed):
    assert not PoolHistory(seed).play().promises.broken

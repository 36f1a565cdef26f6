"""Who starts next, and what the others are told."""

import pytest

from tests.support.pool_world import FREE, GRANT, PoolWorld
from tests.support.scripted_hosts import Script
from tests.support.world import FOREVER, HOME_A, HOME_B, HOUR, TICK


def pool(after=300, **settings):
    world = PoolWorld(overdue=30 * TICK, **{"maxParallel": 1} | settings)
    world.default_script = Script(after=after)
    return world.up()


def reason_of(world, run_id):
    return world.status_of(run_id).reason


def test_a_higher_priority_starts_first_even_if_it_needs_another_machine():
    world = pool(accelerator=["v6e-8", "v6e-4"], hourlyPrice=None)
    (first,) = world.submit(accelerator="v6e-8")
    world.until_all("running", first)
    low, usual, high = (world.submit(priority=n, accelerator="v6e-4" if n > 0 else "v6e-8")[0] for n in (-1, 0, 5))
    world.wait(TICK)
    assert world.ledger.turns.order == [high, usual, low] and "(maxParallel)" in reason_of(world, low)
    world.settle()
    assert world.started == [first, high, usual, low]


def test_owners_take_turns_and_the_lightest_user_goes_first():
    world = pool()
    world.scripts = [Script(after=1500)]
    world.until_all("succeeded", *world.submit("ada"))
    world.settle()
    for owner in ["ada"] * 3 + ["bo"] * 2:
        world.submit(owner)
    world.settle()
    assert [world.owners[each] for each in world.started[1:]] == ["bo", "ada", "bo", "ada", "ada"]


def test_owners_get_equal_numbers_of_machines():
    world = pool(after=HOUR, maxParallel=4)
    for owner in ["ada"] * 6 + ["bo"] * 6:
        world.submit(owner)
    world.until(lambda: len(world.started) == 4)
    assert sorted(world.owners[each] for each in world.started) == ["ada", "ada", "bo", "bo"]


@pytest.mark.parametrize("settings", [{}, {"queued": True}])
def test_a_job_without_capacity_blocks_no_other_and_keeps_its_first_attempt(settings):
    world = pool(zones=[HOME_B], **settings).refuse(HOME_B)
    (stuck,) = world.submit(zones=HOME_B, priority=9)
    world.wait(3 * TICK)
    (other,) = world.submit("bo", zones=HOME_A)
    world.until(lambda: other in world.started, most=HOUR / 2)
    assert world.state_of(stuck) == "waiting" and "was just refused" in reason_of(world, stuck)
    world.cloud.conditions.refusals.clear()
    world.settle()
    assert world.states == ["succeeded"] * 2 and world.status_of(stuck).attempts == 1


def test_a_machine_that_is_only_kept_warm_makes_way():
    world = pool(accelerator=["v6e-8", "v6e-4"], hourlyPrice=None, keepAlive=HOUR)
    world.until_all("succeeded", *world.submit(accelerator="v6e-8"))
    (other,) = world.submit(accelerator="v6e-4")
    world.until(lambda: other in world.started, most=10 * TICK)


def test_a_low_priority_does_not_wait_for_ever():
    world = pool()
    world.submit(priority=1)
    (low,) = world.submit("bo")
    for _ in range(10):
        world.submit(priority=1)
    world.settle()
    assert 3 < world.started.index(low) < 9


def test_a_pool_fills_its_grant_and_a_large_job_gets_its_chips_in_the_end():
    world = pool(accelerator=["v6e-4", "v6e-16"], maxParallel=None, **FREE)
    world.scripts = [Script(after=300 + 130 * number) for number in range(4)]
    small = [world.submit(accelerator="v6e-4")[0] for _ in range(4)]
    world.until_all("running", *small)
    (large,) = world.submit("bo", accelerator="v6e-16")
    small += [world.submit(accelerator="v6e-4")[0] for _ in range(28)]
    world.until(lambda: len(world.started) > 8)
    assert "the grant's chips are in use" in reason_of(world, large) and world.most_billing == 4
    world.until(lambda: f"kept for run {large}" in reason_of(world, small[-1]))
    world.settle()
    assert world.started[-1] != large and set(world.states) == {"succeeded"} and world.bill == 0


def paying(**settings):
    """The grant has room for two machines, and a third is paid for in another zone."""
    return pool(after=HOUR, zones=[HOME_B], trc=GRANT | {"paid": True}, maxParallel=3, **settings)


def test_paid_capacity_comes_after_the_grant_and_its_limit_leaves_the_grant_running():
    world = paying(budget={"monthly": 20})
    ids = [world.submit()[0] for _ in range(3)]
    world.until_all("running", *ids)
    assert sorted(machine.zone for machine in world.cloud.machines.values()) == [HOME_A, HOME_A, HOME_B]
    world.settle()
    assert world.states == ["succeeded"] * 3 and 15 < world.bill <= 20
    assert [len(status.history.attempts) for status in world.statuses] == [1, 1, 2]


def test_a_paid_machine_is_not_passed_on_while_the_grant_has_room():
    world = paying(budget={"monthly": 1000}, keepAlive=HOUR)
    world.default_script = Script(after=120)
    world.until_all("succeeded", *world.submit(zones=HOME_B))
    world.default_script = FOREVER
    world.until_all("running", *world.submit())
    assert world.status.history.current.lease.zone == HOME_A


def test_a_job_that_gave_its_turn_away_succeeds_after_a_fresh_retry():
    world = pool(zones=[HOME_B]).refuse(HOME_B)
    (stuck,) = world.submit(zones=HOME_B, priority=9)
    world.wait(3 * TICK)
    (other,) = world.submit("bo", zones=HOME_A)
    world.until(lambda: other in world.started, most=HOUR / 2)
    world.command("stop", 0)
    world.until_all("stopped", stuck)
    world.cloud.conditions.refusals.clear()
    world.retry(stuck, fresh=True)
    world.until(lambda: world.state_of(stuck) == "succeeded", most=2 * HOUR)
    assert [start.run for start in world.starts].count(stuck) == 1


def test_a_retried_run_does_not_pass_a_higher_priority_by_returning_to_its_slot():
    world = pool(after=20, maxParallel=2, maxRestarts=0, accelerator=["v6e-8", "v6e-4"], hourlyPrice=None)
    world.scripts = [Script("fail", 600), Script("fail", 20), FOREVER]
    (high,) = world.submit(priority=5, accelerator="v6e-8")
    world.until_all("running", high)
    (low,) = world.submit(accelerator="v6e-8")
    world.settle()
    world.until_all("running", *world.submit(accelerator="v6e-4"))  # in the slot that `high` had
    world.retry(low, high)
    world.until_all("succeeded", low, high)
    assert world.finished[high] < world.finished[low]


def warm_beside_a_refused_run(**settings):
    """One of two slots has a v6e-8 whose job has just finished. The run in the other cannot get one."""
    world = pool(after=HOUR, maxParallel=2, accelerator=["v6e-8", "v6e-4"], hourlyPrice=None, **settings)
    world.scripts = [Script(after=300)]
    (first,) = world.submit(accelerator="v6e-8", zones=HOME_A)
    world.until_all("running", first)
    world.refuse(f"{HOME_A}/v6e-8")
    (refused,) = world.submit(accelerator="v6e-8", zones=HOME_A)
    world.until(lambda: first in world.finished)
    return world, refused


def test_a_refused_run_takes_a_warm_machine_and_leaves_its_slot_to_a_higher_priority():
    world, refused = warm_beside_a_refused_run()
    (high,) = world.submit(priority=5, accelerator="v6e-4")
    world.until(lambda: {refused, high} <= set(world.started), most=HOUR / 4)
    assert world.boots == 2


def test_a_run_that_takes_a_warm_machine_leaves_its_own_chips_of_the_grant_at_once():
    world, refused = warm_beside_a_refused_run(zones=[HOME_B], trc=GRANT | {"paid": True}, budget={"monthly": 1000})
    (high,) = world.submit(priority=5, accelerator="v6e-4")
    world.until_all("succeeded", refused, high)
    assert world.bill == 0


def test_a_refused_run_leaves_its_slot_to_only_one_of_two_higher_priorities():
    world, refused = warm_beside_a_refused_run()
    high = {world.submit(priority=5, accelerator="v6e-4")[0] for _ in range(2)}
    world.until(lambda: high <= set(world.started), most=HOUR / 4)
    assert refused not in world.started


def test_a_refused_run_does_not_move_a_higher_priority_from_the_grant_to_a_paid_machine():
    grant = GRANT | {"grants": [{"zone": HOME_A, "type": "v6e", "chips": 8}], "paid": True}
    settings = {"zones": [HOME_B], "hourlyPrice": None, "trc": grant, "budget": {"monthly": 1000}}
    world = pool(maxParallel=2, accelerator=["v6e-8", "v6e-4"], **settings)
    (first,) = world.submit(accelerator="v6e-8", zones=HOME_A)
    world.until_all("running", first)
    world.refuse(f"{HOME_A}/v6e-8", f"{HOME_B}/v6e-8")
    world.submit(accelerator="v6e-8")
    world.until(lambda: first in world.finished)
    world.until_all("succeeded", *world.submit(priority=5, accelerator="v6e-4"))
    assert world.bill == 0

"""A bad host, a preemption during creation and a TPU that is slow to be ready are the cloud's faults."""

import pytest

from tests.support.scripted_hosts import Script
from tests.support.world import (
    FOREVER,
    INSTANCE,
    NODE,
    QUEUED,
    TICK,
    World,
    running,
)
from tpustack.machines import refusals

every_kind = pytest.mark.parametrize("kind", [NODE, QUEUED, INSTANCE])
NEVER_REPORTS = Script(boot=10**9)


@pytest.mark.parametrize("bad", [Script("bad-host"), Script("bad-install"), NEVER_REPORTS])
def test_a_run_that_has_worked_survives_three_bad_replacements_in_a_row_again_and_again(bad):
    world = running(NODE, FOREVER, bad, bad, bad, FOREVER, bad, Script(after=60), maxDuration=86400)
    world.cloud.preempt(world.machine)
    world.until(lambda: world.status.attempts == 5 and world.status.state == "running")
    world.cloud.preempt(world.machine)
    assert (world.settle().state, world.boots) == ("succeeded", 7)


def test_a_fourth_bad_replacement_ends_the_run():
    world = running(NODE, FOREVER, Script("bad-host"))
    world.cloud.preempt(world.machine)
    assert (world.settle().state, world.boots) == ("failed", 5)


@pytest.mark.parametrize(
    ("script", "attempts"), [(Script("bad-host"), 2), (NEVER_REPORTS, 2), (Script("bad-install"), 1)]
)
def test_a_set_up_that_has_never_worked_fails_soon(script, attempts):
    world = World()
    world.default_script = script
    status = world.up().settle()
    assert (status.state, status.attempts) == ("failed", attempts)


def test_bad_hosts_do_not_use_up_max_restarts():
    world = World(maxRestarts=1)
    world.scripts = [Script("bad-host"), Script("fail", after=60), Script("bad-host"), Script(after=60)]
    assert world.up().settle().state == "succeeded"


@every_kind
def test_a_machine_that_is_preempted_while_being_created_is_asked_for_again(kind):
    world = World(kind)
    world.cloud.conditions.preempted_creates = 5
    assert world.up().settle().state == "succeeded"
    assert world.boots == 6


@every_kind
@pytest.mark.parametrize("does", ["hang", "fail"])
def test_max_wait_holds_while_hosts_run_on_a_machine_that_is_never_ready(kind, does):
    world = World(kind, maxWait=1800)
    conditions = world.cloud.conditions
    setattr(conditions, "provisioning" if kind == QUEUED else "create", 10**6)
    conditions.hosts_early = 10**6 - 40
    world.default_script = Script(does, after=0, waits_until_ready=False)
    started = world.up().now
    status = world.until_state("limit")
    assert world.starts and world.now - started <= 1800 + 4 * TICK
    assert (status.history.limit, status.cost) == ("maxWait", 0)


@every_kind
def test_a_refusal_of_a_machine_that_the_run_has_had_is_final_only_when_it_repeats(kind):
    world = running(kind)
    world.cloud.conditions.create_error = "no-quota"
    world.cloud.preempt(world.machine)
    assert "Quota" in world.settle().reason
    assert len(world.creates) == 1 + 3


@pytest.mark.parametrize(
    ("code", "message", "cause"),
    [
        (3, "Cloud TPU received a bad request. update is not supported while in state PREEMPTED", "temporary"),
        (400, "UNSUPPORTED_OPERATION: Instance failed to start due to preemption.", "temporary"),
        (403, "RESOURCE_OPERATION_RATE_EXCEEDED: Operation rate exceeded for resource", "temporary"),
        (429, "Quota exceeded for quota metric 'Create requests' and limit 'Create requests per minute'", "temporary"),
        (13, "an internal error has occurred", "temporary"),
        (8, 'There is no more capacity in the zone "europe-west4-a"', "no capacity"),
        (9, "Insufficient reserved capacity. Contact customer support to increase your reservation.", "no capacity"),
        (503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS: The zone does not have enough resources", "no capacity"),
        (429, "Quota limit 'TPUV6EPreemptiblePerProjectPerRegionForTPUAPI' has been exceeded.", "no quota"),
        (403, "QUOTA_EXCEEDED: Quota 'GPUS_ALL_REGIONS' exceeded.  Limit: 0.0 globally.", "no quota"),
        (3, 'Accelerator type "v6e-8" was not found in zone "us-west4-a"', "not offered"),
        (7, "User does not have permission to submit requests into this queue", "not allowed"),
        (400, "Constraint constraints/compute.requireShieldedVm violated.", "not allowed"),
        (412, "Precondition check failed.", "not allowed"),
    ],
)
def test_googles_refusals_are_told_apart(code, message, cause):
    found = (
        refusals.from_status(message, code)
        if code > 99
        else refusals.from_rpc_error({"code": code, "message": message})
    )
    assert (found.cause, found.permanent) == (cause, cause in ("not offered", "not allowed"))


@pytest.mark.parametrize(
    ("message", "lasts"),
    [
        ("Quota 'TPUV6EPerProjectPerRegionForTPUAPI' exhausted. Limit 0 in region us-east5", True),
        ("Quota 'TPUV6EPerProjectPerRegionForTPUAPI' exhausted. Limit 4 in region us-east5", True),
        ("Quota 'TPUV6EPerProjectPerRegionForTPUAPI' exhausted. Limit 8 in region us-east5", False),
        ("QUOTA_EXCEEDED: Quota 'GPUS_ALL_REGIONS' exceeded.  Limit: 1.0 globally.", True),
        ("QUOTA_EXCEEDED: Quota 'IN_USE_ADDRESSES' exceeded.  Limit: 4.0 in region us-east5.", False),
        ("You have reached HEALTH_CHECKS limit. Please request an increase.", False),
        ("Specified reservation r does not have available resources for the request.", False),
    ],
)
def test_a_quota_lasts_only_if_it_is_too_small_for_eight_chips(message, lasts):
    assert refusals.is_permanent(refusals.from_status(message, 403), chips=8) == lasts


@every_kind
@pytest.mark.parametrize(("hours", "state"), [(1, "succeeded"), (3, "limit")])
def test_a_quota_that_others_have_filled_is_waited_for_within_max_wait(kind, hours, state):
    world = World(kind, maxWait=2 * 3600)
    world.cloud.conditions.quota = 0
    world.up().wait(hours * 3600)
    assert "quota" in world.status.reason.lower()
    world.cloud.conditions.quota = 1
    assert world.settle().state == state

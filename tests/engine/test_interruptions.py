"""A live stack, when `pulumi up` dies half way or someone changes its resources by hand."""

import pytest

from tests.support.lifecycle import LIVE, kill, kill_a_change
from tests.support.project import STACK, eventually


# `make bench ONLY=kills` takes every step of each.
@pytest.mark.parametrize(("change", "after"), [("code", 2), ("zone", 2), ("TPU to GPU", 2)])
def test_an_up_that_changes_a_live_stack_may_be_killed(deployed, change, after):
    assert kill_a_change(deployed, change, after)


def test_a_paused_tick_is_resumed_and_a_lowered_limit_is_announced_and_ends_the_run(deployed):
    deployed.write(**LIVE)
    deployed.up()
    (tick,) = (name for name in deployed.resources["Job"] if name.endswith("-tick"))
    deployed.cloud.api.call("POST", "cloudscheduler", f"/v1/{tick}:pause", body={})
    eventually(lambda: "has not ticked" in deployed.cli("status").err)

    deployed.write(**LIVE, maxDuration="1s")
    said = deployed.pulumi("preview", "-s", STACK)
    assert (
        f"With this maxDuration, the run has used its 1s of machine time, so this ends run {deployed.status.id}" in said
    )
    deployed.up("--refresh", status=None)
    assert not deployed.resources["Job"][tick]["inputs"]["paused"]
    assert deployed.ends("limit").attempts == 1


def test_up_resumes_the_run_after_a_destroy_that_was_killed(deployed):
    deployed.write(**LIVE)
    deployed.up()
    deployed.conditions(machines={"deletes_refused": True})
    destroy = deployed.start("pulumi", "destroy", "--yes", "--skip-preview", "--non-interactive", "-s", STACK)
    eventually(lambda: deployed.stack.ledger.closed)
    kill(deployed, destroy)
    deployed.conditions(machines={"deletes_refused": False})
    assert "Run `pulumi up`" in deployed.cli("retry", status=2).err
    deployed.up()
    assert (deployed.status.state, deployed.status.attempts) == ("running", 2)
    assert "replace" not in deployed.pulumi("preview", "-s", STACK)

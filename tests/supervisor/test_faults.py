"""The supervisor on a fake clock, against one fault at a time."""

import itertools

import pytest

from tests.support.promises import OVERSHOOT
from tests.support.scripted_hosts import Script
from tests.support.simulated_api import Crash, refusing
from tests.support.world import (
    FOREVER,
    HOURLY,
    INSTANCE,
    NODE,
    QUEUED,
    START,
    TICK,
    World,
    running,
)
from tpustack.machines.fleet import Fleet
from tpustack.record.plan import Command
from tpustack.runs.guard import GuardError
from tpustack.supervisor import backstop
from tpustack.supervisor.publish import Publication

every_kind = pytest.mark.parametrize("kind", [NODE, QUEUED, INSTANCE])


@every_kind
def test_a_run_succeeds_and_its_machine_is_asked_to_go_within_a_tick(kind):
    world = running(kind, Script())
    status = world.settle()
    assert (status.state, status.attempts, world.boots) == ("succeeded", 1, 1)
    assert world.deletes[0] - world.all_hosts[0].ended_at <= TICK
    assert world.billed <= status.machine_seconds <= world.billed + 3 * TICK
    assert status.cost == pytest.approx(status.machine_seconds * HOURLY / 3600, abs=0.001)


@every_kind
def test_a_machine_that_appears_late_does_not_outlive_destroy(kind):
    world = World(kind)
    world.cloud.conditions.hidden = 500
    world.up().until(lambda: not world.empty)
    world.destroy()
    world.wait(1000)
    assert world.empty
    assert world.status.state == "stopped"


@every_kind
def test_the_supervisor_takes_over_when_pulumi_finds_no_capacity(kind):
    world = World(kind, by_pulumi=kind != QUEUED)
    world.cloud.conditions.no_capacity_until = START + 3000
    world.up().wait(1500)
    assert world.status.state == "waiting"
    assert {NODE: "no more capacity", QUEUED: "WAITING_FOR_RESOURCES", INSTANCE: "POOL_EXHAUSTED"}[
        kind
    ] in world.status.reason
    status = world.settle()
    assert (status.state, status.attempts) == ("succeeded", 1)
    assert status.machine_seconds < 1000


@every_kind
def test_waiting_ends_at_max_wait_and_retry_waits_anew(kind):
    world = World(kind, maxWait=900)
    world.cloud.conditions.no_capacity_until = START + 1500
    status = world.up().settle()
    assert (status.state, status.cost) == ("limit", 0)
    assert "maxWait" in status.reason
    world.command("retry")
    world.until_state("succeeded")


def test_destroy_waits_for_a_create_that_a_tick_has_chosen_but_not_sent():
    world, closed_at = World(), []

    def destroy_meanwhile(call):
        if call.startswith("tpu POST") and not closed_at:
            world.control.ledger.change(lambda ledger: setattr(ledger, "closed", True))
            closed_at.append(world.now)

    world.interfere = destroy_meanwhile
    world.up().until(lambda: closed_at)
    world.destroy()
    assert world.now >= closed_at[0] + 2 * TICK
    world.wait(600)
    assert world.empty


def test_destroy_waits_out_provisioning_or_says_that_it_cannot():
    world = World(QUEUED)
    world.cloud.conditions.provisioning = 2500
    world.up().until(lambda: any(each.state["state"] == "PROVISIONING" for each in world.cloud.requests.values()))
    with pytest.raises(GuardError, match="PROVISIONING"):
        world.destroy()
    world.destroy()
    assert world.empty


@every_kind
def test_destroy_finds_the_machine_gone_and_the_supervisor_dead(kind):
    world = running(kind)
    world.alive = False
    Fleet(world.line).delete(world.slot)
    world.wait(300)
    world.destroy()
    assert world.status.settled


def test_new_code_ends_the_old_run_before_the_new_one_gets_the_slot():
    world = running()
    old_id, world.default_script = world.run_id, Script()
    assert world.edit().up(reuseMachine=False).settle().state == "succeeded"
    old = world.status_of(old_id)
    assert old.state == "stopped"
    assert old.history.attempts[0].lease.watched_at <= world.status.history.attempts[0].lease.opened_at


def test_a_raised_limit_keeps_the_machine_and_moves_the_backstop():
    world = running(maxDuration=1200)
    machine, before = world.machine, backstop.moment(world.schedule, world.now)
    world.up(maxDuration=4800).wait(2400)
    assert world.machine is machine
    assert backstop.moment(world.schedule, world.now) - before == pytest.approx(3600, abs=60)


@pytest.mark.parametrize(("setting", "low", "high"), [("maxDuration", 400, 4000), ("maxCost", 4, 40)])
def test_a_raised_limit_resumes_a_run_that_had_reached_it(setting, low, high):
    world = running(NODE, FOREVER, Script(), **{setting: low})
    status = world.settle()
    assert status.state == "limit"
    assert 400 <= status.machine_seconds <= 400 + 2 * TICK
    world.command("retry")
    world.wait(600)
    assert (world.status.state, world.boots) == ("limit", 1)
    assert world.up(**{setting: high}).until_state("succeeded").attempts == 2


def test_attempts_and_spend_survive_destroy():
    world = running(maxCost=10)
    world.wait(400)
    world.destroy()
    spent = world.status.cost
    assert spent > 4
    status = world.up().until_state("limit")
    assert status.attempts == 2
    assert world.billed <= 1000 + TICK


def test_max_cost_covers_the_stacks_earlier_runs():
    world = running(NODE, Script(after=900), maxCost=5)
    world.settle()
    world.destroy()
    status = world.edit().up().until_state("limit")
    assert (status.attempts, world.boots) == (0, 1)


@pytest.mark.parametrize("broken", ["dead", "blind"])
def test_a_broken_supervisor_rents_nothing(broken):
    world = World()
    world.alive, world.interfere = broken != "dead", refusing("tpu GET", 403)
    with pytest.raises(GuardError, match="nothing was rented"):
        world.up()
    assert not world.creates


@every_kind
def test_the_backstop_ends_the_bill_when_the_supervisor_dies(kind):
    world = running(kind, maxDuration=1800)
    world.alive = False
    world.wait(86400)
    assert world.empty
    assert 1800 - 2 * TICK <= world.billed <= 1800 + OVERSHOOT
    world.alive = True
    status = world.settle()
    assert status.state == "limit"
    assert status.machine_seconds <= 1800 + OVERSHOOT  # and not the day that it was away


@every_kind
@pytest.mark.parametrize("ended_by", ["the backstop", "destroy"])
def test_a_machine_that_no_tick_ever_saw_up_is_still_charged(kind, ended_by):
    world = World(kind, maxDuration=1800)
    world.default_script = Script(boot=10**9)
    world.up().until(lambda: not world.empty)
    world.alive = False
    world.wait(900 if ended_by == "destroy" else 4000)
    world.destroy()
    assert world.status.machine_seconds >= world.billed > 600


def test_nothing_is_created_while_arming_is_refused():
    world = World(maxWait=1200)
    world.interfere = refusing("cloudscheduler PATCH", 403)
    world.up().wait(600)
    assert "backstop cannot be armed" in world.status.reason
    assert world.settle().state == "limit"
    assert not world.creates


def test_a_long_wait_in_the_queue_does_not_fire_the_backstop():
    world = World(QUEUED, maxDuration=900)
    world.cloud.conditions.no_capacity_until = START + 5 * 3600
    status = world.up().settle()
    assert (status.state, status.attempts, len(world.creates)) == ("succeeded", 1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["crash", "overlap"])
@pytest.mark.parametrize("kind", [NODE, QUEUED])
def test_a_tick_may_crash_or_be_overtaken_at_any_call(kind, fault):
    def play(fatal):
        world, calls = World(kind), itertools.count()
        world.default_script = Script(after=60)

        def interfere(call):
            if next(calls) == fatal:
                if fault == "crash":
                    raise Crash
                world.tick(before=lambda call: None)

        world.up().interfere = interfere
        return world, world.settle(), next(calls)

    _, undisturbed, calls = play(None)
    for fatal in range(calls):
        world, status, _ = play(fatal)
        assert (status.state, status.attempts, world.boots) == ("succeeded", 1, 1), fatal
        assert world.billed <= status.machine_seconds <= undisturbed.machine_seconds + 2 * TICK, fatal


@every_kind
@pytest.mark.parametrize("trouble", ["partial", 429, 503])
def test_a_listing_that_fails_recreates_nothing(kind, trouble):
    world = running(kind)
    world.cloud.conditions.partial_listings = True
    if trouble != "partial":
        world.interfere = refusing("compute GET" if kind == INSTANCE else "tpu GET", trouble)
    world.wait(1200)
    assert (world.status.state, len(world.creates), world.deletes) == ("running", 1, [])


@every_kind
@pytest.mark.parametrize("state", ["PREEMPTED", "TERMINATED"])
def test_a_lost_machine_is_replaced_within_two_ticks(kind, state):
    world = running(kind, FOREVER, Script())
    lost_at = world.now
    world.cloud.preempt(world.machine, state)
    assert "preempted" in world.until_state("recovering").reason
    status = world.settle()
    assert (status.state, status.attempts) == ("succeeded", 2)
    assert world.creates[1][0] - lost_at <= 2 * TICK


@every_kind
def test_a_machine_lost_while_being_created_is_asked_for_again(kind):
    world = World(kind)
    world.up().until(lambda: not world.empty)
    Fleet(world.line).delete(world.slot)
    assert world.settle().state == "succeeded"


@every_kind
@pytest.mark.parametrize(
    "message", ["Quota limit 'TPUV6e' has been exceeded. Limit: 4 in region", "Billing is disabled"]
)
def test_quota_and_billing_stop_the_run_with_the_cause(kind, message):
    world = World(kind)
    world.cloud.conditions.create_error = {"code": 8, "message": message}
    status = world.up().settle()
    assert (status.state, status.cost, len(world.creates)) == ("failed", 0, 1)
    assert message in status.reason


@pytest.mark.parametrize(("status", "state"), [(403, "failed"), (400, "failed"), (429, "waiting"), (503, "waiting")])
def test_only_a_lasting_refusal_of_the_create_call_ends_the_run(status, state):
    world = World()
    world.interfere = refusing("tpu POST", status)
    world.up().wait(900)
    assert world.status.state == state


def test_preemptions_do_not_restart_the_clock():
    world = running(maxDuration=1800)
    for _ in range(20):
        world.wait(300)
        if world.machine:
            world.cloud.preempt(world.machine)
    assert world.status.state == "limit"
    assert world.settle().attempts > 2
    assert world.billed <= 1800 + TICK


@pytest.mark.parametrize("job_ends", ["before the tick", "before the delete"])
def test_success_beats_a_stop_that_races_it(job_ends):
    world = running()
    world.command("stop")
    if job_ends == "before the delete":
        world.tick(before=refusing("tpu DELETE", 503))
        assert world.status.state == "stopped"
    world.all_hosts[0].finish()
    assert world.settle().state == "succeeded"


def test_a_retry_that_arrives_twice_acts_once():
    world = running(NODE, Script("fail", after=100))
    failed = world.settle()
    world.command("retry")
    world.until_state("running")
    world.settle()
    world.control.send(Command("retry", failed.id, START, failed.history.endings))
    world.wait(900)
    assert (world.status.state, world.boots) == ("failed", 2)


def test_a_stopped_run_stays_stopped_through_up_until_it_is_retried():
    world = running(NODE, FOREVER, Script())
    world.command("stop")
    world.settle()
    world.destroy()
    world.up().wait(900)
    assert (world.status.state, world.boots) == ("stopped", 1)
    world.command("retry", fresh=True)
    assert world.until_state("succeeded").history.fresh_from == 2


@pytest.mark.parametrize("vandalism", ["empty", "garble"])
def test_limits_hold_whatever_the_job_does_to_its_bucket(vandalism):
    world = running(maxDuration=900)
    for _ in range(60):
        objects = world.buckets["results"]
        for name, (_, generation) in list(objects.items()):
            objects[name] = (b'{"format": 1, "at": "soon", "state": "succeeded"}', generation)
        if vandalism == "empty":
            objects.clear()
        world.wait(20)
    assert world.empty
    world.wait(2 * TICK)
    assert world.status.state == "limit"
    assert world.billed <= 900 + TICK


def test_a_stray_machine_is_deleted_and_limits_hold_while_the_plan_is_unreadable():
    world = running(maxDuration=900)
    world.control.store.write("plan.json", b"{")
    assert world.settle().state == "limit"
    Fleet(world.line).create(world.slot, world.body)
    world.wait(2 * TICK + 40)
    assert world.empty


def test_a_boot_that_never_reports_fails_the_run_and_frees_the_machine():
    world = World()
    world.default_script = Script(boot=10**9)
    status = world.up().settle()
    assert status.state == "failed"
    assert "did not report within 15m" in status.reason


@pytest.mark.parametrize(("does", "attempts"), [("fail", 3), ("refuse", 1)])
def test_max_restarts_retries_failures_but_not_refusals(does, attempts):
    world = running(NODE, Script("reboot", after=100), Script(does, after=100), maxRestarts=2)
    status = world.settle()
    assert (status.state, status.attempts) == ("failed", 1 + attempts)


@pytest.mark.parametrize(("timeout", "state"), [(600, "stalled"), ("off", "limit")])
def test_a_hung_job_is_ended_by_stall_timeout(timeout, state):
    world = running(NODE, Script("hang", after=100), stallTimeout=timeout)
    assert world.settle().state == state
    assert world.billed <= (900 if timeout == 600 else 7200 + TICK)


@pytest.mark.parametrize(("does", "state"), [("fail", "failed"), ("reboot", "recovering"), ("mute", "recovering")])
def test_the_status_names_the_host_and_shows_its_last_lines(does, state):
    status = running(NODE, Script(does, after=100, host=2), accelerator="v6e-16").until_state(state)
    assert status.reason.startswith("worker 2: ")
    assert status.history.tail[0].endswith("of 2")


def test_exit_0_without_results_is_no_success():
    assert "not in the bucket" in running(NODE, Script("lose-results", after=100)).settle().reason


@pytest.mark.parametrize(("limit", "held"), [(7200, 900), (700, 300)])
def test_keep_alive_holds_the_machine_within_the_limits(limit, held):
    world = running(NODE, Script(after=240), keepAlive=900, maxDuration=limit)
    world.until_state("succeeded")
    ended = world.now
    status = world.settle()
    assert status.state == "succeeded"
    assert world.deletes[0] - ended == pytest.approx(held, abs=2 * TICK)


def test_a_backstop_that_has_fired_on_an_empty_slot_is_put_away():
    world = running(NODE, Script(after=100), maxDuration=900)
    world.settle()
    world.wait(1800)
    assert backstop.moment(world.schedule, world.now) > world.now + 200 * 86400


def test_a_supervisor_that_outlives_its_guard_leaves_the_statuses_to_the_next():
    world = World().up()
    running = world.until_state("running")
    world.destroy(killed_after=2)
    assert world.status.state == "stopped"
    world.results.run(world.run_id).status.put(running)  # as a supervisor in another region would
    world.wait(3 * TICK)
    assert world.status == running


@every_kind
@pytest.mark.parametrize("how", ["preempted", "silent"])
def test_a_job_whose_results_are_complete_is_not_run_again_although_no_exit_was_recorded(kind, how):
    world = running(kind, Script(after=100, tidies=10**9))
    world.until(lambda: world.finished)
    if how == "preempted":
        world.cloud.preempt(world.machine)
    else:
        world.all_hosts[0].ended_at = world.now
    assert (world.until_state("succeeded").attempts, world.settle().state, world.boots) == (1, "succeeded", 1)


def test_a_run_that_loses_its_machine_after_a_killed_destroy_ends_and_up_resumes_it():
    world = running(NODE, FOREVER, Script())
    world.destroy(killed_after=1).wait(1800)
    assert world.status.state == "running"
    world.cloud.preempt(world.machine)
    assert "`pulumi up`" in world.settle().advice
    assert world.up().until_state("succeeded").attempts == 2


@every_kind
def test_destroy_deletes_a_live_machine_without_the_supervisor(kind):
    world = running(kind)
    world.alive = False
    world.destroy()
    assert world.empty


def test_a_status_that_another_tick_has_just_written_is_kept_without_a_warning(caplog):
    world = running()
    ledger = world.control.ledger.get()
    ledger.runs[world.run_id].reason = "of the slow tick"
    slow = Publication(world.results, ledger)
    world.command("stop")
    world.until_state("stopped")
    assert not slow.write()
    assert world.status.state == "stopped" and not caplog.records

"""The limits hold whatever happens between Pulumi and the ledger, and however the cloud behaves."""

import copy
import dataclasses
import json

import pytest

from tests.support.promises import OVERSHOOT
from tests.support.scripted_hosts import Script
from tests.support.simulated_api import Outage, refusing
from tests.support.simulated_pulumi import STEPS_OF_UP
from tests.support.simulation import LATE_ON_A_MONTHS_LAST_DAY
from tests.support.world import (
    FOREVER,
    HOME_B,
    HOURLY,
    INSTANCE,
    KINDS,
    NODE,
    QUEUED,
    START,
    TICK,
    World,
    running,
    seeds,
)
from tpustack.machines.fleet import Fleet
from tpustack.record.attempt import Phase
from tpustack.record.timeouts import FUNCTION_TIMEOUT, Timeouts
from tpustack.runs.guard import GuardError
from tpustack.runs.views import RunView
from tpustack.runs.warnings import ledger_warnings
from tpustack.supervisor import backstop, tick
from tpustack.supervisor.rules import decide

every_kind = pytest.mark.parametrize("kind", [NODE, QUEUED, INSTANCE])
TWO_TICKS = 2 * TICK * HOURLY / 3600  # in USD


def warnings(world):
    return " ".join(ledger_warnings(world.ledger, Timeouts(TICK)))


@pytest.mark.parametrize("alive", [True, False])
def test_a_run_that_loses_its_grant_pays_from_then_on_and_stops_at_max_cost(alive):
    world = running(maxDuration=86400, hourlyPrice=0)
    world.wait(1800)
    world.up(maxCost=10, hourlyPrice=HOURLY).wait(2 * TICK)
    world.alive = alive
    world.wait(3600)
    assert world.empty
    assert 9 <= world.bill <= 10 + OVERSHOOT * HOURLY / 3600
    world.alive = True
    assert world.until_state("limit").cost == pytest.approx(world.bill, abs=TWO_TICKS)


def test_a_lower_price_does_not_refund_what_was_spent():
    world = running()
    world.wait(1000)
    world.up(hourlyPrice=0).wait(1000)
    assert world.bill > 10
    assert world.status.cost == pytest.approx(world.bill, abs=TWO_TICKS)


@pytest.mark.parametrize("killed_after", range(1, STEPS_OF_UP))
@pytest.mark.parametrize("change", [{"setup": "other"}, {"gcp:zone": HOME_B}, KINDS[INSTANCE], KINDS[QUEUED]])
@pytest.mark.parametrize("afterwards", ["stop", "nobody comes back"])
def test_an_up_that_dies_half_way_leaves_the_limits_and_the_brake(change, killed_after, afterwards):
    world = running(maxDuration=600)
    world.up(killed_after, **change)
    if afterwards == "stop":
        assert world.stop().certain
    else:
        world.alive = False
        world.wait(1200)
    assert world.empty
    assert world.billed <= 600 + OVERSHOOT


@pytest.mark.parametrize("content", [None, b"{"])
def test_a_lost_ledger_is_rebuilt_and_its_run_keeps_its_machine_and_its_spend(content):
    world = running(maxDuration=1200)
    world.wait(600)
    store = world.control.store
    store.write("ledger.json", content) if content else store.delete("ledger.json")
    status = world.settle()
    assert (status.state, status.attempts, world.boots) == ("limit", 1, 1)
    assert world.billed <= 1200 + TICK


@pytest.mark.parametrize("content", [None, b"{"])
def test_up_works_after_a_destroy_that_found_no_ledger(content):
    world = running(NODE, FOREVER, Script())
    store, world.alive = world.control.store, False
    store.write("ledger.json", content) if content else store.delete("ledger.json")
    world.results.store.write("runs/of-another-stack/status.json", b"")
    world.destroy()
    assert (world.status.state, world.empty) == ("stopped", True)
    world.alive = True
    assert world.up().until_state("succeeded").attempts == 2


def test_a_status_that_was_left_at_running_does_not_block_up():
    world = running(NODE, FOREVER, Script())
    left = world.status
    world.destroy()
    world.results.store.delete(world.results.board(world.stack.names.base).name)
    world.results.run(world.run_id).status.put(left)
    world.wait(86400)
    status = world.up().until_state("succeeded")
    assert status.cost == pytest.approx(world.bill, abs=2 * TWO_TICKS)


def test_a_ledger_of_a_later_format_is_not_replaced():
    world = running()
    world.control.store.write("ledger.json", b'{"format": 99}')
    with pytest.raises(Exception, match="upgrade tpustack"):
        world.tick()
    assert world.control.store.read("ledger.json")[0] == b'{"format": 99}'


@pytest.mark.parametrize("gone_by", ["the backstop", "a preemption"])
@pytest.mark.parametrize("outage", [20, 3600])
def test_a_success_is_not_lost_when_its_report_cannot_be_read_after_the_machine_has_gone(gone_by, outage):
    world = running(INSTANCE, Script(after=300), maxDuration=1800)
    world.alive = False
    world.until(lambda: world.finished)
    if gone_by == "a preemption":
        Fleet(world.line).delete(world.slot)
    world.until(lambda: world.empty)
    world.outages, world.alive = [Outage("exit.json", world.now + outage)], True
    world.tick()
    assert world.status.history.phase is Phase.COLLECTING
    status = world.until_state("succeeded")
    assert world.boots == 1
    assert status.cost == pytest.approx(world.bill, abs=2 * TWO_TICKS)


@pytest.mark.parametrize(("down", "seconds"), [("tpu GET", 900), ("tpu GET", 3600), ("tpu ", 3600)])
def test_an_outage_does_not_spend_the_budget_of_runs_that_wait_in_the_queue(down, seconds):
    world = World(QUEUED, sweep=seeds(3), maxParallel=3, maxCost=30)
    world.default_script = Script(after=60)
    world.cloud.conditions.no_capacity_until = START + 4800
    world.up().wait(600)
    world.outages = [Outage(down, world.now + seconds)]
    world.wait(seconds + 2 * TICK)
    assert (set(world.states), world.ledger.cost) == ({"waiting"}, 0)
    world.settle()
    assert world.states == ["succeeded"] * 3


def test_time_in_doubt_still_brings_the_backstop_forward():
    world = World(maxDuration=900)
    world.default_script = Script(boot=10**9)
    world.up().until(lambda: not world.empty)
    world.interfere = refusing("tpu GET", 403)
    world.wait(3600)
    assert world.empty
    assert world.billed <= 900 + OVERSHOOT


def test_a_preemption_that_no_tick_saw_is_charged_only_until_compute_engine_logged_it():
    world = running(INSTANCE)
    world.alive = False
    world.wait(300)
    world.cloud.preempt(world.machine)
    world.wait(3000)
    world.tick()
    assert world.status.cost == pytest.approx(world.bill, abs=1.5 * TWO_TICKS)


@pytest.mark.parametrize("hanging", [" results/", "cloudscheduler", "tpu GET"])
def test_a_due_delete_goes_out_within_the_tick_while_a_service_hangs(hanging):
    world = running()
    world.command("stop")
    started, world.outages = world.now, [Outage(hanging, world.now + 3600, hangs=True)]
    world.tick()
    assert world.deletes[0] - started <= FUNCTION_TIMEOUT


def test_a_tick_that_has_stalled_creates_nothing():
    world = World()

    def stall(call):
        if call.endswith("PUT control/ledger.json"):
            world.wait(FUNCTION_TIMEOUT + 5, ticking=False)

    world.up().wait(TICK)
    assert backstop.moment(world.schedule, world.now) and not world.creates
    world.tick(before=stall)
    assert world.ledger.holders() and not world.creates
    assert world.settle().state == "succeeded"


@every_kind
def test_a_refused_delete_is_shown_with_its_cause_and_cost_and_tried_until_it_works(kind):
    world = running(kind, Script(after=100))
    world.cloud.conditions.deletes_refused = True
    world.until_state("succeeded")
    world.wait(3600)
    (shown,) = RunView.read(world.results.run(world.run_id), world.run_id).warnings
    assert "Permission denied" in shown and "$36.00 an hour" in shown
    assert "gcloud compute" in warnings(world)
    with pytest.raises(GuardError, match=r"(?s)Permission denied.*gcloud compute .* delete tpustack-exp"):
        world.destroy()
    world.cloud.conditions.deletes_refused = False
    assert world.settle().cost == pytest.approx(world.bill, abs=TWO_TICKS)
    assert "cannot be deleted" not in warnings(world)


def test_the_backstop_deletes_a_machine_that_the_supervisor_may_not():
    world = running(NODE, Script(after=100))
    world.interfere = refusing("tpu DELETE", 403)
    world.until_state("succeeded")
    world.wait(OVERSHOOT)
    assert world.empty


@pytest.mark.parametrize("job", ["", "-repeat"])
def test_a_paused_backstop_rents_nothing_and_says_why(job):
    world = World().up()
    world.scheduler[world.slot.backstop + job].state = "PAUSED"
    world.wait(600)
    assert "is PAUSED" in world.status.reason and "pulumi up --refresh" in world.status.reason
    assert not world.creates
    world.scheduler[world.slot.backstop + job].state = "ENABLED"
    assert world.settle().state == "succeeded"


@pytest.mark.parametrize("broken", ["nothing", "the supervisor", "the ledger", "the results bucket"])
def test_stop_needs_nothing_else_to_work(broken):
    world = running()
    world.alive = broken == "nothing"
    if broken == "the ledger":
        world.control.store.write("ledger.json", b"{")
    if broken == "the results bucket":
        world.outages = [Outage(" results/", world.now + 3600)]
    assert world.stop().certain
    world.alive, world.outages = True, []
    world.wait(900)
    assert (world.empty, world.boots, world.status.state) == (True, 1, "stopped")


def test_stop_finds_a_machine_of_the_stack_that_no_record_knows():
    world = running(NODE, Script(after=60))
    world.settle()
    Fleet(world.line).create(dataclasses.replace(world.slot, zone=HOME_B), world.body)
    assert world.stop().certain
    assert world.empty


@pytest.mark.parametrize("by_id", [False, True])
def test_stop_gives_up_at_its_deadline_and_names_the_machine(by_id):
    world = running()
    started, world.cloud.conditions.deletes_refused = world.now, True
    ((slot, why),) = world.stop([world.run_id] if by_id else None).left.items()
    assert (slot.name, "Permission denied" in why) == (world.slot.name, True)
    assert world.now - started <= 11 * TICK


def test_stop_does_not_claim_what_it_cannot_see():
    world = running()
    world.outages = [Outage("tpu GET", world.now + 3600)]
    assert not world.stop().certain


def test_each_decision_is_logged_once_as_json():
    world = running(NODE, FOREVER, Script(after=60))
    world.cloud.preempt(world.machine)
    world.settle()
    logged = [json.loads(json.dumps(event)) for event in world.events if event["event"] != "arm"]
    steps = [f"{each['attempt']} {each['phase']}" if "phase" in each else each["event"] for each in logged]
    assert [step for step in steps if step not in ("run", "1 preparing", "2 preparing")] == [
        *("1 waiting", "create", "1 working", "1 releasing", "delete"),
        *("2 waiting", "create", "2 working", "2 releasing", "delete", "2 done"),
    ]
    assert all(each["severity"] == "INFO" and each["message"] for each in logged)


def test_a_decision_edits_nothing_that_it_is_given(monkeypatch):
    decisions = []

    def checked(*given):
        before = copy.deepcopy(given)
        decisions.append(decide.decide(*given))
        assert given == before
        return decisions[-1]

    monkeypatch.setattr(tick, "decide", checked)
    world = running(NODE, Script("bad-host"), Script("fail", after=60), FOREVER, maxRestarts=1, keepAlive=60)
    world.until(lambda: world.status.attempts == 3)
    world.command("stop")
    world.settle()
    assert len(decisions) > 10


def test_the_backstop_stays_on_a_machine_whose_api_does_not_answer():
    world = running()
    world.outages.append(Outage("tpu ", world.now + 2 * TICK))
    world.edit().up().wait(TICK)
    world.alive = False
    world.wait(6 * TICK)
    assert world.empty


def test_the_backstop_is_armed_again_for_a_machine_that_came_after_it_had_fired():
    world = World(by_pulumi=True, maxDuration=60)
    world.now = LATE_ON_A_MONTHS_LAST_DAY
    world.up(killed_after=STEPS_OF_UP - 1).until(lambda: world.ledger.holders())
    world.alive = False
    world.wait(2100)  # past midnight, the backstop repeats only once an hour
    Fleet(world.line).create(world.slot, world.body)
    world.wait(200)
    world.cloud.conditions.deletes_refused = True
    world.tick()
    world.cloud.conditions.deletes_refused = False
    world.wait(6 * TICK)
    assert world.billed and world.empty


def test_a_backstop_that_cannot_be_read_is_not_put_off():
    world = running()
    world.cloud.conditions.deletes_refused = True
    world.outages.append(Outage("cloudscheduler GET", world.now + 3600))
    world.command("stop")
    world.wait(OVERSHOOT)
    assert world.backstop_refused_at

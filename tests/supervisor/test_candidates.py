"""Which candidate a run asks for, on the real supervisor with a fake clock."""

import itertools

import pytest

from tests.support.simulated_api import Crash, refusing
from tests.support.world import (
    CENTRAL,
    EAST,
    HOME_A,
    HOME_B,
    INSTANCE,
    NODE,
    QUEUED,
    SOUTH,
    TICK,
    ZONES,
    roaming,
    seeds,
)
from tpustack.machines import fleet
from tpustack.runs import capacity_report
from tpustack.runs.guard import GuardError


def endless(kind=NODE, **settings):
    return roaming(kind, maxDuration=10**6, hourlyPrice=1, **settings)


@pytest.mark.parametrize("kind", [NODE, INSTANCE])
def test_each_refusal_leads_to_the_next_candidate_and_the_backstop_follows(kind):
    world = endless(kind).refuse(HOME_A).refuse(HOME_B, error="no-quota").refuse(CENTRAL, error="not-offered")
    world.refuse(EAST, error="not-allowed").up().until_working_in(SOUTH)
    assert world.asked == list(ZONES[:5])
    creates = [at for at, _ in world.creates]
    assert all(later - earlier <= 2 * TICK for earlier, later in itertools.pairwise(creates))
    assert world.status.attempts == 1
    assert {job.url for job in world.scheduler.values()} == {fleet.delete_url(world.ledger.slots[0])}
    assert f"/{SOUTH}/" in fleet.delete_url(world.ledger.slots[0])
    answers = [each.answer.partition(":")[0] for each in world.ledger.cooling.values() if each.answer]
    assert sorted(answers) == ["no capacity", "no quota", "not allowed", "not offered"]


def test_the_backstop_alone_deletes_a_machine_in_another_zone():
    world = roaming(maxDuration=900).refuse(HOME_A)
    world.up().until_working_in(HOME_B)
    world.alive = False
    world.wait(1200)
    assert world.empty


def test_nothing_is_rented_in_a_zone_that_the_backstop_cannot_follow_to():
    world = endless().refuse(HOME_A).up()
    world.until(lambda: world.asked)
    world.interfere = refusing("cloudscheduler PATCH", 503)
    world.wait(20 * TICK)
    assert set(world.asked) == {HOME_A}
    world.interfere = lambda call: None
    world.until_working_in(HOME_B)


def test_a_run_fails_only_when_every_candidate_refuses_for_a_lasting_reason():
    world = endless().refuse(*ZONES[:-1], error="no-quota").refuse(ZONES[-1]).up()
    world.wait(90 * TICK)
    assert world.status.state == "waiting"
    world.refuse(ZONES[-1], error="not-allowed")
    assert "all 5 candidates" in world.until_state("failed").reason


def test_every_candidate_gets_its_turn_however_many_there_are():
    zones = [f"us-east5-{letter}" for letter in "abcdefghijklmnopqrst"]
    world = endless(zones=zones, accelerator="cpu").refuse(*zones[:-1]).up()
    world.until_working_in(zones[-1])
    assert world.asked == zones


def test_on_demand_is_asked_for_only_after_every_spot_candidate():
    ways = ["spot", "on-demand"]
    world = endless(zones=ZONES[:3], spot=None, provisioning=ways).refuse(*ZONES)
    world.up().until(lambda: len(world.asked) == 6)
    asked = [event["candidate"] for event in world.events if event["event"] == "run"]
    assert asked == [f"v6e-8 {way} {zone}" for way in ways for zone in ZONES[:3]]


def test_a_zone_that_cannot_even_be_listed_does_not_hold_the_run_or_destroy():
    world = endless().refuse(HOME_A)
    world.interfere = world.line.interfere = refusing(f"/{HOME_B}/", 403)
    world.up().until_working_in(CENTRAL)
    world.destroy()
    assert world.empty


@pytest.mark.parametrize("afterwards", ["the run goes on", "destroy"])
def test_nor_does_it_when_the_tick_that_asked_there_has_died(afterwards):
    world, refuse = endless().refuse(HOME_A), refusing(f"/{HOME_B}/", 403)

    def die_at_the_create(call):
        if "POST" in call and f"/{HOME_B}/" in call:
            world.interfere = world.line.interfere = refuse
            raise Crash

    world.interfere = die_at_the_create
    world.up().until(lambda: world.interfere is refuse)
    if afterwards == "the run goes on":
        world.until_working_in(CENTRAL)
    world.destroy()
    assert world.empty and world.ledger is None


def test_a_machine_is_still_counted_while_only_its_own_zone_refuses_to_be_listed():
    world = endless().refuse(HOME_A)
    world.up().until(lambda: HOME_B in world.asked)
    world.interfere = refusing(f"GET /v2/projects/some-project/locations/{HOME_B}/", 403)
    world.wait(20 * TICK)
    world.interfere = lambda call: None
    world.wait(2 * TICK)
    assert (world.boots, world.status.attempts) == (1, 1)
    assert world.status.machine_seconds >= world.billed - TICK > 10 * TICK


def test_a_zone_that_keeps_preempting_loses_its_place_for_a_while():
    world = endless(zones=ZONES[:2]).up()
    for _ in range(2):
        world.until_working_in(HOME_A)
        world.cloud.preempt(world.machine)
    world.until_working_in(HOME_B)
    world.wait(31 * TICK)
    world.cloud.preempt(world.machine)
    world.until_working_in(HOME_A)
    assert world.asked == [HOME_A, HOME_A, HOME_B, HOME_A]


def test_a_queued_request_is_given_up_only_if_there_is_another_candidate():
    world, alone = (
        endless(QUEUED).refuse(HOME_A).up(),
        endless(QUEUED, zones=ZONES[:1], maxEgress=None).refuse(HOME_A).up(),
    )
    world.until_working_in(HOME_B)
    assert (world.asked, world.status.attempts, world.most_billing) == ([HOME_A, HOME_B], 1, 1)
    alone.wait(60 * TICK)
    assert (alone.asked, alone.deletes) == ([HOME_A], [])


def test_a_queued_request_that_is_filled_just_as_it_is_given_up_is_kept():
    world = endless(QUEUED).refuse(HOME_A).up()

    def fill_before_the_delete(call):
        if "tpu DELETE" in call:
            world.cloud.conditions.refusals = {}
            world.cloud.advance()

    world.interfere = fill_before_the_delete
    world.until_working_in(HOME_A)
    assert (world.asked, len(world.deletes)) == ([HOME_A], 1)


def test_a_machine_that_appears_where_its_slot_has_been_is_deleted():
    world = endless().refuse(HOME_A).up()
    world.until_working_in(HOME_B)
    world.cloud.conditions.refusals = {}
    fleet.Fleet(world.line).create(world.slot, world.body)
    world.wait(3 * TICK)
    assert [machine.zone for machine in world.cloud.machines.values()] == [HOME_B]
    assert world.status.attempts == 1


def test_a_lost_ledger_finds_the_machine_in_its_other_zone():
    world = endless().refuse(HOME_A, HOME_B).up()
    world.until_working_in(CENTRAL)
    world.wait(2 * TICK)
    world.control.store.delete("ledger.json")
    world.wait(5 * TICK)
    assert (world.status.state, world.status.attempts, world.boots) == ("running", 1, 1)
    assert world.stop().certain
    assert world.empty


def test_a_sweep_spreads_over_the_candidates_within_each_line_of_its_grant():
    grants = [{"zone": zone, "type": "v6e", "chips": 16 if zone == EAST else 8, "spot": True} for zone in ZONES[:4]]
    trc = {"trc": {"expires": "2099-01-01", "grants": grants}, "hourlyPrice": None}
    world = roaming(work=600, zones=ZONES[:4], sweep=seeds(8), maxParallel=8, **trc).up()
    world.until(lambda: world.asked)
    world.wait(TICK)
    assert sorted(world.asked) == [CENTRAL, EAST, EAST, HOME_A, HOME_B]
    world.until(lambda: all(run.state == "succeeded" for run in world.ledger.runs.values()))
    assert world.most_billing == 5


def test_status_tells_each_candidates_last_answer_and_next_try(monkeypatch):
    world = endless(zones=ZONES[:3], maxEgress=0.01).refuse(*ZONES).up()
    world.until(lambda: len(world.asked) == 2)
    monkeypatch.setattr(capacity_report.time, "time", lambda: world.now)
    first, second, third = (text for _, text in capacity_report.answers(world.ledger, world.known, world.run_id))
    assert first.startswith("next try in ")
    assert "ago: no capacity: There is no more capacity in the zone" in first
    assert second == "being asked now"
    assert third == "not tried, because a move there and back would cost $0.04, and $0.01 of maxEgress is left"


def test_retry_asks_every_candidate_again():
    world = roaming(work=600, zones=ZONES[:3]).refuse(*ZONES, error="no-quota").up()
    world.until_state("failed")
    del world.cloud.conditions.refusals[CENTRAL]
    world.command("retry")
    world.wait(2 * TICK)
    assert world.settle().state == "succeeded"


def test_destroy_does_not_take_a_zone_that_did_not_answer_for_empty(monkeypatch):
    world = endless(zones=ZONES[:2], maxEgress=None).up()
    silent = fleet.Inventory(unreachable={f"projects/some-project/locations/{HOME_B}"})
    monkeypatch.setattr(fleet.Fleet, "inventory", lambda *arguments: silent)
    world.wait(2 * TICK)
    assert f"the zone {HOME_B} did not answer" in world.ledger.trouble
    with pytest.raises(GuardError, match=f"{HOME_B} did not answer"):
        world.destroy()

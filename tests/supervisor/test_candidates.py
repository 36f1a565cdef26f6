"""Which candidate a run asks for, on the real supervisor with a fake clock."""

import itertools

import pytest

from tests.support.capacity_world import ZONES, CapacityWorld
from tests.support.world import TICK, refusing
from tpustack.machines import fleet
from tpustack.record.plan import INSTANCE, NODE, QUEUED
from tpustack.runs import capacity_report

NEVER_ENDS = 10**9


def endless(*arguments, **settings):
    world = CapacityWorld(*arguments, max_duration=10**6, **settings)
    world.work = NEVER_ENDS
    return world


@pytest.mark.parametrize("kind", [NODE, INSTANCE])
def test_each_refusal_leads_to_the_next_candidate_and_the_backstop_follows(kind):
    world = endless(kind).refuse("home-a").refuse("home-b", error="no-quota").refuse("east-a", error="not-offered")
    world.refuse("east-b", error="not-allowed").up().until_working_in("west-a")
    assert world.asked == list(ZONES[:5])
    creates = world.times_of("POST")
    assert all(later - earlier <= 2 * TICK for earlier, later in itertools.pairwise(creates))
    assert world.status.attempts == 1
    assert {job.url for job in world.scheduler.values()} == {fleet.delete_url(world.ledger.placed[0])}
    assert "/west-a/" in fleet.delete_url(world.ledger.placed[0])
    answers = [world.ledger.cooling[each].answer.partition(":")[0] for each in world.candidates[:4]]
    assert answers == ["no capacity", "no quota", "not offered", "not allowed"]


def test_the_backstop_alone_deletes_a_machine_in_another_zone():
    world = CapacityWorld(max_duration=900).refuse("home-a")
    world.work = NEVER_ENDS
    world.up().until_working_in("home-b")
    world.alive = False
    world.wait(1200)
    assert world.empty


def test_nothing_is_rented_in_a_zone_that_the_backstop_cannot_follow_to():
    world = endless().refuse("home-a").up()
    world.until(lambda: world.asked)
    world.interfere = refusing("cloudscheduler PATCH", 503)
    world.wait(20 * TICK)
    assert set(world.asked) == {"home-a"}
    world.interfere = lambda call: None
    world.until_working_in("home-b")


def test_a_run_fails_only_when_every_candidate_refuses_for_a_lasting_reason():
    world = endless().refuse(*ZONES[:-1], error="no-quota").refuse(ZONES[-1]).up()
    world.wait(90 * TICK)
    assert world.status.state == "waiting"
    world.refuse(ZONES[-1], error="not-allowed")
    assert "all 6 candidates" in world.until_state("failed").reason


def test_every_candidate_gets_its_turn_however_many_there_are():
    zones = [f"home-{number}" for number in range(30)]
    world = endless(zones=zones).offer_only(zones[-1]).up()
    world.until_working_in(zones[-1])
    assert world.asked == zones


def test_on_demand_is_asked_for_only_after_every_spot_candidate():
    world = endless(zones=ZONES[:3]).refuse(*ZONES)
    world.ways = ["spot", "on-demand"]
    world.up().until(lambda: len(world.asked) == 6)
    asked = [event["candidate"] for event in world.events if event["event"] == "run"]
    assert asked == [f"v4-8 {way} {zone}" for way in world.ways for zone in ZONES[:3]]


def test_a_zone_that_cannot_even_be_listed_does_not_hold_the_run_or_destroy():
    world = endless().refuse("home-a")
    world.interfere = world.line.interfere = refusing("/home-b/", 403)
    world.up().until_working_in("east-a")
    world.destroy()
    assert world.empty


def test_a_zone_that_keeps_preempting_loses_its_place_for_a_while():
    world = endless(zones=ZONES[:2]).up()
    for _ in range(2):
        world.until_working_in("home-a")
        world.cloud.preempt(world.machine)
    world.until_working_in("home-b")
    world.wait(31 * TICK)
    world.cloud.preempt(world.machine)
    world.until_working_in("home-a")
    assert world.asked == ["home-a", "home-a", "home-b", "home-a"]


def test_a_queued_request_is_given_up_only_if_there_is_another_candidate():
    world, alone = endless(QUEUED).refuse("home-a").up(), endless(QUEUED, zones=ZONES[:1]).refuse("home-a").up()
    world.until_working_in("home-b")
    assert (world.asked, world.status.attempts, world.most_billing) == (["home-a", "home-b"], 1, 1)
    alone.wait(60 * TICK)
    assert (alone.asked, alone.times_of("DELETE")) == (["home-a"], [])


def test_a_queued_request_that_is_filled_just_as_it_is_given_up_is_kept():
    world = endless(QUEUED).refuse("home-a").up()

    def fill_before_the_delete(call):
        if "tpu DELETE" in call:
            world.cloud.conditions.refusals = {}
            world.cloud.advance()

    world.interfere = fill_before_the_delete
    world.until_working_in("home-a")
    assert (world.asked, len(world.times_of("DELETE"))) == (["home-a"], 1)


def test_a_machine_that_appears_where_its_slot_has_been_is_deleted():
    world = endless().refuse("home-a").up()
    world.until_working_in("home-b")
    world.cloud.conditions.refusals = {}
    fleet.Fleet(world.line).create(world.slot, world.request.machine.body)
    world.wait(3 * TICK)
    assert [machine.zone for machine in world.cloud.machines.values()] == ["home-b"]
    assert world.status.attempts == 1


def test_a_lost_ledger_finds_the_machine_in_its_other_zone():
    world = endless().refuse("home-a", "home-b").up()
    world.until_working_in("east-a")
    world.wait(2 * TICK)
    world.control.store.delete("ledger.json")
    world.wait(5 * TICK)
    assert (world.status.state, world.status.attempts, world.boots) == ("running", 1, 1)
    assert world.stop().certain
    assert world.empty


def test_a_sweep_spreads_over_the_candidates_within_each_line_of_its_grant():
    chips = {f"spot {zone}": 4 for zone in ZONES[:3]} | {"spot east-b": 8}
    world = CapacityWorld(zones=ZONES[:4], runs=8, max_parallel=8, chips=chips).up()
    world.until(lambda: world.asked)
    world.wait(TICK)
    assert sorted(world.asked) == ["east-a", "east-b", "east-b", "home-a", "home-b"]
    world.until(lambda: all(run.state == "succeeded" for run in world.ledger.runs.values()))
    assert world.most_billing == 5


def test_status_tells_each_candidates_last_answer_and_next_try(monkeypatch):
    world = endless(zones=ZONES[:3], max_egress=0.01).refuse(*ZONES).up()
    world.until(lambda: len(world.asked) == 2)
    monkeypatch.setattr(capacity_report.time, "time", lambda: world.now)
    first, second, third = (text for _, text in capacity_report.answers(world.ledger, {"run": world.request}, "run"))
    assert first.startswith("next try in ")
    assert "ago: no capacity: There is no more capacity in the zone" in first
    assert second == "being asked now"
    assert third == "not tried, because a move there and back would cost $0.04, and $0.01 of maxEgress is left"

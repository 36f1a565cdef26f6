"""What the supervisor tells people, and when."""

import itertools
import random
import re

import pytest

from tests.support.scripted_hosts import Script
from tests.support.simulated_api import Crash, Outage
from tests.support.world import CENTRAL, FOREVER, TICK, World, chain, roaming, seeds
from tpustack.record.timeouts import Timeouts
from tpustack.runs.warnings import ledger_warnings
from tpustack.supervisor.notify import outbox


def telling(world, *scripts, events=(), email=False):
    world.write(notify={"webhook": "chat", "events": list(events)} | ({"email": "ada@example.org"} if email else {}))
    world.scripts, world.default_script = list(scripts), scripts[-1] if scripts else Script()
    return world.up()


def titles(world):
    world.wait(3 * TICK)
    return [without_id(message.title) for _, message in world.sent]


def without_id(text):
    return re.sub(r"exp-\w+", "run", text)


def test_a_run_that_fails_gets_one_message_in_the_tick_that_ends_it():
    world = telling(World(), Script("fail"))
    status = world.settle()
    assert titles(world) == ["exp: run run failed"]
    (at, message), *_ = world.sent
    assert at == status.history.attempts[-1].ended_at
    assert all(
        part in message.body for part in (status.reason, "Cost of this run: $", "`tpustack logs`", "| last of 0")
    )


def test_the_start_and_a_preemption_are_told_only_if_asked_for():
    found = []
    for events in ((), ("started", "preempted")):
        world = telling(World(), FOREVER, Script(), events=events)
        world.until_state("running")
        world.cloud.preempt(world.machine)
        world.settle()
        found.append([title.removeprefix("exp: run run ") for title in titles(world)])
    assert found == [["succeeded"], ["started", "was preempted", "succeeded"]]


def test_a_sweep_gets_one_start_and_one_summary():
    world = telling(
        World(sweep=seeds(30), maxParallel=4, maxCost=10**6),
        Script("fail"),
        Script("fail"),
        Script(),
        events=["started"],
    )
    world.until(lambda: len(world.sent) > 1)
    assert titles(world)[1:] == ["exp: 30 runs ended: 28 succeeded, 2 failed"]
    assert "and 1 more" in world.sent[-1][1].body


def test_four_fifths_of_the_budget_are_told_once_for_each_budget():
    world = telling(World(maxCost=20), FOREVER)
    world.until(lambda: world.sent)
    assert 16 <= world.ledger.cost < 17
    world.up(maxCost=40).settle()
    assert titles(world) == ["exp: 80% of maxCost is spent"] * 2 + ["exp: run run reached a limit"]


def test_a_refused_delete_is_told_once_with_the_command():
    world = telling(World(), Script())
    world.outages.append(Outage("tpu DELETE", world.now + 3 * 3600))
    world.settle()
    assert titles(world) == ["exp: run run succeeded", "exp: a machine cannot be deleted"]
    assert "gcloud" in world.sent[-1][1].body


def ending(world):
    """Stops just before the tick that ends the run."""
    world.until(lambda: world.all_hosts and world.all_hosts[0].started_at)
    world.wait(700, ticking=False)


def test_no_message_is_lost_wherever_its_tick_dies():
    for number in itertools.count(1):
        world, calls = telling(World(), Script()), itertools.count(1)
        ending(world)

        def die(call, number=number, calls=calls):
            if next(calls) == number:
                raise Crash

        has_finished, was_sent = world.tick(die), bool(world.sent)
        died_at = world.now
        world.wait(5 * TICK)
        assert len(world.sent) == 1 or (was_sent and len(world.sent) == 2)  # it died between sending and noting that
        assert world.sent[0][0] - died_at <= 2 * TICK
        if has_finished:
            assert number > 10
            return


def test_a_tick_that_overlaps_at_any_point_sends_nothing_twice():
    for number in itertools.count(1):
        world, calls = telling(World(), Script()), itertools.count(1)
        ending(world)
        world.tick(lambda call, number=number, calls=calls, world=world: next(calls) == number and world.tick())
        assert titles(world) == ["exp: run run succeeded"]
        if next(calls) <= number:
            return


def test_a_failing_webhook_comes_after_the_delete_shows_in_status_and_is_tried_again():
    world, calls = telling(World(), Script(), email=True), []
    world.webhook_error, world.interfere = "the webhook refused it", calls.append
    world.settle()
    assert calls.index("webhook POST") > next(index for index, call in enumerate(calls) if "DELETE" in call)
    assert "A message was not sent: the webhook refused it" in ledger_warnings(world.ledger, Timeouts(TICK))[0]
    world.wait(3600)
    assert 3 < calls.count("webhook POST") < 9
    world.webhook_error = ""
    world.until(lambda: world.sent)
    assert ledger_warnings(world.ledger, Timeouts(TICK)) == []
    assert [without_id(event["message"]) for event in world.events if event["event"] == "message"] == [
        "exp: run run succeeded"
    ]


def test_messages_that_had_to_wait_arrive_in_order():
    world = telling(World(), Script(after=1500), events=["started"])
    world.webhook_error = "the webhook refused it"
    world.until(lambda: world.all_hosts and world.all_hosts[0].ended_at)
    world.webhook_error = ""
    assert titles(world) == ["exp: run run started", "exp: run run succeeded"]


def test_stop_leaves_an_earlier_run_as_it_is():
    world = telling(World(), FOREVER)
    world.until_state("running")
    first = world.run_id
    world.edit().up().until_state("running")
    world.stop()
    world.wait(3 * TICK)
    assert [message.title for _, message in world.sent] == [
        f"exp: run {each} stopped" for each in (first, world.run_id)
    ]
    assert world.status_of(first).history.resumes_on_up


@pytest.mark.parametrize("end", [World.stop, World.destroy])
def test_a_run_that_is_ended_from_the_laptop_is_told_by_the_supervisor(end):
    world = telling(World(), FOREVER)
    world.until_state("running")
    end(world)
    assert titles(world) == ["exp: run run stopped"]


def test_an_idle_accelerator_gets_a_warning_with_its_cost_and_one_message():
    world = telling(World(), Script(after=3000, idle_after=600))
    status = world.settle()
    assert status.state == "succeeded"
    assert titles(world) == ["exp: an accelerator is idle", "exp: run run succeeded"]
    (warning,) = status.history.warnings
    assert warning.startswith("The accelerator was idle for 39m") and "which cost $23." in warning
    assert f"Warning: {warning}" in world.sent[-1][1].body


@pytest.mark.parametrize(("all_idle", "state"), [(True, "stalled"), (False, "succeeded")])
def test_idle_timeout_ends_a_run_only_when_every_host_is_idle(all_idle, state):
    world = telling(World(accelerator="v6e-16", idleTimeout=300), Script(after=3000, idle_after=600, all_idle=all_idle))
    status = world.settle()
    assert status.state == state
    assert ("(idleTimeout)" in status.reason and world.billed < 600 + 300 + 4 * TICK) == all_idle


def test_no_text_of_a_job_becomes_a_mention_or_a_link():
    parts = [
        "@everyone",
        "@here",
        "<!channel>",
        "<@U1>",
        "<users/all>",
        "[a](http://b)",
        "&lt;!here&gt;",
        "@",
        "<",
        " ",
    ]
    generator = random.Random(0)
    for _ in range(500):
        line = "".join(generator.choices(parts, k=5))
        text = outbox.as_text(line)
        assert not any(each in text for each in parts[:7])
        assert text.replace("\u200b", "").split() == line.split()


def test_a_chain_that_reaches_max_cost_between_two_stages_says_that_it_has_ended():
    world = telling(roaming(work=600, stages=chain({}, {})).offer_only(CENTRAL))
    world.until(lambda: world.finished)
    world.up(maxCost=1).settle()
    assert any("of stage stage1 reached a limit" in title for title in titles(world))
    assert not any("starts by itself" in message.body for _, message in world.sent)


def test_a_results_bucket_that_hangs_does_not_hold_back_a_message():
    world = telling(World(maxDuration=900), FOREVER)
    world.until_state("running")
    world.outages.append(Outage("PUT results/", world.now + 3600, hangs=True))
    world.until(lambda: world.sent, most=1200)
    assert titles(world) == ["exp: run run reached a limit"]

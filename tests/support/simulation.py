"""Random histories of a real stack file, its user and the cloud. tests/support/promises.py judges them.

A history has four parts: a stack is deployed; things go wrong; perhaps nobody comes back for hours; and at last the
cloud is well, the user does what the advice says, and every run must succeed.
"""

import calendar
import collections
import contextlib
import copy
import math
import random

from tests.support.promises import OVERSHOOT, Promises
from tests.support.scripted_hosts import NEVER, Script
from tests.support.simulated_api import Crash, Outage
from tests.support.simulated_pulumi import STEPS_OF_UP
from tests.support.world import GIB, HOME_A, HOUR, START, TICK, ZONES, World, chain, seeds
from tpustack.cloud.api import NO_ANSWER, ApiError
from tpustack.cloud.storage import Conflict
from tpustack.machines.fleet import Fleet
from tpustack.record.codec import Unreadable
from tpustack.record.ledger import Board, Past
from tpustack.runs.guard import GuardError
from tpustack.spec.problems import BadInput

LATE_ON_A_MONTHS_LAST_DAY = calendar.timegm((2027, 1, 31, 23, 35, 0))
FAILURES = (GuardError, ApiError, Conflict, Unreadable)  # of a command, on a cloud that is not well
MACHINES = [
    *[{"accelerator": "v6e-8"}] * 3,
    {"accelerator": ["v6e-8", "v6e-4"], "spot": True},
    {"accelerator": "v6e-8", "queued": True},
    {"accelerator": "v6e-8", "provisioning": ["flex-start", "spot"]},
    {"accelerator": "v6e-8", "provisioning": "flex-start", "api": "compute"},
    {"accelerator": "v6e-16", "api": "compute", "spot": True},
    {"accelerator": "v6e-8", "slices": 2},
    {"accelerator": "v6e-16"},
    {"accelerator": "cpu"},
]
JOBS = ["succeed"] * 14 + ["fail", "refuse", "hang", "reboot", "mute", "lose-results", "bad-host", "bad-install"]
FAULTS_OF_JOBS = {"bad-install": [17], "reboot": [18, 21], "bad-host": [19, 33], "fail": [20], "lose-results": [23]}
SERVICES = [
    "tpu GET",
    "tpu ",
    "tpu DELETE",
    "compute GET",
    "compute ",
    " results/",
    "exit.json",
    "cloudscheduler",
    " us-",
]
NOTIFY = {"webhook": "chat", "events": ["started", "preempted", "moved"]}
FAULTS = range(1, 45)  # docs/contributing.md lists them
EVENTS = []


def event(*faults, weight=1):
    """`faults` are numbers from docs/contributing.md. An event returns False if it found nothing to hit."""

    def register(play):
        play.faults = faults
        EVENTS.extend([play] * weight)
        return play

    return register


class StackFile:
    """What the user has typed, in a form that is easy to edit at random."""

    def __init__(self, choose):
        usual = choose(MACHINES)
        self.machines = [choose([usual, usual, choose(MACHINES)]) for _ in range(choose([1, 1, 1, 2, 2, 3]))]
        self.versions = [0, 0, 0, 0]
        self.runs, self.parallel = choose([(0, 1), (0, 1), (0, 1), (2, 2), (3, 2), (4, 3)])
        self.shared = {
            "zones": choose([[], [], [ZONES[1]], list(ZONES[1:3]), list(ZONES[2:])]),
            "maxEgress": choose([0.1, 5]),
            "maxCost": choose([25, 50, 200]),
            "maxDuration": choose([HOUR, 2 * HOUR]),
            "maxWait": choose([HOUR, 2 * HOUR]),
            "maxRestarts": choose([0, 1]),
            "stallTimeout": choose([900, "off"]),
            "keepAlive": choose([None, None, 600]),
            "notify": choose([None, NOTIFY]),
            "hourlyPrice": None,
        }

    def settings(self):
        stages = [{**each, "env": {"VERSION": str(self.versions[at])}} for at, each in enumerate(self.machines)]
        if self.runs:
            stages[-1] |= {"sweep": seeds(self.runs), "maxParallel": self.parallel}
        shared = {**self.shared, "zones": self.shared["zones"] or None}
        if all(zone.startswith("us-east5") for zone in self.shared["zones"]):
            shared["maxEgress"] = None
        return shared | (stages[0] if len(stages) == 1 else {"stages": chain(*stages)})


class History:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choose = choose = self.random.choice
        self.file, self.world = StackFile(choose), World(by_pulumi=True)
        self.log, self.faults = [], set()
        self.shakiness = self.lost_answers = 0.0
        world = self.world
        self.blank = {**world.settings, "accelerator": None}
        world.now, world.hosts_wake = choose([START, LATE_ON_A_MONTHS_LAST_DAY]), choose([True, False])
        world.work, world.save_every, world.checkpoint = choose([400, 1200, 2400]), 300, choose([GIB, GIB, 8 * GIB])
        world.copy_speed = choose([None, GIB / 20])
        world.scripts = [self._script() for _ in range(12)]
        world.cloud.conditions.hosts_early, world.cloud.conditions.suspending = choose([0, 60]), choose([0, 300])
        world.interfere, world.afterwards = self._interfere, self._lose_answer
        self.promises = Promises(world)
        world.hides_checksums, world.shortest_sleep = self.chance(0.2), choose([0, TICK, TICK, TICK, 2 * TICK])

    def _script(self):
        choose = self.choose
        boot, saves, tidies = choose([40] * 14 + [NEVER]), choose([0, 0, 60, 400]), choose([0, 0, 60])
        return Script(choose(JOBS), choose([0, 200]), boot=boot, saves=saves, tidies=tidies)

    def chance(self, share):
        return self.random.random() < share

    def note(self, text):
        self.log.append(f"{self.world.now:.0f} {text}")

    def play(self):
        world = self.world
        if self.chance(0.2):
            self.happen(History.the_stack_has_a_long_past)
        self._must_work(self._up)
        if self.chance(0.5):
            self.happen(self.choose([History.zones_empty, History.machines_are_scarce, History.answers_get_lost]))
        for _ in range(self.random.randint(3, 9)):
            self.wait(self.choose([20, 60, 120, 300, 600]))
            self.happen(self.choose(EVENTS))
        if self.chance(0.4):
            self._nobody_comes_back()
        self._recover()
        for hosts in world.all_hosts:
            self.faults.update(FAULTS_OF_JOBS.get(hosts.script.does, ()) if hosts.ended_at else ())
        self.faults.update([34] if world.hides_checksums and world.crossed else ())
        return self

    def happen(self, play):
        self.note(play.__name__)
        if play(self) is not False:
            self.faults.update(play.faults)
        self.promises.check()

    def wait(self, seconds):
        self.world.wait(seconds)
        self.promises.check()

    def wait_until(self, condition, seconds):
        end = self.world.now + seconds
        while self.world.now < end and not condition():
            self.world.wait(20)
        self.promises.check()
        return bool(condition())

    def _nobody_comes_back(self):
        """The jobs turn out to be endless, so only the limits end the bill."""
        world = self.world
        self.note("nobody comes back")
        for hosts in world.powered.values():
            if not (hosts.finished_at or hosts.ended_at):
                hosts.script = Script("hang", NEVER, boot=hosts.script.boot)
        world.alive, had_machines = False, not world.empty
        self.wait_until(lambda: world.empty, 2 * HOUR + OVERSHOOT)
        self._heal_cloud()
        is_empty = self.wait_until(lambda: not world.powered, 4 * HOUR)
        self.promises.judge("backstop", is_empty, "a machine is still up", had_machines)
        self.faults.add(9)
        self.wait(self.choose([0, HOUR]))

    def _heal_cloud(self):
        world, conditions = self.world, self.world.cloud.conditions
        world.outages, world.listing_seconds, self.shakiness, self.lost_answers = [], 0, 0, 0
        conditions.partial_listings = conditions.deletes_refused = False
        conditions.failed_deletes = conditions.hidden = 0
        for job in world.scheduler.values():
            job.state = "ENABLED"

    def _recover(self):
        world, conditions, promises = self.world, self.world.cloud.conditions, self.promises
        self.note("all is well")
        self._heal_cloud()
        world.refused_until = {zone: min(until, world.now) for zone, until in world.refused_until.items()}
        conditions.refusals, conditions.no_capacity_until, conditions.preempted_creates = {}, 0, 0
        conditions.create, conditions.provisioning, conditions.hosts_early, conditions.quota = 70, 100, 0, NEVER
        world.alive, world.scripts, world.job_speed = True, [], world.work / 200
        self.wait(3 * TICK)
        if world.plan and world.have_ended and not (world.ledger and world.ledger.outbox):
            promises.check_told()
        for hosts in world.powered.values():
            hosts.script = hosts.script if hosts.ended_at else Script(boot=0)
        self.file.shared |= {"maxCost": 10**5, "maxDuration": 24 * HOUR, "maxEgress": 1000, "keepAlive": None}
        self._must_work(self._up)
        for _ in range(2):  # a machine that was already failing may end its run once more
            self.wait(2 * TICK)
            self._retry()
            self.wait(2 * TICK)
            if self.wait_until(lambda: world.have_ended and world.empty, 8 * HOUR) and set(world.states) == {
                "succeeded"
            }:
                break
        self.wait(2 * TICK)
        promises.check_progress()
        self._must_work(self._destroy)

    def _must_work(self, command):
        try:
            command()
            self.promises.judge("up", True, "")
        except FAILURES as error:
            self.promises.judge("up", False, repr(error))

    def _up(self, killed_after=None, pace=0):
        world = self.world
        self.note(f"up {killed_after=} {pace=} {self.file.settings()}")
        self.promises.is_stopped_since, before, world.settings = None, world.settings, self.blank
        try:
            world.write(**self.file.settings())
        except BadInput:
            world.settings = before
            raise
        world.up(killed_after, pace)

    def _destroy(self, killed_after=None):
        self.world.destroy(killed_after, self.choose([0, 60]))
        if killed_after is None:
            self.promises.check_destroyed()

    def _retry(self, **flags):
        self.promises.is_stopped_since = None
        self.world.command("retry", **flags)

    def _interfere(self, call):
        if not (self.shakiness and self.chance(self.shakiness)):
            return
        self.promises.is_disturbed = True
        fault = self.choose(["crash", "error", "error", "overlap", "stall"])
        if fault == "crash":
            raise Crash
        if fault == "error":
            raise ApiError(self.choose([429, 503, NO_ANSWER]), "injected")
        self.world.wait(20 if fault == "overlap" else 60, ticking=False)
        self.world.tick(before=lambda call: None)

    def _lose_answer(self, call):
        share = self.lost_answers / (2 if call.startswith("storage") else 1)
        if share and self.chance(share):
            self.promises.is_disturbed = True
            if " POST " in call and self.chance(0.3):
                self._begin_outage(f"{call.split()[0]} GET")
            raise ApiError(self.choose([503, NO_ANSWER]), "the answer was lost")

    def _begin_outage(self, text):
        outage = Outage(text, self.world.now + self.choose([200, 900, HOUR, 3 * HOUR]), self.chance(0.2))
        self.world.outages.append(outage)
        self.note(outage)
        return outage

    def _machine_that_is_up(self):
        self.wait_until(lambda: self.world.powered or self.world.have_ended, 600)
        machines = [each for each in self.world.cloud.machines.values() if each.state == "READY"]
        return self.choose(machines) if machines else None

    @event(44, weight=0)
    def the_stack_has_a_long_past(self):
        self.world.results.board(self.world.stack.names.base).put(Board(past=Past(runs=50_000)))

    # The cloud

    @event(13, 21, 22, 36, weight=2)
    def preempt(self):
        if not (machine := self._machine_that_is_up()):
            return False
        self.world.cloud.preempt(machine, self.choose(["PREEMPTED", "TERMINATED"]))
        return None

    @event(14)
    def preempt_again_and_again(self):
        return sum(self.wait(400) or self.preempt() is None for _ in range(3)) > 1

    @event(15, 23, 29, 37)
    def strike_as_a_job_ends(self):
        world = self.world

        def finishing():
            return [hosts.machine for hosts in world.powered.values() if hosts.finished_at == world.now]

        if not self.wait_until(finishing, world.work if world.powered else 0):
            return False
        strike = self.choose(["preempt", "preempt", "stop", "outage", "edit", "death"])
        self.note(strike)
        if strike in ("preempt", "outage"):
            world.cloud.preempt(finishing()[0])
        if strike == "outage":
            self._begin_outage("exit.json")
        elif strike == "death":
            self.supervisor_dies()
        elif strike != "preempt":
            self.stop() if strike == "stop" else self.change_a_machine()
        return None

    @event(32)
    def preempt_the_next_create(self):
        self.world.cloud.conditions.preempted_creates = 1
        return self.preempt()

    @event(4, 13)
    def someone_deletes_a_machine(self):
        with contextlib.suppress(ApiError):
            return bool(self.world.ledger and self.world.machine) and Fleet(self.world.line).delete(self.world.slot)
        return False

    @event(2, 10)
    def capacity_goes(self):
        self.world.cloud.conditions.no_capacity_until = self.world.now + self.choose([100, 700, 3000])

    @event(35, 36, weight=2)
    def zones_empty(self):
        world = self.world
        if self.chance(0.5):
            self.wait_until(lambda: world.steps or world.have_ended, 1200)
        if self.chance(0.3):
            self.happen(History.answers_get_lost)
        world.offer_only(*self.random.sample(ZONES[1:], self.choose([1, 2, 3])))
        self.wait(self.choose([0, 900]))

    @event(35, weight=2)
    def the_home_region_fills_up(self):
        world = self.world
        if not (world.stack.other_regions and self._machine_that_is_up()):
            return False
        world.refuse(*ZONES[:2])
        self.wait_until(lambda: "succeeded" in world.states or world.have_ended, world.work + 300)
        return self.wait(600)

    @event(36)
    def start_again_in_another_region(self):
        world = self.world
        if not (world.stack.other_regions and self.wait_until(lambda: world.steps or world.have_ended, 1200)):
            return False
        self.change_the_code()
        self.wait(600)
        self.stop()
        world.offer_only(*ZONES[2:])
        self._retry(fresh=True)
        return self.wait(900)

    @event(32, 35)
    def zones_refuse_for_good(self):
        world, zones = self.world, [HOME_A, *self.random.sample(ZONES, self.choose([0, 2, 5, 5, 5]))]
        world.refuse(*zones, error=self.choose(["no-quota", "not-offered", "not-allowed"]))
        world.refused_until |= dict.fromkeys(zones, math.inf)
        self.preempt()
        if self.wait_until(lambda: "failed" in world.states, 600) and self.promises.is_calm:
            fixed = self.choose([each.candidate.zone for each in world.requests[0].machines])
            world.cloud.conditions.refusals.pop(fixed, None)
            world.refused_until[fixed] = world.now
            self.wait(5 * TICK)
            self.retry()

    @event(40, weight=2)
    def machines_are_scarce(self):
        conditions = self.world.cloud.conditions
        if self.chance(0.5):
            conditions.room = self.choose([1, 2])
        else:
            conditions.quota = self.choose([0, 1, 2])
        self.wait(self.choose([0, 1500]))

    @event(1)
    def creates_turn_slow(self):
        self.world.cloud.conditions.hidden = 200

    @event(31)
    def hosts_boot_long_before_their_machine_is_ready(self):
        conditions = self.world.cloud.conditions
        conditions.create = conditions.provisioning = 1200
        conditions.hosts_early = 1160
        return self.preempt()

    @event(43, weight=3)
    def a_request_goes_back_to_the_queue(self):
        cloud = self.world.cloud
        self._machine_that_is_up()
        active = [each for each in cloud.requests.values() if each.state["state"] == "ACTIVE"]
        if not active:
            return False
        cloud.take_back(self.choose(active))
        cloud.conditions.no_capacity_until = self.world.now + HOUR / 2
        return self.wait(HOUR / 2)

    @event(43)
    def listings_turn_slow(self):
        world = self.world
        if not (world.stack.other_regions and self._machine_that_is_up()):
            return False
        world.listing_seconds = 50
        world.offer_only(*ZONES[2:])
        return self.wait(HOUR)

    @event(12)
    def listings_turn_partial(self):
        self.world.cloud.conditions.partial_listings ^= True

    @event(11, 12, 30)
    def ticks_crash_overlap_or_stall(self):
        self.shakiness = self.choose([0.01, 0.1])

    @event(38, weight=2)
    def answers_get_lost(self):
        self.lost_answers = self.choose([0.2, 0.6])

    @event(17, 29, weight=2)
    def a_service_goes_down(self):
        outage = self._begin_outage(self.choose(SERVICES))
        if self.chance(0.3):
            self.preempt()
            self.wait_until(lambda: self.world.have_ended, outage.until - self.world.now)

    @event(41, weight=2)
    def machines_go_unseen_and_the_user_stops(self):
        world = self.world
        if not self._machine_that_is_up():
            return False
        world.outages += [Outage(f"{service} GET", world.now + 3 * HOUR) for service in ("tpu", "compute")]
        for machine in list(world.cloud.machines.values()):
            world.cloud.preempt(machine)
        for slot in world.ledger.slots if world.ledger and self.chance(0.7) else ():
            with contextlib.suppress(ApiError):
                Fleet(world.line).delete(slot)
        self.wait_until(lambda: world.have_ended, 2 * HOUR)
        world.outages[-1].until = world.outages[-2].until = world.now + self.choose([60, 900, 900])
        return self.stop()

    @event(30, 43)
    def deletes_fail(self):
        conditions = self.world.cloud.conditions
        if self.chance(0.5):
            conditions.deletes_refused ^= True
        else:
            conditions.failed_deletes = 2

    @event(9, 30)
    def a_backstop_is_paused(self):
        if not self.world.scheduler:
            return False
        self.choose(list(self.world.scheduler.values())).state = "PAUSED"
        return None

    @event(9)
    def supervisor_dies(self):
        self.world.alive = False
        self.wait(self.choose([300, 3 * HOUR]))
        self.world.alive = self.chance(0.8)

    # Records may be lost, but not both of their copies at once.

    @event(16, 26)
    def records_are_lost(self):
        world, ledger = self.world, self.world.ledger
        board = world.results.board(world.stack.names.base).get_or_none()
        is_published = (
            ledger and board and not board.behind and all(board.runs.get(run.id) == run for run in ledger.runs.values())
        )
        if not (is_published and self.promises.is_calm and world.control.plan.get() and not ledger.closed):
            return False
        what = self.choose(["ledger", "damaged ledger", "results"])
        self.note(what)
        if what == "results" and not ledger.spans_regions and not world.stack.stages:
            world.buckets["results"].clear()
            self.promises.erased |= world.known.keys()
        elif what == "ledger":
            world.control.store.delete("ledger.json")
        else:
            world.control.store.write("ledger.json", b"{")
        world.results.store.write("runs/of-another-stack/status.json", b"")
        self.wait(3 * TICK)
        return None

    # The user

    @event(15, 41)
    def stop(self):
        world = self.world
        if self.chance(0.3):
            world.stop([self.choose(world.requests).id])
        else:
            self.promises.is_stopped_since = world.now + 5 * TICK  # it ticks for itself after two
            self.promises.check_stop(world.stop())
            self.wait(self.choose([0, 900]))

    @event(15, weight=2)
    def retry(self):
        if not self.world.ledger:
            return False
        for _ in range(self.choose([1, 2])):
            self._retry(fresh=self.chance(0.2))
        return None

    @event(5, 28, weight=3)
    def up_again(self):
        self.wait_until(lambda: self.promises.is_calm or self.world.have_ended, 400)
        self.world.release += self.choose([b"", b"+"])
        return self._edit(lambda file: None)

    @event(6, 25, weight=2)
    def change_the_code(self):
        def change(file):
            file.versions[self.random.randrange(len(file.machines))] = self.choose([0, 1, 2])
            is_lone = len(file.machines) == 1 and not file.runs and self.world.steps.get(self.world.run_id)
            file.shared["resumeFrom"] = self.world.run_id if is_lone and self.chance(0.5) else None

        return self._edit(change)

    @event(6, 25, 42)
    def change_a_machine(self):
        number = self.choose([-1, self.random.randrange(len(self.file.machines))])
        return self._edit(lambda file: file.machines.__setitem__(number, self.choose(MACHINES)))

    @event(6, 42)
    def change_the_zones(self):
        return self._edit(lambda file: file.shared.update(zones=self.random.sample(ZONES[1:], self.choose([0, 1, 3]))))

    @event(42)
    def change_the_stages_or_the_sweep(self):
        def change(file):
            if self.chance(0.5):
                file.runs, file.parallel = self.choose([(0, 1), (2, 1), (3, 3)])
            elif len(file.machines) > 1:
                file.machines.pop()
            else:
                file.machines.append(self.choose(MACHINES))

        return self._edit(change)

    @event(7, 42)
    def change_the_limits(self):
        limits = {"maxCost": self.choose([25, 50, 200]), "maxDuration": self.choose([HOUR, 2 * HOUR])}
        return self._edit(lambda file: file.shared.update(limits))

    @event(24)
    def change_the_price(self):
        """Only a tick can learn of it, so `up` fails and says so if there is none."""
        if not self.promises.is_calm or self.shakiness or self.lost_answers:
            return False
        has_changed = self._edit(lambda file: file.shared.update(hourlyPrice=self.choose([0, 10, 40])), may_die=False)
        self.wait(2 * TICK)
        return has_changed

    @event(1, 4)
    def destroy_races_a_slow_create(self):
        world = self.world
        self.creates_turn_slow()
        self.preempt()
        creates = len(world.creates)
        return self.wait_until(lambda: len(world.creates) > creates, 300) and self.destroy_and_up()

    @event(39)
    def destroy_meets_a_refused_delete(self):
        self.world.cloud.conditions.deletes_refused = True
        return bool(self._machine_that_is_up()) and self.destroy_and_up()

    @event(3, 8, weight=2)
    def destroy_and_up(self):
        with contextlib.suppress(*FAILURES):
            self._destroy(self.choose([None, None, 1, 2]))
        if self.chance(0.5):
            self._heal_cloud()
        return self._edit(lambda file: None)

    @event(27)
    def pulumis_state_is_lost(self):
        self.world.pulumi.guard = None
        return self._edit(lambda file: None)

    def _edit(self, change, may_die=True):
        world, before = self.world, copy.deepcopy(self.file)
        change(self.file)
        is_calm = self.promises.is_calm and world.pulumi.guard and not (self.shakiness or self.lost_answers)
        working = [hosts for hosts in world.powered.values() if hosts.is_working]
        killed_after = self.random.randrange(STEPS_OF_UP) if may_die and self.chance(0.3) else None
        try:
            self._up(killed_after, self.choose([0, 0, 40, 100]))
        except BadInput:
            self.file = before
            return False
        except FAILURES as error:
            self.note(repr(error))
            return None
        if is_calm and killed_after is None and before.shared["maxCost"] <= self.file.shared["maxCost"]:
            self._check_undisturbed(working)
        return None

    def _check_undisturbed(self, working):
        world = self.world
        self.wait(2 * TICK)
        shapes = {request.id: {each.shape for each in request.machines} for request in world.requests}
        for hosts in working:
            if hosts.machine.body["labels"]["shape"] in shapes.get(hosts.run_id, ()):
                attempt = world.status_of(hosts.run_id).history.attempts[hosts.attempt.number - 1]
                was_ended_by_up = "stack was destroyed or changed" in attempt.reason or "stack file" in attempt.reason
                self.promises.judge("undisturbed", not was_ended_by_up or world.pulumi.has_warned, attempt.reason)


def tally(histories):
    """How many of them reached each check, and how many met each fault."""
    checks, faults = collections.Counter(), collections.Counter()
    for history in histories:
        checks.update(history.promises.reached)
        faults.update(history.faults)
    return checks, faults

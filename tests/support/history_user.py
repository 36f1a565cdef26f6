"""What the user types and runs in a history."""

import contextlib
import copy

from tests.support.history_events import event
from tests.support.simulated_pulumi import STEPS_OF_UP
from tests.support.world import HOUR, TICK, ZONES, chain, seeds
from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import Conflict
from tpustack.record.codec import Unreadable
from tpustack.runs.guard import GuardError
from tpustack.spec.problems import BadInput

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
NOTIFY = {"webhook": "chat", "events": ["started", "preempted", "moved"]}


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


class UserActions:
    """A part of `History`."""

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

"""The real supervisor on a fake clock: the rehearsal's machine API, buckets in memory, and scripted hosts."""

import contextlib
import dataclasses
import functools
import urllib.parse
from unittest import mock

from tpustack.cloud import parallel
from tpustack.cloud.api import Api, ApiError
from tpustack.cloud.storage import Conflict, Store, Stored
from tpustack.record.buckets import Control, Results
from tpustack.record.ledger import FAILED, INTERRUPTED, SUCCEEDED, Ledger
from tpustack.record.plan import INSTANCE, NODE, SLOT_KEY, Command, Job, Limits, Machine, Plan, Request, Slot
from tpustack.record.reports import WORKING, Exit, Heartbeat
from tpustack.record.snapshots import Snapshots
from tpustack.rehearsal import web
from tpustack.rehearsal.machines import Conditions, Machines
from tpustack.rehearsal.scheduler import is_due
from tpustack.supervisor import backstop, fleet
from tpustack.supervisor.guard import LedgerGuard
from tpustack.supervisor.tick import Supervisor
from tpustack.supervisor.timeouts import Timeouts

TICK, STEP = 60, 20
START = 1_798_000_000.0
HOURLY = 36.0  # a cent a second
LIMITS = Limits(max_duration=7200, max_cost=None, max_wait=86400, max_restarts=0, stall_timeout=1800, keep_alive=0)
IN_TURN = functools.partial(mock.patch.object, parallel, "THREADS", 1)  # so that a seed gives one history


def body_for(kind):
    instance = {"name": "slot", "metadata": {"items": [{"key": SLOT_KEY, "value": "slot"}]}}
    return instance if kind == INSTANCE else {"acceleratorType": "v4-8"}


class Crash(BaseException):
    """The function's process died."""


class MemoryStore(Store):
    def _objects(self, verb, name):
        self.api.before(f"storage {verb} {self.bucket}/{name}")
        return self.api.world.buckets.setdefault(self.bucket, {})

    def read(self, name, limit=None):
        return self._objects("GET", name).get(name, (None, 0))

    def write(self, name, content, generation=None):
        objects, world = self._objects("PUT", name), self.api.world
        if generation is not None and generation != objects.get(name, (None, 0))[1]:
            raise Conflict(name)
        world.generation += 1
        objects[name] = (content, world.generation)
        return Stored(name, len(content), world.generation, None)

    def delete(self, name, generation=None):
        self._objects("DELETE", name).pop(name, None)

    def objects(self, prefix):
        return [Stored(name, 0, 0, None) for name in self._objects("GET", prefix) if name.startswith(prefix)]

    def folders(self, prefix):
        return sorted({prefix + item.name[len(prefix) :].split("/")[0] + "/" for item in self.objects(prefix)})


class Line(Api):
    """One caller's line to the world. `before` sees each call first, and may fail it, crash, or let time pass."""

    def __init__(self, world, before=lambda call: None):
        super().__init__(dict)
        self.world, self.before = world, before

    def call(self, method, service, path, query=None, body=None):
        self.before(f"{service} {method} {path}")
        given = urllib.parse.urlencode({key: value for key, value in (query or {}).items() if value is not None})
        target = f"{path}?{given}" if given else path
        self.world.calls.append((self.world.now, method, service, target, body))
        if service == "cloudscheduler":
            schedules, job = self.world.schedules, path.removeprefix("/v1/")
            if body:
                schedules[job] = body["schedule"]
            jobs = {
                name: {"name": name, "schedule": schedules.get(name, backstop.UNARMED), "state": "ENABLED"}
                for name in (slot.backstop for slot in self.world.slots)
            }
            return {"jobs": list(jobs.values())} if job.endswith("/jobs") else jobs[job]
        try:
            return self.world.router(web.Request.to(method, target, body))
        except web.HttpError as refusal:
            raise ApiError(refusal.status, str(refusal)) from None


@dataclasses.dataclass
class Script:
    """What the job does on one machine: `succeed`, `fail`, `refuse`, `hang`, `reboot`, `mute`, or `lose-results`."""

    does: str = "succeed"
    after: float = 600
    host: int = -1  # the one that does it
    boot: float = 40


class World:
    def __init__(self, kind=NODE, hosts=1, by_pulumi=False, **limits):
        self.now, self.generation, self.epoch = START, 0, 0
        self.buckets, self.calls, self.schedules = {}, [], {}
        self.cloud = Machines(lambda: self.now, self, lambda request, permission: None, lambda request, machine: None)
        self.cloud.conditions = Conditions(create=70, delete=30, provisioning=100)
        self.router, self.line = web.Router(self.cloud.routes()), Line(self)
        self.control = Control(MemoryStore(self.line, "control"))
        self.results = Results(MemoryStore(self.line, "results"))
        self.slot = Slot(kind, "p", "zone-a", "slot", "projects/p/locations/hub/jobs/backstop")
        self.hosts, self.by_pulumi, self.limits = hosts, by_pulumi, dataclasses.replace(LIMITS, **limits)
        self.run_id, self.scripts, self.default_script = "run", [], Script()
        self.alive, self.interfere = True, lambda call: None
        self.on_since, self.jobs = {}, {}
        self.billed, self.boots, self.refused_backstops = 0.0, 0, 0
        self.after_tick = lambda clean: None

    @property
    def slots(self):
        return [self.slot]

    @property
    def requests(self):
        return [self.request]

    # What a user does

    def up(self, **limits):
        self.limits = dataclasses.replace(self.limits, **limits)
        ledger = self.control.ledger.get()
        if ledger is None or ledger.closed:
            self.epoch += 1
            with IN_TURN():
                self.guard().open(Ledger("stack", str(self.epoch), "results", self.slots))
        body = body_for(self.slot.kind)
        self.request = Request(self.run_id, Job("true", None, "tpu", 4), Machine("v4-8", self.hosts, HOURLY, body))
        self.control.plan.put(Plan.of(str(self.epoch), self.limits, self.requests, self.by_pulumi))
        return self

    def destroy(self):
        self.control.store.delete("plan.json")
        with IN_TURN():
            self.guard().close(self.slots)
        self.buckets.pop("control")
        self.schedules.clear()

    def command(self, action, fresh=False):
        self.control.send(Command(action, self.run_id, self.now, self.status.history.endings, fresh))

    def guard(self):
        return LedgerGuard(self.supervisor(self.line), self.wait)

    # Time

    def supervisor(self, line):
        return Supervisor(line, "control", Timeouts(TICK), lambda: self.now, MemoryStore)

    def tick(self, before=None):
        """Returns whether it ran to its end."""
        try:
            with IN_TURN():
                self.supervisor(Line(self, before or self.interfere)).tick()
        except (Crash, ApiError, Conflict):
            return False
        return True

    def wait(self, seconds, ticking=True):
        end = self.now + seconds
        while self.now < end:
            last, self.now = self.now, min(self.now + STEP, end)
            self.billed += (self.now - last) * len(self.on_since)
            self.cloud.advance()
            for path in self.on_since:
                self._work(path)
            if self.now // 60 > last // 60:
                self._backstop()
            if (self.now - 30) // TICK > (last - 30) // TICK and self.alive and ticking:
                self.after_tick(self.tick())

    def until(self, condition, most=6 * 3600):
        deadline = self.now + most
        while not condition():
            assert self.now < deadline, f"it never happened; the run is {self.status}"
            self.wait(STEP)
        return self.status

    def until_state(self, state):
        return self.until(lambda: self.status and self.status.state == state)

    def settle(self):
        return self.until(lambda: self.status and self.status.settled and self.empty)

    def _backstop(self):
        for slot in self.slots:
            try:
                if is_due(self.schedules.get(slot.backstop, backstop.UNARMED), self.now):
                    self.router(web.Request.to("DELETE", fleet.delete_path(slot)))
            except web.HttpError as refusal:
                self.refused_backstops += refusal.status != 404

    # What can be seen

    @property
    def status(self):
        return self.results.run(self.run_id).status.get()

    @property
    def schedule(self):
        return self.schedules.get(self.slot.backstop, backstop.UNARMED)

    @property
    def machine(self):
        return next(iter(self.cloud.machines.values()), None)

    @property
    def empty(self):
        return not self.cloud.machines and not self.cloud.requests

    def times_of(self, method):
        return [at for at, verb, service, _, _ in self.calls if verb == method and service != "cloudscheduler"]

    # The machines' power

    def on(self, machine):
        self.boots += 1
        self.on_since[machine.path] = self.now
        self.jobs[machine.path] = {
            "script": self.scripts.pop(0) if self.scripts else self.default_script,
            "slot": machine.metadata.get(SLOT_KEY, "slot"),
        }

    def off(self, machine, preempted=False):
        self.on_since.pop(machine.path, None)

    def is_off(self, machine):
        return True

    def _work(self, path):
        job = self.jobs[path]
        script, age = job["script"], self.now - self.on_since[path]
        if age < script.boot or "ended" in job:
            return
        if "attempt" not in job:
            ledger = None
            with contextlib.suppress(Exception):
                ledger = self.control.ledger.get()
            if not ledger or not (held := ledger.holder(job["slot"])) or not held[1].open:
                return
            job.update(folder=self.results.run(held[0].id), attempt=held[1].number, started=self.now)
        due = self.now - job["started"] >= script.after
        for index in range(self.hosts):
            worker, chosen = job["folder"].worker(job["attempt"], index), index == script.host % self.hosts
            if not (due and chosen and script.does == "mute"):
                progress_at = job["started"] + script.after if due and script.does == "hang" else self.now
                worker.heartbeat.put(Heartbeat(self.now, WORKING, "", progress_at, True, tail=[f"line of {index}"]))
            if due and script.does in ("succeed", "lose-results"):
                if script.does == "succeed":
                    job["folder"].snapshots.put(Snapshots(job["attempt"], final=True))
                worker.exit.put(Exit(self.now, SUCCEEDED))
                job["ended"] = self.now
            elif due and chosen and script.does in ("fail", "refuse", "reboot"):
                outcome = INTERRUPTED if script.does == "reboot" else FAILED
                worker.exit.put(Exit(self.now, outcome, script.does, script.does != "refuse", [f"last of {index}"]))
                job["ended"] = self.now

"""The real supervisor on a fake clock: the rehearsal's machine API, buckets in memory, and scripted hosts."""

import dataclasses
import functools
import itertools
import types
import urllib.parse
from unittest import mock

from tests.support.memory import MemoryStore
from tests.support.scripted_hosts import Hosts, Script
from tpustack.cloud import parallel
from tpustack.cloud.api import Api, ApiError
from tpustack.cloud.storage import Conflict
from tpustack.deploy.checks import permissions
from tpustack.machines import fleet
from tpustack.machines.driver import MachineSpec
from tpustack.record.buckets import Control, Results
from tpustack.record.plan import (
    INSTANCE,
    NODE,
    QUEUED,
    SLOT_KEY,
    Command,
    Index,
    Job,
    LedgerSeed,
    Limits,
    Machine,
    Plan,
    Request,
)
from tpustack.record.timeouts import Timeouts
from tpustack.rehearsal import web
from tpustack.rehearsal.compute.machine_api import Conditions, Machines
from tpustack.rehearsal.project.project_api import Project
from tpustack.rehearsal.project.scheduler import is_due
from tpustack.runs.guard import LedgerGuard
from tpustack.runs.stopping import Stopper
from tpustack.supervisor import backstop
from tpustack.supervisor.tick import Supervisor

TICK, STEP = 60, 20
START = 1_798_000_020.0
HOURLY = 36.0  # a cent a second
HANG = 40  # seconds: two tries of a call that is never answered
LIMITS = Limits(max_duration=7200, max_cost=None, max_wait=86400, max_restarts=0, stall_timeout=1800, keep_alive=0)
IN_TURN = functools.partial(mock.patch.object, parallel, "THREADS", 1)  # so that a seed gives one history
FOREVER = Script(after=10**9)
_is_due = functools.lru_cache(maxsize=100_000)(is_due)


GROUP, MULTISLICE = "group", "multislice"
KINDS = (NODE, QUEUED, INSTANCE, GROUP, MULTISLICE)
_SPEC = MachineSpec(
    name="slot", zone="zone-a", tpu=True, queued=False, type="ct6e-standard-4t", family="v6e", chips=4, image="image",
    spot=True, reserved=False, secure_boot=False, boot_disk_gb=100, network="net", subnetwork="subnet",
    external_ips=False, account="job", disk=None, disk_device="", disk_mode="", metadata={SLOT_KEY: "slot"},
    labels={"tpustack": "stack"}, api="compute", boot_disk_type="hyperdisk-balanced",
)  # fmt: skip


def body_for(kind, flex_start=False):
    """The older kinds get only what the stand-in needs, and the newer ones what their drivers describe."""
    if kind in (GROUP, MULTISLICE) or (flex_start and kind != NODE):
        changes = {
            GROUP: {"hosts": 4, "topology": "4x4"},
            MULTISLICE: {"api": "tpu", "type": "v6e-4", "hosts": 2, "slices": 2},
            QUEUED: {"api": "tpu", "type": "v6e-4"},
        }.get(kind, {})
        return fleet.DRIVERS[kind].describe(
            dataclasses.replace(_SPEC, spot=not flex_start, flex_start=flex_start, **changes)
        )
    instance = {"name": "slot", "machineType": "n2", "metadata": {"items": [{"key": SLOT_KEY, "value": "slot"}]}}
    return (instance if kind == INSTANCE else {"acceleratorType": "v4-8"}) | {"labels": {"tpustack": "stack"}}


def running(kind=NODE, *scripts, **settings):
    """A world whose job has started. The last script also serves every later machine."""
    world = World(kind, **settings)
    world.scripts, world.default_script = list(scripts), scripts[-1] if scripts else FOREVER
    world.up().until_state("running")
    return world


def refusing(text, status):
    def interfere(call):
        if text in call:
            raise ApiError(status, "refused for the test")

    return interfere


class Crash(BaseException):
    """The function's process died."""


@dataclasses.dataclass
class SchedulerJob:
    url: str
    schedule: str = backstop.UNARMED
    state: str = "ENABLED"


@dataclasses.dataclass
class Outage:
    """Calls that hold `text` fail until then. A hang first uses up the caller's time."""

    text: str
    until: float
    hangs: bool = False


class Line(Api):
    """One caller's line to the world. `interfere` sees each call first, and may fail it, crash, or let time pass."""

    def __init__(self, world, interfere=lambda call: None, role=None):
        super().__init__(dict)
        self.world, self.interfere, self.role = world, interfere, role

    def before(self, call):
        self.interfere(call)
        if outage := self.world.outage_of(call):
            if outage.hangs:
                self.world.wait(HANG, ticking=False)
            raise ApiError(0 if outage.hangs else 503, "the service is down")

    def call(self, method, service, path, query=None, body=None):
        self.before(f"{service} {method} {path}")
        given = urllib.parse.urlencode({key: value for key, value in (query or {}).items() if value is not None})
        target = f"{path}?{given}" if given else path
        self.world.calls.append((self.world.now, method, service, target, body))
        if service == "cloudscheduler":
            return self._scheduler(path.removeprefix("/v1/"), body)
        if self.role is not None and not any(each.startswith(service) for each in self.role):
            raise ApiError(403, "the role lacks that permission")
        try:
            return self.world.router(web.Request.to(method, target, body))
        except web.HttpError as error:
            raise ApiError(error.status, str(error)) from None

    def _scheduler(self, name, body):
        jobs = self.world.scheduler
        if name.endswith(":run"):
            self.world.is_woken = self.world.hosts_wake
            return {}
        if body is None:
            return {"jobs": [{"name": each, "httpTarget": {"uri": job.url}, **vars(job)} for each, job in jobs.items()]}
        if name not in jobs:
            raise ApiError(404, "Job not found.")
        jobs[name].schedule = body["schedule"]
        jobs[name].url = body.get("httpTarget", {}).get("uri", jobs[name].url)
        return {}


class World:
    hosts_class = Hosts

    def __init__(self, kind=NODE, hosts=1, by_pulumi=False, flex_start=False, **limits):
        self.now, self.generation, self.epochs = START, 0, itertools.count(1)
        self.buckets, self.calls, self.events, self.outages = {}, [], [], []
        self.cloud = Machines(lambda: self.now, self, lambda request, permission: None, lambda request, machine: None)
        self.cloud.conditions = Conditions(create=70, delete=30, provisioning=100, hosts_early=0)
        everywhere = Project(mock.Mock(), self.cloud).routes()
        self.router = web.Router([*(each for each in everywhere if _lists_machines(each)), *self.cloud.routes()])
        self.line = Line(self)  # the user's
        unhindered = types.SimpleNamespace(world=self, before=lambda call: None)
        self.control = Control(MemoryStore(unhindered, "control"))
        self.results = Results(MemoryStore(unhindered, "results"))

        # The stack file
        self.kind, self.zone, self.run_id, self.hourly = kind, "zone-a", "run", HOURLY
        self.hosts, self.by_pulumi, self.limits = hosts, by_pulumi, dataclasses.replace(LIMITS, **limits)
        self.flex_start = flex_start
        self.notify, self.sent, self.webhook_error = None, [], ""
        # What Pulumi has deployed
        self.role, self.scheduler, self.guarded, self.price = [], {}, None, HOURLY
        self.prices = {}  # by run
        # What happens
        self.scripts, self.default_script = [], Script()
        self.alive, self.interfere = True, lambda call: None
        self.after_tick, self.after_billing = lambda *tick: None, lambda seconds, price: None
        self.powered, self.all_hosts, self.starts, self.finished = {}, [], [], {}
        self.billed = self.bill = 0.0  # seconds, and USD
        self.hosts_wake = self.is_woken = False  # whether hosts ask for a tick when they are done
        self.backstop_refused_at, self._read = None, (0, None)

    @property
    def slot(self):
        return backstop.slot_with_backstop(self.kind, "p", self.zone, "slot", "hub")

    @property
    def slots(self):
        return [self.slot]

    @property
    def request(self):
        machine = Machine(
            "v4-8",
            self.hosts,
            self.hourly,
            body_for(self.kind, self.flex_start),
            self.kind if self.kind in KINDS[3:] else None,
        )
        return Request(self.run_id, Job("true", None, "tpu", 4), machine)

    @property
    def requests(self):
        return [self.request]

    @property
    def candidates(self):
        return []

    @property
    def slots_move(self):
        return bool(self.request.others or self.request.stage)

    # What a user does

    def up(self, killed_after=None, **limits):
        """`pulumi up`, which dies after that many of its steps."""
        self.limits = dataclasses.replace(self.limits, **limits)
        with IN_TURN():
            list(itertools.islice(self._steps_of_up(), killed_after))
        return self

    def _steps_of_up(self):
        """In the engine's order: a resource after those that it depends on, and the deletes last."""
        ledger, plan = self.ledger, self.control.plan.get_or_none()
        earlier = ledger.slots if ledger else plan.seed.slots if plan else []
        seed = LedgerSeed("stack", "results", self.slots)
        kinds = {each.kind or self.kind for request in self.requests for each in request.machines} | {self.kind}
        self.role = permissions.of_supervisor(kinds, [*earlier, *(ledger.moved.values() if ledger else ())])
        yield
        jobs = {name: fleet.delete_url(s) for s in seed.slots for name in (s.backstop, backstop.repeat_job(s))}
        for name, url in jobs.items():
            job = self.scheduler.setdefault(name, SchedulerJob(url))
            job.url = job.url if self.slots_move else url
        yield
        shapes = {*(slot.identity for slot in seed.slots), *self.candidates}
        if self.guarded and not self._guarded_shapes <= shapes:
            self.guard().close(*self.guarded)
            self.guarded = None
        yield
        epoch = self.guarded[1] if self.guarded else str(next(self.epochs))
        if self.guarded is None:
            self.guard().open(seed, epoch)
        elif self.guarded[0] != seed:
            self.guard().update(seed, epoch)
        self.guarded, self._guarded_shapes = (seed, epoch), shapes
        yield
        self.results.index("stack").put(Index([request.id for request in self.requests], control="control"))
        yield
        self.control.plan.put(
            dataclasses.replace(
                Plan.of(epoch, self.limits, self.requests, self.by_pulumi), seed=seed, notify=self.notify
            )
        )
        self.price = self.hourly
        self.prices |= {request.id: self.hourly for request in self.requests}
        yield
        self.scheduler = {name: job for name, job in self.scheduler.items() if name in jobs}

    def destroy(self):
        self.control.store.delete("plan.json")
        if self.guarded:
            with IN_TURN():
                self.guard().close(*self.guarded)
        self.buckets.pop("control")
        self.role, self.scheduler, self.guarded = [], {}, None

    def stop(self, ids=None):
        """`tpustack stop`, and what it says."""
        names = types.SimpleNamespace(base="stack")
        stack = types.SimpleNamespace(bucket="results", control="control", names=names, project="p")
        stack.listed_zones, stack.control_region = [self.zone], "hub"
        store = functools.partial(MemoryStore, self.line)
        connection = types.SimpleNamespace(api=self.line, store=store, timeouts=Timeouts(TICK))
        stopper = Stopper(stack, connection, lambda message: None, lambda: self.now, self.wait)
        with IN_TURN():
            return stopper.stop_runs(ids) if ids else stopper.stop_all()

    def command(self, action, fresh=False):
        self.control.send(Command(action, self.run_id, self.now, self.status.history.endings, fresh))

    def guard(self):
        return LedgerGuard(self.supervisor(self.line), self.wait)

    # Time

    def supervisor(self, line):
        send = None if line is self.line else self._send
        return Supervisor(line, "control", Timeouts(TICK), lambda: self.now, MemoryStore, self.events.append, send)

    def _send(self, line, version, messages):
        line.before("webhook POST")
        self.sent += [] if self.webhook_error else [(self.now, message) for message in messages]
        return {message.id: self.webhook_error for message in messages}

    def tick(self, before=None):
        """Returns whether it ran to its end."""
        threads, parallel.THREADS = parallel.THREADS, 1
        try:
            self.supervisor(Line(self, before or self.interfere, self.role)).tick()
        except (Crash, ApiError, Conflict):
            return False
        finally:
            parallel.THREADS = threads
        return True

    def wait(self, seconds, ticking=True):
        end = self.now + seconds
        while self.now < end:
            last, self.now = self.now, min(self.now + STEP, end)
            for hosts in self.powered.values():
                if hosts.machine.state == "READY":
                    self._bill(hosts, self.now - last)
            self.cloud.advance()
            for hosts in list(self.powered.values()):
                hosts.work()
            if self.now // 60 > last // 60:
                self._fire_backstops()
            if (self.is_woken or (self.now - 30) // TICK > (last - 30) // TICK) and self.alive and ticking:
                self.is_woken = False
                started, first_call = self.now, len(self.calls)
                self.after_tick(self.tick(), started, self.calls[first_call:])

    def _bill(self, hosts, seconds):
        """A price in the stack file is that of its own runs. The machine of an earlier run keeps the one it had."""
        held = None if hosts.run_id or not self.ledger else self.ledger.holder("slot")  # its hosts may never report
        price = self.prices.get(held[0].id if held else hosts.run_id, self.price)
        hosts.billed += seconds
        self.billed += seconds
        self.bill += seconds * price / 3600
        self.after_billing(seconds, price)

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

    def outage_of(self, call):
        return next((each for each in self.outages if each.until > self.now and each.text in call), None)

    def _fire_backstops(self):
        for job in self.scheduler.values():
            if job.state != "ENABLED" or self.empty or not _is_due(job.schedule, self.now // 60 * 60):
                continue
            service = urllib.parse.urlsplit(job.url).hostname.partition(".")[0]
            try:
                if self.outage_of(f"{service} DELETE"):
                    raise web.HttpError(503, "the service is down")
                if any(each.startswith(service) for each in self.role):
                    self.router(web.Request.to("DELETE", job.url))
            except web.HttpError as error:
                if error.status != 404:
                    self.backstop_refused_at = self.now

    # What can be seen

    @property
    def ledger(self):
        generation = self.buckets.get("control", {}).get("ledger.json", (None, 0))[1]
        if generation != self._read[0]:
            self._read = generation, self.control.ledger.get_or_none()
        return self._read[1]

    @property
    def status(self):
        return self.results.run(self.run_id).status.get_or_none()

    @property
    def schedule(self):
        return self.scheduler[self.slot.backstop].schedule

    @property
    def machine(self):
        return next(iter(self.cloud.machines.values()), None)

    @property
    def empty(self):
        return not self.cloud.machines and not self.cloud.requests

    @property
    def boots(self):
        return sum(not hosts.reused for hosts in self.all_hosts)

    def times_of(self, method):
        return [at for at, verb, service, _, _ in self.calls if verb == method and service != "cloudscheduler"]

    # The machines' power

    def on(self, machine):
        script = self.scripts.pop(0) if self.scripts else self.default_script
        self.powered[machine.path] = self.hosts_class(self, machine, script)
        self.all_hosts.append(self.powered[machine.path])

    def serve_again(self, last):
        script = dataclasses.replace(self.scripts.pop(0) if self.scripts else self.default_script, boot=0)
        hosts = self.powered[last.machine.path] = self.hosts_class(self, last.machine, script, reused=True)
        last.off_at = self.now
        self.all_hosts.append(hosts)
        hosts.work()

    def off(self, machine, preempted=False):
        if hosts := self.powered.pop(machine.path, None):
            hosts.off_at = self.now

    def lose_last_slice(self, machine):
        """The job hangs, and the other slices are still billed."""
        if hosts := self.powered.get(machine.path):
            hosts.ended_at = hosts.ended_at or self.now

    def is_off(self, machine):
        return True


def _lists_machines(route):
    return "/locations/-/" in route[1] or "/aggregated/" in route[1]

"""A World whose runs have candidates in several zones and regions, and checkpoints that must follow them."""

import dataclasses

from tests.support.scripted_hosts import Hosts
from tests.support.world import GROUP, MULTISLICE, World, body_for
from tpustack.record.ledger import SUCCEEDED
from tpustack.record.plan import CONTROL_KEY, HOME, INSTANCE, NODE, Input, Job, Machine, Request
from tpustack.record.reports import Exit
from tpustack.record.snapshots import Saved, Snapshots
from tpustack.supervisor import backstop

GIB = 2**30
PRICE = 0.02  # for a GiB, between any two regions
ZONES = ("home-a", "home-b", "east-a", "east-b", "west-a", "west-b")
BUCKETS = (HOME, "east", "west")
DATA = "data/set/shard"


def bucket_of(zone):
    return HOME if zone.startswith("home") else zone.partition("-")[0]


def large(size, what):
    return f"large:{size}:{what}".encode()


class TrainingHosts(Hosts):
    """They save a checkpoint now and then, as the agent stores it, and resume from the one in their own region."""

    saved_at = None

    def _must_wait(self):
        status = self.folder.status.get_or_none()
        attempts = status.history.attempts if status else []
        is_copied = any(each.shows_copy_for(self.found) for each in attempts)
        return super()._must_wait() or (self.found.awaits_copy and not is_copied)

    def _find_attempt(self):
        was_found = self.run_id is not None
        if super()._find_attempt() and not was_found:
            self.found = self.world.ledger.runs[self.run_id].attempts[-1]
            self.files = self.world.results.in_bucket(bucket_of(self.machine.zone)).run(self.run_id)
        return self.run_id is not None

    def _run_job(self):
        world = self.world
        if self.started_at is None:
            self._resume()
        step = self.first_step + world.now - (self.started_at or world.now)
        if self.script.does == "succeed" and step >= world.work:
            self._finish()
            return
        if world.now - self.saved_at >= world.save_every:
            self._save(step)
        if self.script.does == "succeed":  # the work that is left decides when, and not the script
            self.script = dataclasses.replace(self.script, after=10**9)
        super()._run_job()

    def _resume(self):
        world, store = self.world, self.files.store
        manifest = self.files.snapshots.get_or_none()
        content = store.read(manifest.latest["ckpt"].blob)[0] if manifest and "ckpt" in manifest.latest else b":0"
        self.first_step, self.saved_at = float((content or b":-1").split(b":")[-1]), world.now
        data = DATA if store.bucket == "results" else f"inputs/results/{DATA}"
        world.resumed.append((self.run_id, self.first_step, world.steps.get(self.run_id, 0), bool(store.stat(data))))

    def _save(self, step):
        world, store = self.world, self.files.store
        last = self.files.snapshots.get_or_none() or Snapshots(0)
        blob, content = f"{self.files.blobs}{self.attempt}-{step}", large(world.checkpoint, f"{self.run_id}:{step}")
        for name in (blob, f"{self.files.model}ckpt"):
            store.write(name, content)
        tree = {"ckpt": Saved(blob, world.checkpoint, None)}
        self.files.snapshots.put(Snapshots.of(self.attempt, tree, last.tree(), ""))
        for each in last.tree_before().values():
            store.delete(each.blob)
        self.saved_at, world.steps[self.run_id] = world.now, step

    def _finish(self):
        world, store, name = self.world, self.files.store, f"{self.files.model}ckpt"
        store.write(name, large(world.checkpoint, f"{self.run_id}:{world.work}"))
        for item in store.listing(self.files.blobs):
            store.delete(item.name)
        self.files.snapshots.put(Snapshots(self.attempt, {"ckpt": Saved(name, world.checkpoint, None)}, final=True))
        world.steps[self.run_id] = world.work
        world.finished.setdefault(self.run_id, world.now)
        for index in range(self.count):
            self.folder.worker(self.attempt, index).exit.put(Exit(world.now, SUCCEEDED, idle=True))
        self.ended_at = world.now
        self._turn_idle()


class CapacityWorld(World):
    hosts_class = TrainingHosts

    def __init__(self, kind=NODE, zones=ZONES, runs=1, data=2 * GIB, checkpoint=GIB, **settings):
        prices = {source: {target: PRICE for target in BUCKETS if target != source} for source in BUCKETS}
        super().__init__(kind, **{"max_egress": 100, "egress_prices": prices, **settings})
        self.zone, self.zones, self.kinds, self.ways, self.runs = zones[0], list(zones), [kind], ["spot"], runs
        self.data, self.checkpoint, self.work, self.save_every = data, checkpoint, 600, 100
        self.copy_speed = None  # bytes a second; None takes no time
        self.steps, self.resumed = {}, []  # each run's last saved step, and what each start found
        self.crossed = self.crossed_while_open = self.most_billing = 0
        self.results.store.write(DATA, large(data, "data"))

    @property
    def slots(self):
        names = ["slot", *(f"slot-{number}" for number in range(1, self.limits.max_parallel or 1))]
        return [backstop.slot_with_backstop(self.kind, "p", self.zone, name, "hub") for name in names]

    @property
    def request(self):
        first, *others = (
            self._machine(kind, way, zone) for way in self.ways for kind in self.kinds for zone in self.zones
        )
        job = Job("true", None, "tpu", 4, inputs=[Input("", "gs://results/data/set")])
        return Request(self.run_id, job, first, others=others, input_bytes=self.data)

    @property
    def requests(self):
        first = self.request
        return [first, *(dataclasses.replace(first, id=f"{self.run_id}-{number}") for number in range(1, self.runs))]

    @property
    def candidates(self):
        return [each.candidate for each in self.request.machines]

    def _machine(self, kind, way, zone):
        body = body_for(kind, self.flex_start)
        if kind in (INSTANCE, GROUP):
            body["metadata"]["items"].append({"key": CONTROL_KEY, "value": "control"})
        else:
            body["metadata"] = {CONTROL_KEY: "control"}
        name = {INSTANCE: "l4", GROUP: "v6e-16", MULTISLICE: "v6e-4"}.get(kind, "v4-8")
        hosts = 1 if kind == INSTANCE else self.hosts
        machine = Machine(name, hosts, self.hourly, body, kind, f"{way} {zone}", 4, zone, way, bucket_of(zone))
        return dataclasses.replace(machine, shape=f"{kind} {way} {zone}")

    def refuse(self, *zones, error="no-capacity"):
        self.cloud.conditions.refusals.update(dict.fromkeys(zones, error))
        return self

    def offer_only(self, *zones):
        """Machines in the other zones are preempted."""
        self.cloud.conditions.refusals = {zone: "no-capacity" for zone in self.zones if zone not in zones}
        for machine in list(self.cloud.machines.values()):
            if machine.zone not in zones:
                self.cloud.preempt(machine)
        return self

    def until_working_in(self, zone):
        return self.until(lambda: any(each.started_at and each.machine.zone == zone for each in self.powered.values()))

    def cross(self, source, target, size):
        self.crossed += size
        self.crossed_while_open += 0 if self.ledger and self.ledger.closed else size
        if self.copy_speed:
            self.wait(size / self.copy_speed, ticking=False)

    def _bill(self, hosts, seconds):
        super()._bill(hosts, seconds)
        self.most_billing = max(self.most_billing, sum(each.state == "READY" for each in self.cloud.machines.values()))

    @property
    def egress_bill(self):
        return self.crossed / GIB * PRICE

    @property
    def asked(self):
        """The zone of each create, in order."""
        creates = [target for _, method, service, target, _ in self.calls if method == "POST"]
        return [target.replace("/compute", "").split("/")[5] for target in creates]

    @property
    def away(self):
        """The objects in the other regions' buckets."""
        return [f"{bucket}/{name}" for bucket in BUCKETS[1:] for name in self.buckets.get(bucket, {})]

    def step_at_home(self, run_id=None):
        folder = self.results.run(run_id or self.run_id)
        manifest = folder.snapshots.get_or_none()
        if not (manifest and "ckpt" in manifest.latest):
            return 0
        return float(folder.store.read(manifest.latest["ckpt"].blob)[0].split(b":")[-1])

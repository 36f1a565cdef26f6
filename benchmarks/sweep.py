"""A sweep of 1,000 runs on 110 machines: `.venv/bin/python -m benchmarks.sweep [preview] [supervise]`.

The real `pulumi up` deploys it. The supervisor's own bundle then ticks in its own process against the stand-in's HTTP
API, which refuses one call in fifty with a 429. Only the hosts are scripted: they train nothing.
"""

import collections
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks.figures import in_turns, report
from tests.support import release
from tests.support.project import STACK, Project
from tpustack.cloud.api import Api
from tpustack.cloud.storage import Store
from tpustack.deploy.requests import prepare
from tpustack.record import codec
from tpustack.record.buckets import Control, Results
from tpustack.record.ledger import ENDED, SUCCEEDED, Ledger
from tpustack.record.plan import SLOT_KEY
from tpustack.record.reports import WORKING, Exit, Heartbeat
from tpustack.record.snapshots import Snapshots
from tpustack.record.timeouts import Timeouts
from tpustack.rehearsal.cloud import Cloud
from tpustack.rehearsal.compute.machine import Machine
from tpustack.rehearsal.web import Server
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.workspace import rehearsal_process
from tpustack.workspace.connection import Connection

MACHINES, TICK, BUDGET, PRICE = 110, 6.0, 1500, 360  # ten cents a second
ONE = {"workload": "mnist", "run": None, "disk": None, "accelerator": "v5e-1", "spot": True, "waitFor": "created"}
SWEEP = {
    **ONE,
    "sweep": {"learning_rate": [(step + 1) / 1000 for step in range(20)], "seed": list(range(50))},
    "maxParallel": MACHINES,
    "hourlyPrice": PRICE,
    "maxCost": BUDGET,
}


def preview(folder: Path) -> None:
    with Project.create(folder / "preview") as project:
        for name, settings in (("one", ONE), ("many", SWEEP)):
            project.write(name, **settings)
            project.pulumi("stack", "init", name)
        contenders = {name: lambda name=name: project.pulumi("preview", "-s", name) for name in ("one", "many")}
        seconds = in_turns(contenders, 3)
    times = f"{seconds['many']:.1f} s against {seconds['one']:.1f} s"
    report(f"preview of 1,000 runs over one run's ({times})", seconds["many"] / seconds["one"], most=3)


class Throttle:
    def __init__(self) -> None:
        self.random, self.refused, self.status = random.Random(0), 0, 429

    def refuses(self, call: str) -> bool:
        refusing = "-super@" in call and "computeMetadata" not in call and self.random.random() < 0.02
        self.refused += refusing
        return refusing


class ScriptedHosts:
    """Each job takes a few seconds, and one in ten is preempted. A machine then serves the next run that gets it."""

    def __init__(self, cloud: Cloud, control: str, bucket: str) -> None:
        self.cloud, self.control, self.bucket, self.random = cloud, control, bucket, random.Random(1)
        self.since: dict[str, float] = {}
        self.machines: dict[str, Machine] = {}
        self.jobs: dict[tuple[str, int], tuple[float, bool] | None] = {}  # by attempt; None once it has ended
        self.seconds, self.most, self.preemptions = 0.0, 0, 0

    def on(self, machine: Machine) -> None:
        self.since[machine.path] = time.time()
        self.machines[machine.path] = machine
        self.most = max(self.most, len(self.since))

    def off(self, machine: Machine, preempted: bool = False) -> None:
        self.seconds += time.time() - self.since.pop(machine.path, time.time())
        self.machines.pop(machine.path, None)

    def is_off(self, machine: Machine) -> bool:
        return True

    def ledger(self) -> Ledger:
        return codec.load(Ledger, self.cloud.buckets[self.control].read("ledger.json"))

    def work(self, ledger: Ledger) -> None:
        holders, results, now = ledger.holders(), Results(Store(Api(dict), self.bucket)), time.time()
        for machine in list(self.machines.values()):
            if not (held := holders.get(machine.metadata[SLOT_KEY])):
                continue
            folder, number = results.run(held[0].id), held[1].number
            attempt = held[0].id, number
            job = self.jobs.setdefault(attempt, (now + self.random.uniform(2, 10), self.random.random() < 0.1))
            if job is None:
                continue
            ends_at, preempted = job
            written = {
                folder.worker(number, 0).heartbeat.name: Heartbeat(now, WORKING, "", now, True, None, {"step": 1})
            }
            if now >= ends_at and preempted:
                self.preemptions, self.jobs[attempt] = self.preemptions + 1, None
                self.cloud.machines.preempt(machine)
            elif now >= ends_at:
                self.jobs[attempt] = None
                result = {name: self.random.random() for name in ("test_accuracy", "test_loss", "train_seconds")}
                self.cloud.buckets[self.bucket].put(folder.result, json.dumps(result).encode())
                written[folder.snapshots.name] = Snapshots(number, final=True)
                written[folder.worker(number, 0).exit.name] = Exit(now, SUCCEEDED, idle=True)
            for name, record in written.items():
                self.cloud.buckets[self.bucket].put(name, codec.dump(record))


def supervise(folder: Path) -> None:
    """The last release runs its own copy of this benchmark first."""
    source = release.extract(folder / "release", release.LAST)
    command, env = [sys.executable, "-m", "benchmarks.sweep", "supervise"], os.environ | {"PYTHONPATH": str(source)}
    printed = subprocess.run(command, cwd=source, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    before = re.search(r"the median: (\S+)\), seconds: (\S+)", printed)
    assert before, printed
    with Project.create(folder / "supervise") as project:
        project.write(**SWEEP)
        project.pulumi("stack", "init", STACK)
        project.conditions(machines={"no_capacity_until": 2**40})
        started = time.perf_counter()
        project.up()
        report("pulumi up, seconds", time.perf_counter() - started)
        rehearsal_process.shut_down(project.root)
        ticks = _run_through(project)
        report(f"median tick over the release's ({before[1]} s)", statistics.median(ticks) / float(before[1]), most=1)
        report(f"slowest tick over the release's ({before[2]} s)", max(ticks) / float(before[2]), most=1)
        seconds = in_turns({"status": lambda: project.cli("status")}, 5)["status"]
        report("status of 1,000 runs, seconds", seconds, most=2)
        started = time.perf_counter()
        project.destroy()
        report("pulumi destroy, seconds", time.perf_counter() - started)


def _run_through(project: Project) -> list[float]:
    """Returns each tick's seconds."""
    stack, server, ticks = load(stackfile.read_stack(project.root, STACK)), Server(), []
    cloud, throttle = Cloud(rehearsal_process.folder_of(project.root), server.endpoint, TICK), Throttle()
    hosts = cloud.machines.power = ScriptedHosts(cloud, stack.control, stack.bucket)
    server.answer, cloud.outages, call = cloud.answer, [throttle], cloud.functions.call

    def timed(inputs: dict[str, object]) -> dict[str, object]:
        started = time.perf_counter()
        try:
            return call(inputs)
        finally:
            ticks.append(time.perf_counter() - started)

    def run_with(budget: float) -> Ledger:
        project.write(**SWEEP | {"maxCost": budget})
        stack = load(stackfile.read_stack(project.root, STACK))
        before = hosts.ledger()
        plan = prepare(stack, connection, print).plan(stack, before.epoch, before.slots, connection.timeouts, False)
        generation = Control(connection.store(stack.control)).plan.put(plan)
        while True:
            ledger = hosts.ledger()
            states = collections.Counter(run.state for run in ledger.runs.values())
            print(f"\r{dict(states)}, ${ledger.cost:,.0f}\033[K", end="", file=sys.stderr)
            if ledger.plan_generation == generation and set(states) <= ENDED and cloud.at_rest():
                print(file=sys.stderr)
                return ledger
            with cloud.lock:
                hosts.work(ledger)
            for _ in range(20):
                cloud.advance()
                time.sleep(0.1)

    cloud.functions.call = timed
    threading.Thread(target=server.serve_forever, daemon=True).start()
    connection = Connection(
        Api(lambda: {"Authorization": f"Bearer {cloud.owner_token}"}, server.endpoint), Timeouts(TICK)
    )
    try:
        ledger = run_with(BUDGET)
        report(f"of a maxCost of ${BUDGET:,}, counted", ledger.cost, most=BUDGET)
        report("of it, really used", hosts.seconds * PRICE / 3600, most=BUDGET)
        ledger = run_with(10 * BUDGET)
        memory = max(each.memory_info().rss for each in psutil.Process().children())
    finally:
        cloud.functions.stop_all()
        server.shutdown()
    done = sum(run.state == SUCCEEDED for run in ledger.runs.values())
    report(f"runs that succeeded, after {hosts.preemptions} preemptions and {throttle.refused} 429s", done, least=1000)
    report("most machines at once", hosts.most, most=MACHINES)
    report(f"slowest of {len(ticks)} ticks (the median: {statistics.median(ticks):.1f}), seconds", max(ticks), most=10)
    report("the function's memory, MB", memory / 1e6, most=512)
    return ticks


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("preview", "supervise"):
            {"preview": preview, "supervise": supervise}[part](Path(scratch))

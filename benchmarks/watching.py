"""What messages, sampling and `ls` cost: `.venv/bin/python -m benchmarks.watching`."""

import logging
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.figures import in_turns, report
from tests.support.buckets import new_bucket
from tests.support.libtpu_metrics import metrics_server
from tests.support.project import STACK, Project
from tests.support.scripted_hosts import Script
from tests.support.world import TICK, World
from tpustack.agent.host import Host
from tpustack.agent.report.usage import Sampler
from tpustack.spec.loading import locate
from tpustack.spec.parsing import stackfile

RUNS, SAMPLES, STACKS = 200, 300, 50
WITH_DELAY = """
import time
from tpustack.cli.main import main
from tpustack.workspace.transport import SessionTransport
send = SessionTransport.__call__
SessionTransport.__call__ = lambda *arguments: time.sleep(0.05) or send(*arguments)
main()
"""


def message_delay(seed: int) -> float:
    world = World(notify={"webhook": "chat"})
    world.default_script = Script("fail", random.Random(seed).uniform(0, 300))
    world.up().until(lambda: world.sent)
    return (world.sent[0][0] - world.all_hosts[0].ended_at) / TICK


def modules_of_apprise_in_a_quiet_tick() -> int:
    """`up` loads Apprise to check the webhook, so its modules are forgotten before the ticks."""
    code = """
import sys
from tests.support.world import FOREVER, World
world = World(notify={"webhook": "chat"})
world.default_script = FOREVER
world.up()
for name in [name for name in sys.modules if name.startswith(("apprise", "tpustack.supervisor.notify.webhook"))]:
    del sys.modules[name]
import tpustack.supervisor.function, tpustack.supervisor.notify.webhook
world.until_state("running")
print(sum(name.startswith("apprise") for name in sys.modules))
"""
    return int(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def sampling_percent(folder: Path) -> float:
    """The sampler's own thread, at the interval of a real machine."""
    host = Host("control", "slot", 0, "", tick=60)
    with metrics_server([50.0] * 8) as server, mock.patch.object(Host, "storage", folder):
        sampler = Sampler(host, "tpu", {"TPU_RUNTIME_METRICS_PORTS": server.port}, mock.Mock())
        started = time.thread_time()
        for _ in range(SAMPLES):
            sampler.sample()
            sampler.save()
        seconds = (time.thread_time() - started) / SAMPLES
    assert sampler.latest and sampler.latest.duty_cycle_percent == 50
    return 100 * seconds / host.save_interval


def ls_against_status(folder: Path) -> dict[str, float]:
    """The other stacks get buckets of their own, with copies of a real run's records."""
    with Project.create(folder / "project") as project:
        (project.root / "Pulumi.dev.yaml").unlink()
        project.write(disk=None)
        project.pulumi("stack", "init", STACK)
        project.up()
        cloud, first = project.cloud, project.stack.stack
        for number in range(1, STACKS):
            project.write(f"s{number}", disk=None)
            other = locate(stackfile.read_stack(project.root, f"s{number}"))
            for source, target in ((first.bucket, other.bucket), (first.control, other.control)):
                new_bucket(cloud, target, other.region)
                for item in cloud.store(source).objects(""):
                    if item.name.endswith(".json"):
                        name = item.name.replace(first.names.base, other.names.base)
                        cloud.store(target).write(name, cloud.store(source).read(item.name)[0] or b"")

        def command(*arguments: str) -> str:
            return str(project.run(sys.executable, "-c", WITH_DELAY, *arguments).out)

        assert command("ls").count("succeeded") == STACKS
        return in_turns({"ls": lambda: command("ls"), "status": lambda: command("status", "-s", STACK)}, 5)


def main() -> None:
    logging.disable(logging.WARNING)
    report("ticks from a job's end to its message, at worst", max(map(message_delay, range(RUNS))), most=2)
    report("modules of Apprise after ticks with nothing to send", modules_of_apprise_in_a_quiet_tick(), most=0)
    with tempfile.TemporaryDirectory() as folder:
        report("percent of a core for sampling", sampling_percent(Path(folder)), most=1)
        seconds = ls_against_status(Path(folder))
    print(f"ls of {STACKS} stacks: {seconds['ls']:.2f} s; one status: {seconds['status']:.2f} s")
    report("ls, relative to status", seconds["ls"] / seconds["status"], most=3)


if __name__ == "__main__":
    main()

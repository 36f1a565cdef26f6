"""The most memory that saving and restoring take: `.venv/bin/python -m benchmarks.agent_memory [large|many]`.

Each attempt is a process with the agent's code and the standard library only. The first saves the files, changes one
and saves again. The second restores them and succeeds.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.bucket import local_cloud
from benchmarks.figures import report
from tests.support.buckets import new_bucket

CASES = {"large": (1, 5_000_000_000), "many": (49_800, 100)}
ATTEMPT = """
import os, pathlib, resource, sys
import tpustack.agent.main
from tests.support.saving import SavingHost
from tpustack.cloud.api import Api
from tpustack.cloud.storage import Store

endpoint, token, bucket, folder = sys.argv[1:5]
attempt, count, size = map(int, sys.argv[5:])
host = SavingHost(Store(Api(lambda: {"Authorization": token}, endpoint), bucket), pathlib.Path(folder), attempt)
if attempt == 1:
    for number in range(count):
        name = f"samples/batch-{number // 500:03}/sample-{number:06}.png"
        os.truncate(host.write({name: ""}).folder / name, size)
    host.save()
host.write({"state": str(attempt)}).save()
assert len(host.saver.manifest.latest.tree) > count
if attempt == 2:
    host.succeed()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def main(*names: str) -> None:
    for name in names or CASES:
        count, size = CASES[name]
        with local_cloud() as (cloud, folder):
            place = [cloud.api.endpoint, cloud.api.credentials()["Authorization"], new_bucket(cloud).bucket, folder]
            for attempt, doing in enumerate(("saving", "restoring and finishing"), 1):
                command = [sys.executable, "-S", "-c", ATTEMPT, *map(str, (*place, attempt, count, size))]
                kilobytes = subprocess.check_output(command, cwd=Path(__file__).parents[1])
                report(
                    f"MB for {doing} {count + 1:,} file(s) of up to {size:,} bytes",
                    int(kilobytes) * 1024 / 1e6,
                    most=150,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])

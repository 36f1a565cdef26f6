"""A 2 GB checkpoint, by the agent and by google-cloud-storage: `.venv/bin/python -m benchmarks.upload [MB]`.

The stand-in's own work is most of the time that passes, so each client's own processor time is compared as well.
"""

import os
import statistics
import sys
import time

from benchmarks.bucket import local_cloud
from benchmarks.figures import report
from tests.support.buckets import new_bucket
from tests.support.saving import SavingHost

ROUNDS = 3


def measure(megabytes: int, where: str) -> None:
    with local_cloud() as (cloud, folder):
        checkpoint = folder / "checkpoint"
        with checkpoint.open("wb") as file:
            file.writelines([os.urandom(10**6)] * megabytes)
        store = new_bucket(cloud)
        blob = cloud.storage().bucket(store.bucket).blob("file")
        times: dict[str, list[tuple[float, float]]] = {"agent": [], "google-cloud-storage": []}
        for number in range(ROUNDS):
            host = SavingHost(store, folder, run=f"run-{number}", quiet=0)
            os.link(checkpoint, host.folder / "checkpoint")
            # The agent's time is for the whole snapshot: the upload, the manifest and the copy in model/.
            for name, send in zip(times, (host.save, lambda: blob.upload_from_filename(checkpoint)), strict=True):
                start, used = time.perf_counter(), time.process_time()
                send()
                times[name].append((time.perf_counter() - start, time.process_time() - used))
            assert store.stat(host.run.model + "checkpoint").size == megabytes * 10**6
            for item in store.objects(""):
                store.delete(item.name)
    for index, measured in enumerate(("second", "second of processor time")):
        ours, theirs = (megabytes / statistics.median(each[index] for each in own) for own in times.values())
        rates = f"the agent's {ours:.0f} MB a {measured} over google-cloud-storage's {theirs:.0f}"
        report(f"{where}, {rates}", ours / theirs, least=None if index else 1)


def main(megabytes: str = "2000") -> None:
    cores = sorted(os.sched_getaffinity(0))
    for count, where in ((1, "on one core"), (2, "on two cores")):
        os.sched_setaffinity(0, cores[:count])  # the stand-in is started afterwards, and shares them
        measure(int(megabytes), where)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A 2 GB checkpoint, by the agent and by google-cloud-storage: `.venv/bin/python -m benchmarks.upload`."""

import os
import statistics
import time

from benchmarks.bucket import local_cloud
from benchmarks.figures import report
from tests.support.buckets import new_bucket
from tests.support.saving import SavingHost

SIZE, ROUNDS = 2_000_000_000, 3


def main() -> None:
    with local_cloud() as (cloud, folder):
        checkpoint = folder / "checkpoint"
        with checkpoint.open("wb") as file:
            file.writelines([os.urandom(SIZE // 1000)] * 1000)
        store = new_bucket(cloud)
        blob = cloud.storage().bucket(store.bucket).blob("file")
        rates: dict[str, list[float]] = {"agent": [], "google-cloud-storage": []}
        for number in range(ROUNDS):
            host = SavingHost(store, folder, run=f"run-{number}")
            os.link(checkpoint, host.folder / "checkpoint")
            # The agent's time is for the whole snapshot: the upload, the manifest and the copy in model/.
            for name, send in zip(rates, (host.saver.save, lambda: blob.upload_from_filename(checkpoint)), strict=True):
                start = time.perf_counter()
                send()
                rates[name].append(SIZE / 1e6 / (time.perf_counter() - start))
            assert store.stat(host.run.model + "checkpoint").size == SIZE
            for item in store.objects(""):
                store.delete(item.name)
    ours, theirs = map(statistics.median, rates.values())
    report(f"the agent's {ours:.0f} MB/s over google-cloud-storage's {theirs:.0f} MB/s", ours / theirs, least=1)


if __name__ == "__main__":
    main()

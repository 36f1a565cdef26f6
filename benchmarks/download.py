"""`pull`'s downloads against Google's transfer_manager: `.venv/bin/python -m benchmarks.download`."""

import os
import shutil
import statistics
import time
from pathlib import Path

from google.cloud.storage import transfer_manager

from benchmarks.bucket import local_cloud
from benchmarks.figures import report
from tests.support.buckets import new_bucket
from tpustack.runs import download
from tpustack.workspace.connection import Connection

CASES = {"4 files of 100 MB": (4, 100_000_000), "1,000 files of 10 kB": (1000, 10_000)}
ROUNDS = 3


def compare(cloud: Connection, folder: Path, count: int, size: int) -> float:
    """In processor time, as the server is on the same computer."""
    store = new_bucket(cloud)
    items = [store.write(f"file-{number}", os.urandom(size)) for number in range(count)]
    bucket = cloud.storage().bucket(store.bucket)
    ways = {
        "pull": lambda: download.download(store, {folder / item.name: item for item in items}),
        "transfer_manager": lambda: transfer_manager.download_many_to_path(
            bucket, [item.name for item in items], str(folder), worker_type="thread", raise_exception=True
        ),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, fetch in ways.items():
            started = time.process_time()
            fetch()
            seconds[name].append(time.process_time() - started)
            shutil.rmtree(folder)
    ours, theirs = map(statistics.median, seconds.values())
    print(f"pull: {ours:.2f} s; transfer_manager: {theirs:.2f} s")
    return theirs / ours


def main() -> None:
    with local_cloud() as (cloud, folder):
        for name, (count, size) in CASES.items():
            report(f"{name}, transfer_manager's time over pull's", compare(cloud, folder / "out", count, size))


if __name__ == "__main__":
    main()

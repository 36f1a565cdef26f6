"""Kills pods that save in random ways: `.venv/bin/python -m benchmarks.random_kills [SEEDS [FIRST]]`."""

import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.bucket import local_cloud
from benchmarks.figures import report
from tests.support.buckets import new_bucket
from tests.support.random_kills import kill_once


def main(count: str = "60", first: str = "0") -> None:
    while_saving = []
    with local_cloud() as (cloud, _):
        for seed in range(int(first), int(first) + int(count)):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    while_saving.append(kill_once(new_bucket(cloud), Path(folder), seed))
                except AssertionError:
                    print(f"seed {seed}: {traceback.format_exc()}", flush=True)
    report("kills after which the files were those of one moment", len(while_saving), least=int(count))
    print(f"  {sum(while_saving)} of them ended the job during a save")


if __name__ == "__main__":
    main(*sys.argv[1:])

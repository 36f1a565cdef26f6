"""Kills real libraries while they save: `.venv/bin/python -m benchmarks.checkpoint_kills [KILLS [WRITER...]]`."""

import random
import sys
import tempfile
from pathlib import Path

from benchmarks.bucket import local_cloud
from tests.support.buckets import new_bucket
from tests.support.kills import WRITERS, kill_repeatedly


def main(each: str = "40", *writers: str) -> None:
    with local_cloud() as (cloud, _):
        for writer in writers or WRITERS:
            with tempfile.TemporaryDirectory() as folder:
                kills = kill_repeatedly(new_bucket(cloud), Path(folder), writer, int(each), random.Random(writer))
            steps = [0, *(kill.resumed_from for kill in kills)]
            print(
                f"{writer}: all {len(kills)} kills resumed from a checkpoint that loads; "
                f"{sum(kill.hit_a_save for kill in kills)} left an unfinished save that the agent had to leave out; "
                f"{len(set(steps)) - 1} resumed from a newer checkpoint than the attempt before",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

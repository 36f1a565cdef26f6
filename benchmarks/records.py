"""Records a second of our TFRecord reader beside tf.data, on one core and on all of them (Linux).

    .venv/jobs/bin/python -m benchmarks.records

Both verify checksums, decode ELECTRA-shaped examples of 128 tokens, shuffle and make batches of 128. Each trial is
its own process, pinned to the cores; trials alternate, and the best of each kind counts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from workloads import files
from workloads.records import example, stream, tfrecord
from workloads.records.columns import Column

FEATURES = ("input_ids", "input_mask", "segment_ids")
LENGTH = BATCH = 128
SHARDS, RECORDS_PER_SHARD = 20, 8192  # more than the shuffle window, so that nothing is served from memory
WARM_UP, TIMED = 200, 1500
ROUNDS = 3


def write_shards(folder: Path) -> None:
    random = np.random.default_rng(0)
    payloads = []
    for length in np.minimum(random.integers(40, 400, RECORDS_PER_SHARD), LENGTH):
        mask = np.arange(LENGTH) < length
        ids = (1000 + random.zipf(1.2, LENGTH) % 29_000) * mask
        rows = np.stack([ids, mask, mask & (np.arange(LENGTH) > length // 2)]).tolist()
        payloads.append(example.encode(dict(zip(FEATURES, rows, strict=True))))
    for shard in range(SHARDS):
        tfrecord.write(folder / f"shard-{shard}", payloads)


def ours(folder: Path) -> Iterator[object]:
    def to_rows(block: dict[str, Column], file: files.File) -> tuple[stream.Rows, dict[str, int]]:
        return {name: block[name].values.reshape(-1, LENGTH) for name in FEATURES}, {}

    return stream.scan(files.listing(folder), to_rows).batches(BATCH, seed=0)


def tf_data(folder: Path) -> Iterator[object]:
    import tensorflow as tf

    spec = dict.fromkeys(FEATURES, tf.io.FixedLenFeature([LENGTH], tf.int64))
    cores = len(os.sched_getaffinity(0))
    records = tf.data.TFRecordDataset(
        sorted(map(str, folder.iterdir())), num_parallel_reads=cores if cores > 1 else None
    )
    batches = records.repeat().shuffle(10_000).batch(BATCH, drop_remainder=True)
    parsed = batches.map(lambda batch: tf.io.parse_example(batch, spec), num_parallel_calls=tf.data.AUTOTUNE)
    return parsed.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def trial(reader: str, cores: int, folder: Path) -> float:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    batches = {"ours": ours, "tf.data": tf_data}[reader](folder)
    for _ in range(WARM_UP):
        next(batches)
    began = time.perf_counter()
    for _ in range(TIMED):
        next(batches)
    return TIMED * BATCH / (time.perf_counter() - began)


def main() -> None:
    counts = sorted({1, len(os.sched_getaffinity(0))})
    trials: dict[tuple[str, int], list[float]] = {
        (reader, cores): [] for cores in counts for reader in ("ours", "tf.data")
    }
    with tempfile.TemporaryDirectory() as folder:
        write_shards(Path(folder))
        for _ in range(ROUNDS):
            for (reader, cores), results in trials.items():
                command = [sys.executable, "-m", "benchmarks.records", reader, str(cores), folder]
                results.append(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))

    best = {key: max(results) for key, results in trials.items()}
    for cores in counts:
        mine, theirs = best["ours", cores], best["tf.data", cores]
        print(
            f"{cores} core(s), records a second: ours {mine:,.0f}, tf.data {theirs:,.0f}, "
            f"ratio {mine / theirs:.2f} (target 0.5 or more)"
        )
    for reader in ("ours", "tf.data"):
        print(f"{reader}: {best[reader, counts[-1]] / best[reader, 1]:.2f} times as fast on {counts[-1]} cores as on 1")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(trial(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))))
    else:
        main()

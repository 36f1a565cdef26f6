"""MNIST's figures, on the full set and one CPU device. Name the parts to run, or none for both:

.venv/jobs/bin/python -m benchmarks.mnist [mlp] [cnn]
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import report
from benchmarks.workload_runs import SHARED
from workloads.checks import Hardware
from workloads.mnist import data, training
from workloads.mnist.params import parse
from workloads.trainer import devices
from workloads.trainer.job import Job

BASELINE_EPOCHS = 3  # of each kind, scaled to 25: its epochs all do the same work
TRAIN, TEST = data.load(SHARED / "data/mnist")


def ours(model: str) -> dict[str, float]:
    """`train_seconds` includes compiling, testing after each epoch, and logging."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        started = devices.start(Job(model_dir=Path(scratch)), "float32")
        return training.train_and_test(started, parse({"model": model}, Hardware()), TRAIN, TEST)


def mlp() -> None:
    """Ours runs before and after the baseline, so that a change in other load does not favour it."""
    import keras  # only once its back end is chosen

    before = ours("mlp")
    model = training.build("mlp")
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])

    def epoch(**options: int) -> float:
        started = time.perf_counter()
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            model.fit(TRAIN["image"], TRAIN["label"], **options)
        return time.perf_counter() - started

    epoch(verbose=0)  # compiles, and is not counted
    timed = [(epoch(), epoch(verbose=0)) for _ in range(BASELINE_EPOCHS)]
    plain, silent = (25 * statistics.mean(seconds) for seconds in zip(*timed, strict=True))
    after = ours("mlp")
    mine = (before["train_seconds"] + after["train_seconds"]) / 2
    report("mlp accuracy", before["test_accuracy"], least=0.965)
    print(f"25 epochs: ours {before['train_seconds']:.1f} s and {after['train_seconds']:.1f} s")
    report(f"speed against plain fit() ({plain:.0f} s)", plain / mine, least=5)
    report(f"speed against fit(verbose=0) ({silent:.0f} s)", silent / mine)


def cnn() -> None:
    report("cnn accuracy", ours("cnn")["test_accuracy"], least=0.99)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("mlp", "cnn"):
        {"mlp": mlp, "cnn": cnn}[name]()

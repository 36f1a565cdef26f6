"""MNIST's figures, on the full set and one core. Name the parts to run, or none for all:

.venv/jobs/bin/python -m benchmarks.mnist [mlp] [step] [cnn]
"""

import contextlib
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.figures import report
from benchmarks.workload_runs import SHARED, cpu_seconds_in_turns, use_one_core
from workloads.checks import Hardware
from workloads.mnist import data, training
from workloads.mnist.params import parse
from workloads.trainer import devices
from workloads.trainer.job import Job
from workloads.trainer.step import initial_state

TRAIN, TEST = data.load(SHARED / "data/mnist")


def ours(model: str) -> dict[str, float]:
    """`train_seconds` includes compiling, testing after each epoch, and logging."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        started = devices.start(Job(model_dir=Path(scratch)), "float32")
        return training.train_and_test(started, parse({"model": model}, Hardware()), TRAIN, TEST)


def mlp() -> None:
    report("mlp accuracy", ours("mlp")["test_accuracy"], least=0.965)


def step() -> None:
    """Both sides run the same 500 steps of `mlp` in one call, in turns. The bare loop has no Keras and no metrics."""
    job = Job()
    started = devices.start(job, "float32")
    task = training.make_task(parse({}, job.hardware), TRAIN, job.hardware)
    state, count, rate = initial_state(task), task.steps_per_dispatch, task.learning_rate(0)
    taken = list(itertools.islice(task.batches(0, 0, 1), count))
    batches = {name: np.array([batch[name] for batch in taken]) for name in taken[0]}
    stepper = started.stepper(task, state)

    def loss(weights: Any, images: Any, labels: Any) -> Any:
        hidden = jax.nn.relu(images.reshape(len(images), -1) / 255 @ weights[0] + weights[1])
        scores = jax.nn.log_softmax(hidden @ weights[2] + weights[3])
        return -jnp.take_along_axis(scores, labels[:, None], axis=1).mean()

    def update(weights: Any, batch: Any) -> tuple[Any, None]:
        gradients = jax.grad(loss)(weights, *batch)
        return [weight - rate * gradient for weight, gradient in zip(weights, gradients, strict=True)], None

    loop = jax.jit(lambda weights, *batches: jax.lax.scan(update, weights, batches)[0])
    weights = list(state.values())
    rates = np.full(count, rate, np.float32)
    contenders = {
        "ours": lambda: float(stepper.train(batches, rates, 0, count, False)["loss"]),
        "bare": lambda: jax.block_until_ready(loop(weights, batches["image"], batches["label"])),
    }
    seconds = cpu_seconds_in_turns(contenders, 11)
    times = ", ".join(f"{name} {1000 * each / count:.3f} ms" for name, each in seconds.items())
    report(f"mlp step relative to a bare JAX loop ({times})", seconds["ours"] / seconds["bare"], most=1.1)


def cnn() -> None:
    report("cnn accuracy", ours("cnn")["test_accuracy"], least=0.99)


if __name__ == "__main__":
    use_one_core()
    for name in sys.argv[1:] or ("mlp", "step", "cnn"):
        {"mlp": mlp, "step": step, "cnn": cnn}[name]()

"""Records the learning curves in benchmarks/curves/, which the benchmark of searches replays.

    .venv/jobs/bin/python -m benchmarks.record_curves {mnist,transformer} [--settings N] [--out FILE]

Every setting is trained to its end with the built-in's own model, loss, optimizer and training step. They share one
process and its compiled steps, because a job of its own would spend longer on starting than on training.
"""

import argparse
import dataclasses
import itertools
import json
import math
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workload_runs import ROOT, SHARED, use_one_core
from workloads.trainer import devices
from workloads.trainer.job import Job
from workloads.trainer.task import Arrays, Task, Tensors

EVALUATIONS = 54
Setting = dict[str, Any]


def log_uniform(draws: random.Random, low: float, high: float) -> float:
    return float(f"{low * (high / low) ** draws.random():.3g}")


class Mnist:
    """The built-in's `mlp`, trained on 57,000 of MNIST's training images and scored on the other 3,000."""

    metric, goal, steps = "validation_accuracy", "maximize", 2700
    ranges = "learning_rate from 0.001 to 2 (logarithmic); batch_size 16, 32, 64 or 128; a seed for each setting"

    def __init__(self, scratch: Path) -> None:
        from workloads.mnist import data

        examples = data.load(SHARED / "data/mnist")[0]
        self.train = {name: rows[:57_000] for name, rows in examples.items()}
        self.held_out = {name: rows[57_000:] for name, rows in examples.items()}

    def draw(self, draws: random.Random) -> Setting:
        return {"learning_rate": log_uniform(draws, 0.001, 2), "batch_size": 16 << int(4 * draws.random())}

    def compiled_for(self, setting: Setting) -> object:
        return setting["batch_size"]

    def task(self, setting: Setting, seed: int) -> Task:
        from workloads.mnist.params import Params
        from workloads.mnist.training import make_task

        task = make_task(Params(**setting, seed=seed), self.train, Job().hardware)
        return dataclasses.replace(task, steps_per_dispatch=self.steps // EVALUATIONS)

    def score(self, model: Any, batch: Tensors) -> Tensors:
        guesses = model(batch["image"].astype("float32")).argmax(axis=-1)
        return {"sum": guesses == batch["label"], "count": batch["label"] >= 0}


class Transformer:
    """`transformer_tiny` as a language model, narrowed to a hidden size of 32 and a filter of 128, with 512 subwords.

    It takes 256 tokens a step from English novels, and is scored on about 2,000 tokens of another novel. The rate
    rises over the warm-up, and falls to 0 over the last third of the steps.
    """

    metric, goal, steps = "nats_per_token", "minimize", 1080
    ranges = (
        "learning_rate_constant from 0.0003 to 0.1, learning_rate_warmup_steps from 10 to 200 and initializer_gain "
        "from 0.25 to 4 (all logarithmic); layer_prepostprocess_dropout 0, 0.1 or 0.2; a seed for each setting"
    )

    def __init__(self, scratch: Path) -> None:
        from workloads.t2t.__main__ import prepare
        from workloads.t2t.data import dataset
        from workloads.t2t.params import parse

        hparams = {"hidden_size": 32, "filter_size": 128, "num_heads": 2, "batch_size": 256, "max_length": 64}
        hparams |= {"attention_dropout": 0, "relu_dropout": 0, "learning_rate_decay_steps": self.steps // 3}
        hparams |= {"learning_rate_schedule": "constant*linear_warmup*linear_decay"}
        raw = {"task": "language_model", "hparams_set": "transformer_tiny", "approx_vocab_size": 512}
        job = Job(data_dir=scratch / "data", model_dir=scratch)
        job.data_dir.mkdir()
        for split in ("train", "valid"):
            (job.data_dir / f"{split}.txt.gz").symlink_to(SHARED / f"data/prose/en.{split}.txt.gz")
        self.params = parse({**raw, "hparams": hparams, "train_steps": self.steps, "eval_steps": 8}, job.hardware)
        self.hparams, shards = prepare(job, self.params, scratch)
        self.data = dataset.load(shards, self.hparams, 1, self.params)
        self.held_out = {name: rows[:32] for name, rows in self.data.dev_rows.items()}

    def draw(self, draws: random.Random) -> Setting:
        return {
            "learning_rate_constant": log_uniform(draws, 0.0003, 0.1),
            "learning_rate_warmup_steps": round(log_uniform(draws, 10, 200)),
            "initializer_gain": log_uniform(draws, 0.25, 4),
            "layer_prepostprocess_dropout": int(3 * draws.random()) / 10,
        }

    def compiled_for(self, setting: Setting) -> object:
        return setting["layer_prepostprocess_dropout"]

    def task(self, setting: Setting, seed: int) -> Task:
        import keras

        from workloads.t2t import model, training

        def batches(start: int, host: int, hosts: int) -> Iterator[Arrays]:
            return self.data.train.batches(self.data.batch_rows, seed, start, host, hosts)

        keras.utils.set_random_seed(seed)
        hparams = dataclasses.replace(self.hparams, **setting)
        network = model.Transformer("language_model", hparams, len(self.data.shards.vocabulary.entries))
        return training.make_task(self.params, network, batches, "cpu")

    def score(self, model: Any, batch: Tensors) -> Tensors:
        from workloads.t2t.model import cross_entropy, scored

        weights = scored("language_model", batch)
        return {"sum": cross_entropy(model.logits(batch), batch["targets"]) * weights, "count": weights}


def train(stepper: Any, task: Task, steps: int, evaluate: Callable[[], float]) -> Iterator[float | str]:
    batches, size = task.batches(0, 0, 1), task.steps_per_dispatch
    for first in range(0, steps, size):
        taken = list(itertools.islice(batches, size))
        stacked = {name: np.array([batch[name] for batch in taken]) for name in taken[0]}
        rates = np.array([task.learning_rate(step) for step in range(first, first + size)], np.float32)
        loss = float(stepper.train(stacked, rates, first, size, False)["loss"])
        if (first + size) % (steps // EVALUATIONS) == 0:
            yield round(evaluate(), 4) if math.isfinite(loss) else "NaN"


def record(workload: Mnist | Transformer, count: int) -> Iterator[dict[str, Any]]:
    started = devices.start(Job())
    import jax

    from workloads.trainer import step

    draws, compiled = random.Random(0), {}
    for seed in range(count):
        setting = workload.draw(draws)
        task = workload.task(setting, seed)
        state, key = step.initial_state(task), workload.compiled_for(setting)
        if key not in compiled:
            compiled[key] = started.stepper(task, state), lambda batch, model=task.model: workload.score(model, batch)
        stepper, score = compiled[key]
        stepper.current = jax.device_put(state, jax.NamedSharding(stepper.mesh, jax.P()))

        def evaluate(stepper: Any = stepper, score: Any = score) -> float:
            rows = stepper.apply(score, workload.held_out, 0)
            return float(rows["sum"].sum(dtype=np.float64) / rows["count"].sum())

        values = list(train(stepper, task, workload.steps, evaluate))
        print(f"{seed + 1} of {count} after {time.process_time():.0f} s: {setting} {values[-1]}", file=sys.stderr)
        yield {"params": setting, "values": values}


def main() -> None:
    workloads = {"mnist": Mnist, "transformer": Transformer}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("--settings", type=int, default=64)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    use_one_core()
    sys.modules["tensorflow"] = None  # or Keras spends seconds on importing it
    with tempfile.TemporaryDirectory() as scratch:
        workload = workloads[arguments.workload](Path(scratch))
        settings = list(record(workload, arguments.settings))
    every = workload.steps // EVALUATIONS
    head = {
        "metric": workload.metric,
        "goal": workload.goal,
        "how": f"{' '.join(workload.__doc__.split())} Drawn at random: {workload.ranges}.",
        "steps": list(range(every, workload.steps + 1, every)),
    }
    lines = ",\n".join(json.dumps(each, separators=(",", ":")) for each in settings)
    out = arguments.out or ROOT / f"benchmarks/curves/{arguments.workload}.json"
    out.parent.mkdir(exist_ok=True)
    out.write_text(f'{json.dumps(head)[:-1]}, "settings": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()

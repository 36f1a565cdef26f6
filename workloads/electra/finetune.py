"""Trains a sentence or sentence-pair classifier, evaluates it and exports it."""

import functools
import math
import re
from typing import Any

import numpy as np
from keras import ops

from ..checks import Hardware
from ..trainer import epochs
from ..trainer.devices import Devices
from ..trainer.loop import Trainer
from ..trainer.task import Arrays, Mean, Task, Tensors
from . import huggingface, training
from .labelled import Examples
from .model import Classifier
from .settings import Finetune, scheduled


def score(model: Classifier, batch: Tensors, training: bool = False) -> Tensors:
    logits = model({name: ops.cast(rows, "int32") for name, rows in batch.items()}, training=training)
    errors = ops.sparse_categorical_crossentropy(batch["label"], logits, from_logits=True)
    return {"loss": errors, "accuracy": ops.equal(ops.argmax(logits, axis=-1), batch["label"])}


def make_task(params: Finetune, model: Classifier, train: Arrays, hardware: Hardware, **fixed: object) -> Task:
    total = math.ceil(math.ceil(len(train["label"]) / params.train_batch_size) * params.num_train_epochs)

    def loss(batch: Tensors, mean: Mean) -> Tensors:
        return {name: mean(values, batch["weight"]) for name, values in score(model, batch, training=True).items()}

    return Task(
        model,
        loss,
        functools.partial(epochs.batches, train, params.train_batch_size, params.seed),
        training.optimizer(params, functools.partial(rate_factor, params, model.shape.num_hidden_layers)),
        lambda step: scheduled(params.learning_rate, step, total, int(total * params.warmup_proportion)),
        total,
        params.seed,
        training.CLIP_NORM,
        training.steps_per_dispatch(params, hardware),
        {"task": "finetune", **fixed, "train_batch_size": params.train_batch_size},
    )


def finetune(devices: Devices, params: Finetune, examples: Examples) -> dict[str, Any]:
    job, count = devices.job, len(examples.train["label"])
    model = Classifier(examples.shape, len(examples.labels), params.seed)
    if examples.weights:
        huggingface.load_encoder(model.encoder, examples.weights, params.fresh_layers)
    fixed = {"vocabulary": examples.vocabulary.checksum, "labels": examples.labels}
    task = make_task(params, model, examples.train, job.hardware, **fixed)
    steps_per_epoch = math.ceil(count / params.train_batch_size)
    total = task.total_steps
    scorer = functools.partial(score, model)

    def evaluate() -> dict[str, float]:
        scores = trainer.predict(scorer, examples.held_out, params.eval_batch_size)
        return {f"eval_{name}": float(np.mean(values)) for name, values in scores.items()}

    trainer = Trainer(devices, task)
    trainer.fit(training.cadence(params, total, steps_per_epoch), evaluate)
    result = evaluate()
    print(f"Accuracy {result['eval_accuracy']:.2%} on {examples.evaluated_on}")
    if job.is_chief:
        folder = job.model_dir / "hf"
        huggingface.export_classifier(model, examples.vocabulary, examples.labels, folder, params.model_name)
    return {
        **result,
        "eval_examples": len(examples.held_out["label"]),
        "evaluated_on": examples.evaluated_on,
        "train_examples": count,
        "labels": examples.labels,
        "parameters": sum(math.prod(variable.shape) for variable in model.trainable_variables),
        "global_step": total,
        "train_seconds": round(trainer.train_seconds, 2),
    }


def rate_factor(params: Finetune, layers: int, path: str) -> float:
    """Lower layers learn more slowly. As in the original, the head is two steps above the last layer."""
    if path.startswith("classifier"):
        return 1.0
    block = re.search(r"\.layer_(\d+)\.", path)
    return params.layerwise_lr_decay ** (layers + 2 - (int(block[1]) + 1 if block else 0))

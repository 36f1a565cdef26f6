"""The two networks, and how they are trained and tested."""

import functools
import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..checks import Hardware
from ..trainer import randomness
from ..trainer.devices import Devices
from ..trainer.epochs import batches
from ..trainer.job import atomic_write
from ..trainer.loop import Trainer
from ..trainer.optimizers import SGD, Adam
from ..trainer.task import Arrays, Cadence, Mean, Task, Tensor, Tensors
from . import data
from .files import SIDE
from .params import Params

_EXAMPLES_PER_DISPATCH = 16_000
_TEST_BATCH = 1024


def build(kind: str) -> keras.Model:
    """From images with pixels of 0 to 255 to ten logits, in stock layers, so that any Keras 3 loads it."""
    if kind == "mlp":
        body = [layers.Flatten(), layers.Dense(128, activation="relu", name="hidden")]
    else:
        body = [
            layers.Reshape((SIDE, SIDE, 1)),
            layers.Conv2D(16, 5, activation="relu", name="convolution_1"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 5, activation="relu", name="convolution_2"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.25),
            layers.Dense(128, activation="relu", name="hidden"),
            layers.Dropout(0.25),
        ]
    head = layers.Dense(data.CLASSES, name="logits")
    return keras.Sequential([keras.Input((SIDE, SIDE)), layers.Rescaling(1 / 255), *body, head], name=kind)


def _in_training(layer: layers.Layer, x: Tensor) -> Tensor:
    if isinstance(layer, layers.Dropout):
        return randomness.dropout(x, layer.rate)
    if isinstance(layer, layers.MaxPooling2D):  # the same values; the stock layer's gradient takes half of a CPU's step
        x = ops.reshape(x, (-1, x.shape[1] // 2, 2, x.shape[2] // 2, 2, x.shape[3]))
        x = ops.maximum(x[:, :, 0], x[:, :, 1])
        return ops.maximum(x[:, :, :, 0], x[:, :, :, 1])
    return layer(x)


def _in_float32(model: keras.Model) -> keras.Model:
    """A saved model keeps its precision, and a TPU's would be slow on a laptop."""
    keras.config.set_dtype_policy("float32")
    plain = build(model.name)
    plain.set_weights(model.get_weights())
    return plain


def make_task(params: Params, train: Arrays, hardware: Hardware) -> Task:
    epochs, batch_size, rate = params.recipe()
    steps_per_epoch = math.ceil(len(train["label"]) / batch_size)
    total = epochs * steps_per_epoch
    keras.utils.set_random_seed(params.seed)
    model = build(params.model)

    def loss(batch: Tensors, mean: Mean) -> Tensors:
        x = ops.cast(batch["image"], "float32")
        for layer in model.layers:
            x = _in_training(layer, x)
        x = ops.cast(x, "float32")
        errors = ops.sparse_categorical_crossentropy(batch["label"], x, from_logits=True)
        right = ops.equal(ops.argmax(x, axis=-1), batch["label"])
        return {"loss": mean(errors, batch["weight"]), "accuracy": mean(right, batch["weight"])}

    classic = params.model == "mlp"
    loops = classic or hardware.device_kind != "cpu"  # on a CPU, XLA's convolutions are far slower inside a loop
    return Task(
        model,
        loss,
        functools.partial(batches, train, batch_size, params.seed),
        SGD() if classic else Adam(),
        lambda step: rate if classic else rate * (1 - step / total),
        total,
        params.seed,
        steps_per_dispatch=max(1, min(steps_per_epoch, _EXAMPLES_PER_DISPATCH // batch_size)) if loops else 1,
        fixed={"model": params.model, "batch_size": batch_size, "training examples": len(train["label"])},
    )


def train_and_test(devices: Devices, params: Params, train: Arrays, test: Arrays) -> dict[str, Any]:
    task = make_task(params, train, devices.job.hardware)
    trainer = Trainer(devices, task)

    def score(batch: Tensors) -> Tensors:
        logits = ops.cast(task.model(ops.cast(batch["image"], "float32")), "float32")
        errors = ops.sparse_categorical_crossentropy(batch["label"], logits, from_logits=True)
        return {"loss": errors, "guess": ops.argmax(logits, axis=-1)}

    def evaluate() -> dict[str, float]:
        scores = trainer.predict(score, test, min(_TEST_BATCH, len(test["label"])))
        accuracy = np.mean(scores["guess"] == test["label"])
        return {"test_accuracy": float(accuracy), "test_loss": float(scores["loss"].mean())}

    epochs = params.recipe()[0]
    steps_per_epoch = task.total_steps // epochs
    cadence = Cadence(params.checkpoint_seconds, log_steps=steps_per_epoch, evaluate_steps=steps_per_epoch)
    trainer.fit(cadence, evaluate)
    result = evaluate()
    if devices.job.is_chief:
        with atomic_write(devices.job.model_dir / "model.keras") as temporary:
            _in_float32(task.model).save(temporary)
    print(f"Test accuracy {result['test_accuracy']:.2%} on {len(test['label']):,} digits")
    return {
        **result,
        "test_examples": len(test["label"]),
        "train_examples": len(train["label"]),
        "train_seconds": round(trainer.train_seconds, 2),
        "epochs": epochs,
        "steps": task.total_steps,
    }

"""What a workload hands to the trainer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

Tensor = Any
Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Batches = Callable[[int, int, int], Iterator[Arrays]]


class Mean(Protocol):
    def __call__(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """sum(values * weights) / sum(weights), over the global batch.

        On each device it gives that device's part, and the trainer adds the parts up. So results may be scaled and
        added, but not passed through anything non-linear.
        """


class Optimizer(Protocol):
    """A pure update rule for one weight at a time, written in `keras.ops`."""

    def slots(self, shape: tuple[int, ...]) -> Mapping[str, tuple[int, ...]]:
        """The name and shape of each float32 array of state for a weight of this shape. They start at zero."""

    def update(
        self, name: str, weight: Tensor, gradient: Tensor, slots: Tensors, rate: Tensor, count: Tensor
    ) -> tuple[Tensor, Tensors]:
        """The new weight and slots. `count` is a float that numbers the updates from 1."""


@dataclass(frozen=True)
class Task:
    model: Any
    """A built Keras model or layer. Its trainable variables are trained, and saved under their paths."""

    loss: Callable[[Tensors, Mean], Tensors]
    """From one device's rows of a batch to scalars: `loss` is minimised, and all of them are logged."""

    batches: Batches
    """(steps done, host, hosts) to that host's consecutive rows of each global batch from there on.

    The data's position is the step, so a batch must depend on nothing else. Arrays are at most 32 bits wide.
    """

    optimizer: Optimizer
    learning_rate: Callable[[int], float]
    """From the number of steps done to the rate of the next. Plain Python."""

    total_steps: int
    seed: int = 0
    clip_norm: float | None = None
    steps_per_dispatch: int = 1
    """The most steps to run on the devices in one call. A call also ends where the batches change shape."""

    fixed: Mapping[str, object] = field(default_factory=dict)
    """Facts, as JSON, that a checkpoint must share for training to continue from it, such as the vocabulary."""


@dataclass(frozen=True)
class Cadence:
    """When the loop does things other than train. None of it changes the weights."""

    checkpoint_seconds: float = 300
    checkpoint_steps: int | None = None
    keep_checkpoints: int = 1
    log_steps: int = 100
    evaluate_steps: int | None = None

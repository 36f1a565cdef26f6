"""Matrix products over all the tokens of a batch at once.

With rows and positions as one axis, XLA finds a weight's gradient without first transposing the activations.
"""

import keras
from keras import ops

from ..trainer.task import Tensor


class Dense(keras.layers.Dense):
    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return _unflattened(super().call(_flattened(inputs)), inputs)


def token_logits(x: Tensor, table: Tensor) -> Tensor:
    """Float32 scores of each vector in `x` against each row of an embedding table."""
    scores = ops.einsum("th,vh->tv", _flattened(x), ops.cast(table, x.dtype))
    return _unflattened(ops.cast(scores, "float32"), x)


def _flattened(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[-1]))


def _unflattened(y: Tensor, like: Tensor) -> Tensor:
    return ops.reshape(y, (-1, *like.shape[1:-1], y.shape[-1]))

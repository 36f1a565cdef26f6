"""Multi-head attention in Keras ops, with its keys and values open to a decoder's cache."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ..trainer.randomness import Dropout
from ..trainer.task import Tensor
from .dense import Dense

_MASKED = -1e9  # finite, so that a row of padding gives a uniform softmax and not NaN


def attention_bias(allowed: Tensor) -> Tensor:
    """What `Attention` adds to its scores, from booleans [batch, queries or 1, keys]. It serves every layer."""
    return ops.expand_dims(ops.where(allowed, 0.0, _MASKED), 1)


class Attention(keras.layers.Layer):
    """Scaled dot-product attention over [batch, length, hidden]. The softmax is float32 under any precision.

    `query`, `key`, `value` and `out` are Dense layers with [hidden, hidden] kernels. `initializer` makes a new
    initializer for each, as a shared one would give all four the same numbers.
    """

    def __init__(
        self,
        hidden: int,
        heads: int,
        dropout: float,
        use_bias: bool,
        initializer: Callable[[], Any],
        dropout_shape: tuple[int | None, ...] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)  # the bias stays float32
        self.hidden, self.heads = hidden, heads
        self.query, self.key, self.value, self.out = (
            Dense(hidden, use_bias=use_bias, kernel_initializer=initializer(), name=name)
            for name in ("query", "key", "value", "out")
        )
        self.dropout = Dropout(dropout, noise_shape=dropout_shape)
        self.build()

    def build(self, input_shape: object = None) -> None:
        for dense in (self.query, self.key, self.value, self.out):
            dense.build((None, self.hidden))

    def call(self, x: Tensor, bias: Tensor, memory: Tensor | None = None, training: bool = False) -> Tensor:
        """Attend from `x` to `memory`, or to itself."""
        return self.attend(x, *self.keys_and_values(x if memory is None else memory), bias, training)

    def keys_and_values(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Two tensors of [batch, heads, length, hidden / heads]."""
        return self._split(self.key(memory)), self._split(self.value(memory))

    def attend(self, x: Tensor, keys: Tensor, values: Tensor, bias: Tensor, training: bool = False) -> Tensor:
        queries = self._split(self.query(x)) * (self.hidden // self.heads) ** -0.5
        scores = ops.cast(ops.einsum("bhqd,bhkd->bhqk", queries, keys), "float32") + bias
        weights = self.dropout(ops.cast(ops.softmax(scores), values.dtype), training=training)
        mixed = ops.transpose(ops.einsum("bhqk,bhkd->bhqd", weights, values), (0, 2, 1, 3))
        return self.out(ops.reshape(mixed, (-1, x.shape[1], self.hidden)))

    def _split(self, x: Tensor) -> Tensor:
        return ops.transpose(ops.reshape(x, (-1, x.shape[1], self.heads, self.hidden // self.heads)), (0, 2, 1, 3))

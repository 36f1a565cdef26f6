"""The Transformer as an encoder-decoder, a decoder alone or an encoder alone, over packed rows.

A row holds several examples. `*_segment` numbers them from 1 (0 is padding) and `*_position` restarts at each, so
an example neither sees its neighbours nor knows where in the row it lies.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ..layers.attention import Attention, attention_bias
from ..layers.dense import Dense, token_logits
from ..trainer.randomness import Dropout
from ..trainer.task import Tensor, Tensors
from .hparams import HParams, shared_axes
from .settings import Task

KeysAndValues = tuple[Tensor, Tensor]

_TARGET_SPACES = 32  # the original's table of output languages, of which a text problem uses the first


def _glorot(h: HParams) -> Any:
    """NumPy draws the first weights, so a seed gives one model on either framework, and nothing is compiled for it."""

    def draw(shape: tuple[int, ...], dtype: object = None) -> np.ndarray:
        limit = math.sqrt(6 * h.initializer_gain / sum(shape))
        return np.random.uniform(-limit, limit, shape).astype(np.float32)

    return draw


def _embedding(shape: tuple[int, ...], dtype: object = None) -> np.ndarray:
    return np.random.normal(0, shape[1] ** -0.5, shape).astype(np.float32)


def _dense(h: HParams, inputs: int, outputs: int, name: str, **options: Any) -> Any:
    layer = Dense(outputs, kernel_initializer=_glorot(h), name=name, **options)
    layer.build((None, inputs))
    return layer


def _norm(h: HParams, wanted: bool, name: str) -> Any:
    layer = keras.layers.LayerNormalization(epsilon=h.norm_epsilon, name=name) if wanted else keras.layers.Identity()
    layer.build((None, None, h.hidden_size))
    return layer


def _residual_dropout(h: HParams) -> Dropout:
    return Dropout(h.layer_prepostprocess_dropout, shared_axes(h.layer_prepostprocess_dropout_broadcast_dims, 3))


class Sublayer(keras.layers.Layer):
    """What surrounds an attention or a feed-forward network: `after(x, inner(before(x)))`."""

    def __init__(self, h: HParams, name: str) -> None:
        super().__init__(name=name)
        self.before = _norm(h, h.layer_preprocess_sequence == "n", f"{name}_norm")
        self.dropout = _residual_dropout(h)
        self.norm_after = _norm(h, h.layer_postprocess_sequence == "dan", f"{name}_norm_after")

    def after(self, x: Tensor, change: Tensor, training: bool = False) -> Tensor:
        return self.norm_after(x + self.dropout(change, training=training))


class AttentionSublayer(Sublayer):
    def __init__(self, h: HParams, name: str) -> None:
        super().__init__(h, name)
        axes = shared_axes(h.attention_dropout_broadcast_dims, 4)
        self.inner = Attention(
            h.hidden_size, h.num_heads, h.attention_dropout, False, lambda: _glorot(h), axes, name=name
        )

    def run(self, x: Tensor, bias: Tensor, memory: KeysAndValues | None, training: bool) -> Tensor:
        normed = self.before(x)
        keys, values = memory or self.inner.keys_and_values(normed)
        return self.after(x, self.inner.attend(normed, keys, values, bias, training), training)

    def step(self, x: Tensor, bias: Tensor, cache: KeysAndValues, place: Tensor) -> tuple[Tensor, KeysAndValues]:
        """Self-attention for new tokens alone, whose keys and values join the cache from `place` on."""
        normed = self.before(x)
        new = self.inner.keys_and_values(normed)
        keys, values = (ops.slice_update(cache[side], [0, 0, place, 0], new[side]) for side in (0, 1))
        return self.after(x, self.inner.attend(normed, keys, values, bias)), (keys, values)


class FeedForward(Sublayer):
    def __init__(self, h: HParams, name: str) -> None:
        super().__init__(h, name)
        self.widen = _dense(h, h.hidden_size, h.filter_size, f"{name}_widen", activation="relu")
        self.relu_dropout = Dropout(h.relu_dropout, shared_axes(h.relu_dropout_broadcast_dims, 3))
        self.narrow = _dense(h, h.filter_size, h.hidden_size, f"{name}_narrow")

    def run(self, x: Tensor, training: bool) -> Tensor:
        return self.after(x, self.narrow(self.relu_dropout(self.widen(self.before(x)), training=training)), training)


class Stack(keras.layers.Layer):
    """The layers of an encoder or a decoder."""

    def __init__(self, h: HParams, depth: int, has_memory: bool, name: str) -> None:
        super().__init__(name=name)
        self.dropout = _residual_dropout(h)
        self.to_self = [AttentionSublayer(h, f"{name}_{n}_self_attention") for n in range(depth)]
        self.to_memory = [AttentionSublayer(h, f"{name}_{n}_memory_attention") for n in range(depth) if has_memory]
        self.feed_forward = [FeedForward(h, f"{name}_{n}_ffn") for n in range(depth)]
        self.norm = _norm(h, h.layer_preprocess_sequence == "n", f"{name}_norm")

    def memory_keys_and_values(self, encoded: Tensor) -> list[KeysAndValues]:
        return [layer.inner.keys_and_values(encoded) for layer in self.to_memory]

    def run(self, x: Tensor, bias: Tensor, memory: list[KeysAndValues], memory_bias: Tensor, training: bool) -> Tensor:
        x = self.dropout(x, training=training)
        for n, attending in enumerate(self.to_self):
            x = attending.run(x, bias, None, training)
            if memory:
                x = self.to_memory[n].run(x, memory_bias, memory[n], training)
            x = self.feed_forward[n].run(x, training)
        return self.norm(x)

    def step(
        self,
        x: Tensor,
        bias: Tensor,
        memory: list[KeysAndValues],
        memory_bias: Tensor,
        caches: list[KeysAndValues],
        place: Tensor,
    ) -> tuple[Tensor, list[KeysAndValues]]:
        """`run` for new tokens alone, given the earlier ones' keys and values."""
        updated = []
        for n, attending in enumerate(self.to_self):
            x, cache = attending.step(x, bias, caches[n], place)
            updated.append(cache)
            if memory:
                x = self.to_memory[n].run(x, memory_bias, memory[n], False)
            x = self.feed_forward[n].run(x, False)
        return self.norm(x), updated


class Transformer(keras.layers.Layer):
    def __init__(self, task: Task, h: HParams, vocab_size: int, classes: int = 0) -> None:
        super().__init__(name="transformer")
        self.task, self.h = task, h
        self.tables: dict[str, Any] = {}
        uses = {"translate": ("inputs", "targets", "softmax"), "language_model": ("targets", "softmax")}
        for use in uses.get(task, ("inputs",)):
            name = self._table_name(use)
            if name not in self.tables:
                self.tables[name] = self.add_weight((vocab_size, h.hidden_size), _embedding, name=f"{name}_embedding")
        if task != "language_model":
            if h.use_target_space_embedding:
                self.target_space = self.add_weight((_TARGET_SPACES, h.hidden_size), _glorot(h), name="target_space")
            self.encoder = Stack(h, h.num_encoder_layers or h.num_hidden_layers, False, "encoder")
        if task == "classify":
            self.classifier = _dense(h, h.hidden_size, classes, "classifier", dtype="float32")
        else:
            self.decoder = Stack(h, h.num_decoder_layers or h.num_hidden_layers, task == "translate", "decoder")
        self.built = True

    def logits(self, batch: Tensors, training: bool = False) -> Tensor:
        """Float32 [rows, length, ids or classes]. Each token of a classified example carries the example's logits."""
        if self.task == "classify":
            segment = batch["inputs_segment"]
            same = ops.cast(_same_example(segment, segment), "float32")
            encoded = ops.cast(self.encode(batch, training), "float32")
            return self.classifier(ops.matmul(same / ops.sum(same, axis=-1, keepdims=True), encoded))

        segment, position = batch["targets_segment"], batch["targets_position"]
        memory, memory_bias = [], None
        if self.task == "translate":
            memory = self.decoder.memory_keys_and_values(self.encode(batch, training))
            memory_bias = attention_bias(_same_example(segment, batch["inputs_segment"]))
        previous = ops.where(position > 0, ops.roll(batch["targets"], 1, axis=1), 0)
        earlier = position[:, None, :] <= position[:, :, None]
        bias = attention_bias(ops.logical_and(_same_example(segment, segment), earlier))
        x = self.decoder.run(self.embed("targets", previous, position), bias, memory, memory_bias, training)
        return self.project(x)

    def encode(self, batch: Tensors, training: bool = False) -> Tensor:
        x = self.embed("inputs", batch["inputs"], batch["inputs_position"])
        if self.h.use_target_space_embedding:
            x += ops.cast(self.target_space[0], x.dtype)
        segment = batch["inputs_segment"]
        return self.encoder.run(x, attention_bias(_same_example(segment, segment)), [], None, training)

    def embed(self, use: str, ids: Tensor, position: Tensor) -> Tensor:
        """Id 0 embeds as zeros, which is also what the decoder is given to start from."""
        hidden = self.h.hidden_size
        x = ops.take(self.tables[self._table_name(use)], ids, axis=0) * math.sqrt(hidden)
        x = ops.where(ops.expand_dims(ids > 0, -1), x, 0.0) + _timing_signal(position, hidden)
        return ops.cast(x, self.compute_dtype)

    def project(self, x: Tensor) -> Tensor:
        return token_logits(x, self.tables[self._table_name("softmax")])

    def _table_name(self, use: str) -> str:
        return "shared" if self.h.shared_embedding_and_softmax_weights else use


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """In nats, for each token. With smoothing, the smoothed target's own entropy is taken off, as the original did."""
    size = logits.shape[-1]
    high, low = 1 - smoothing, smoothing / (size - 1)
    soft = ops.where(ops.equal(ops.expand_dims(targets, -1), ops.arange(size, dtype="int32")), high, low)
    entropy = -high * math.log(high) - smoothing * math.log(low or 1)
    return ops.logsumexp(logits, axis=-1) - ops.sum(soft * logits, axis=-1) - entropy


def scored(task: Task, batch: Any) -> Tensor:
    """Where a batch, of arrays or of tensors, has something to predict."""
    if task == "classify":
        return (batch["inputs_segment"] > 0) & (batch["inputs_position"] < 1)
    return batch["targets_segment"] > 0


def _same_example(queries: Tensor, keys: Tensor) -> Tensor:
    return ops.equal(queries[:, :, None], keys[:, None, :])


def _timing_signal(position: Tensor, hidden: int) -> Tensor:
    """All the sines, then all the cosines, with wavelengths from 2 pi to 10,000 times that."""
    frequencies = np.geomspace(1, 1e-4, hidden // 2, dtype=np.float32)
    angles = ops.expand_dims(ops.cast(position, "float32"), -1) * frequencies
    return ops.pad(ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=-1), [[0, 0], [0, 0], [0, hidden % 2]])

"""ELECTRA's networks: a BERT encoder over embeddings that may be narrower than it, and three heads."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..layers.attention import Attention, attention_bias
from ..layers.dense import Dense, token_logits
from ..trainer.randomness import dropout
from ..trainer.task import Tensor, Tensors
from .settings import Pretrain, Shape


class BaseLayer(keras.layers.Layer):
    """A layer that is built as it is made. Its weights are drawn by NumPy, so a seed gives one model everywhere."""

    def __init__(self, name: str, shape: Shape, random: np.random.Generator) -> None:
        super().__init__(name=name, autocast=False)
        self.shape, self.random = shape, random
        self.built = True

    def normal(self, size: tuple[int, ...], dtype: object = None) -> np.ndarray:
        """Cut off at two standard deviations."""
        values = self.random.standard_normal(math.prod(size), np.float32)
        while len(outside := np.flatnonzero(np.abs(values) > 2)):
            values[outside] = self.random.standard_normal(len(outside), np.float32)
        return values.reshape(size) * self.shape.initializer_range

    def glorot(self, size: tuple[int, ...], dtype: object = None) -> np.ndarray:
        """TensorFlow's default, which the original leaves on its projection and its output layers."""
        return (self.random.uniform(-1, 1, size) * math.sqrt(6 / sum(size))).astype(np.float32)

    def new_dense(self, name: str, inputs: int, outputs: int, glorot: bool = False) -> Dense:
        initializer = self.glorot if glorot else self.normal
        layer = Dense(outputs, kernel_initializer=initializer, name=f"{self.name}.{name}")
        layer.build((None, inputs))
        return layer

    def new_norm(self, name: str, width: int) -> keras.layers.LayerNormalization:
        layer = keras.layers.LayerNormalization(epsilon=self.shape.layer_norm_eps, name=f"{self.name}.{name}")
        layer.build((None, None, width))
        return layer

    def new_weight(self, name: str, size: tuple[int, ...], initializer: Callable[..., Any] | str) -> keras.Variable:
        return self.add_weight(size, initializer, name=name, autocast=False)

    def activate(self, x: Tensor) -> Tensor:
        if self.shape.hidden_act == "gelu_new":
            return ops.gelu(x, approximate=True)
        return ops.relu(x) if self.shape.hidden_act == "relu" else gelu(x)

    def drop(self, x: Tensor, training: bool) -> Tensor:
        return dropout(x, self.shape.hidden_dropout_prob) if training else x


def gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


class Embeddings(BaseLayer):
    def __init__(self, name: str, shape: Shape, random: np.random.Generator) -> None:
        super().__init__(name, shape, random)
        width = shape.embedding_size
        self.words = self.new_weight("words", (shape.vocab_size, width), self.normal)
        self.positions = self.new_weight("positions", (shape.max_position_embeddings, width), self.normal)
        self.segments = self.new_weight("segments", (shape.type_vocab_size, width), self.normal)
        self.norm = self.new_norm("norm", width)

    def call(self, ids: Tensor, segment_ids: Tensor, training: bool = False) -> Tensor:
        segments = ops.where(ops.expand_dims(segment_ids, -1) > 0, self.segments.value[1], self.segments.value[0])
        x = ops.take(self.words.value, ids, axis=0) + self.positions.value[: ids.shape[1]] + segments
        return self.drop(self.norm(x), training)


class Block(BaseLayer):
    def __init__(self, name: str, shape: Shape, random: np.random.Generator) -> None:
        super().__init__(name, shape, random)
        hidden, heads, rate = shape.hidden_size, shape.num_attention_heads, shape.attention_probs_dropout_prob
        self.attention = Attention(hidden, heads, rate, True, lambda: self.normal, name=f"{name}.attention")
        self.attention_norm = self.new_norm("attention_norm", hidden)
        self.widen = self.new_dense("widen", hidden, shape.intermediate_size)
        self.narrow = self.new_dense("narrow", shape.intermediate_size, hidden)
        self.norm = self.new_norm("norm", hidden)

    def call(self, x: Tensor, bias: Tensor, first_only: bool = False, training: bool = False) -> Tensor:
        memory = x
        x = x[:, :1] if first_only else x
        x = self.attention_norm(x + self.drop(self.attention(x, bias, memory, training=training), training))
        return self.norm(x + self.drop(self.narrow(self.activate(self.widen(x))), training))


class Encoder(BaseLayer):
    def __init__(self, name: str, shape: Shape, random: np.random.Generator, shared: Embeddings | None = None) -> None:
        super().__init__(name, shape, random)
        self.embeddings = shared or Embeddings(f"{name}.embeddings", shape, random)
        narrow = shape.embedding_size != shape.hidden_size
        self.project = (
            self.new_dense("project", shape.embedding_size, shape.hidden_size, glorot=True) if narrow else None
        )
        self.blocks = [Block(f"{name}.layer_{number}", shape, random) for number in range(shape.num_hidden_layers)]

    def call(self, batch: Tensors, first_only: bool = False, training: bool = False) -> Tensor:
        """With `first_only`, the last block computes only the first token, which is all that a classifier reads."""
        x = self.embeddings(batch["input_ids"], batch["segment_ids"], training=training)
        x = self.project(x) if self.project else x
        bias = attention_bias(ops.expand_dims(batch["input_mask"] > 0, 1))
        for block in self.blocks:
            x = block(x, bias, first_only=first_only and block is self.blocks[-1], training=training)
        return x


class Generator(BaseLayer):
    """Predicts tokens. The word embeddings are also its softmax matrix."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__("generator_head", encoder.shape, encoder.random)
        self.encoder = encoder
        self.dense = self.new_dense("dense", self.shape.hidden_size, self.shape.embedding_size)
        self.norm = self.new_norm("norm", self.shape.embedding_size)
        self.bias = self.new_weight("bias", (self.shape.vocab_size,), "zeros")

    def call(self, batch: Tensors, places: Tensor, training: bool = False) -> Tensor:
        """Logits [batch, places, vocabulary]. `places` is one-hot: a TPU multiplies faster than it gathers."""
        x = self.encoder(batch, training=training)
        x = self.norm(self.activate(self.dense(ops.matmul(ops.cast(places, x.dtype), x))))
        return token_logits(x, self.encoder.embeddings.words.value) + self.bias.value


class Discriminator(BaseLayer):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__("discriminator_head", encoder.shape, encoder.random)
        self.encoder = encoder
        self.dense = self.new_dense("dense", self.shape.hidden_size, self.shape.hidden_size)
        self.out = self.new_dense("out", self.shape.hidden_size, 1, glorot=True)

    def call(self, batch: Tensors, training: bool = False) -> Tensor:
        """For each token, the logit that it was replaced."""
        return ops.cast(self.out(self.activate(self.dense(self.encoder(batch, training=training)))), "float32")[..., 0]


class Classifier(BaseLayer):
    """Outputs for each example, or for each token. The heads are those of the same architecture in Hugging Face."""

    def __init__(
        self, shape: Shape, outputs: int, seed: int, architecture: str = "electra", per_token: bool = False
    ) -> None:
        super().__init__("classifier", shape, np.random.default_rng(seed))
        self.architecture, self.per_token = architecture, per_token
        self.encoder = Encoder("electra", shape, self.random)
        self.dense = None if per_token else self.new_dense("dense", shape.hidden_size, shape.hidden_size)
        self.out = self.new_dense("out", shape.hidden_size, outputs, glorot=architecture == "electra")

    def call(self, batch: Tensors, training: bool = False) -> Tensor:
        x = self.encoder(batch, first_only=not self.per_token, training=training)
        if self.dense and self.architecture == "bert":
            x = ops.tanh(self.dense(x[:, 0]))
        elif self.dense:
            x = gelu(self.dense(self.drop(x[:, 0], training)))
        return ops.cast(self.out(self.drop(x, training)), "float32")


class Electra(BaseLayer):
    """What is pretrained. The original's ablations leave out one network, or give both the same encoder."""

    def __init__(self, params: Pretrain, vocab_size: int, shapes: Sequence[Shape] = ()) -> None:
        """`shapes` are those of a published discriminator and generator."""
        main, other = shapes or (shape := params.shape(vocab_size), params.generator_shape(shape))
        super().__init__("pretraining", main, np.random.default_rng(params.seed))
        self.encoder = Encoder("electra", self.shape, self.random)
        self.discriminator = Discriminator(self.encoder) if params.electra_objective else None
        encoder = self.encoder
        if params.electra_objective and params.untied_generator and not params.uniform_generator:
            tables = {(each.embedding_size, each.max_position_embeddings) for each in (main, other)}
            shared = None if params.untied_generator_embeddings or len(tables) > 1 else encoder.embeddings
            encoder = Encoder("generator", other, self.random, shared)
        self.generator = None if params.uniform_generator else Generator(encoder)

"""The parameters of each task, under the original's names where it has them, and the shapes they resolve to."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

from ..text.options import DataOptions, TableOptions

DEFAULT_VOCAB_SIZE = 30522

_SIZES = {"small": (256, 12), "base": (768, 12), "large": (1024, 24)}


def _bounded(default: object, **metadata: object) -> Any:
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Shape:
    """One network, by the names in BERT's and Hugging Face's config files."""

    hidden_size: int = _bounded(256, min=1, max=16_384)
    num_hidden_layers: int = _bounded(12, min=1, max=256)
    num_attention_heads: int = _bounded(4, min=1)
    intermediate_size: int = _bounded(1024, min=1, max=65_536)
    hidden_act: Literal["gelu", "gelu_new", "relu"] = "gelu"
    hidden_dropout_prob: float = _bounded(0.1, min=0, below=1)
    attention_probs_dropout_prob: float = _bounded(0.1, min=0, below=1)
    max_position_embeddings: int = _bounded(512, min=8, max=65_536)
    type_vocab_size: int = _bounded(2, min=2, max=64)
    initializer_range: float = _bounded(0.02, above=0)
    layer_norm_eps: float = _bounded(1e-12, above=0)
    embedding_size: int = _bounded(128, min=1, max=16_384)
    vocab_size: int = _bounded(DEFAULT_VOCAB_SIZE, min=6, max=2_000_000)

    def resized(self, hidden: int, layers: int) -> "Shape":
        return dataclasses.replace(
            self,
            hidden_size=hidden,
            num_hidden_layers=layers,
            num_attention_heads=max(1, hidden // 64),
            intermediate_size=4 * hidden,
        )


@dataclass(frozen=True)
class Common(DataOptions):
    """None means: as the data says."""

    task: Literal["prepare", "pretrain", "finetune"] = "pretrain"
    vocab_file: str | None = None
    vocab_size: int | None = _bounded(None, min=6, max=2_000_000)
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    max_seq_length: int | None = _bounded(None, min=8, max=65_536)
    seed: int = _bounded(0, min=0, below=2**32)
    ignored: tuple[str, ...] = _bounded((), identity=False)  # the original's settings that the stack replaces


@dataclass(frozen=True)
class Prepare(Common):
    blanks_separate_docs: bool = True
    split_long_lines: bool = True
    held_out_share: float | None = _bounded(None, min=0, max=0.5)
    num_out_files: int | None = _bounded(None, min=1, max=10_000)
    num_processes: int | None = _bounded(None, min=1, max=1024, identity=False)
    max_text_mb: float | None = _bounded(None, above=0)


@dataclass(frozen=True)
class Training(Common):
    model_size: Literal["small", "base", "large"] = "small"
    model_hparam_overrides: tuple[tuple[str, Any], ...] = ()
    embedding_size: int | None = _bounded(None, min=1, max=16_384)
    weight_decay_rate: float = _bounded(0.01, min=0)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    iterations_per_loop: int | None = _bounded(None, min=1, max=1000, identity=False)
    checkpoint_seconds: float = _bounded(300, min=0, identity=False)
    save_checkpoints_steps: int | None = _bounded(None, min=1, identity=False)
    keep_checkpoint_max: int = _bounded(1, min=0, identity=False)
    model_name: str | None = _bounded(None, identity=False)
    use_tpu: bool | None = _bounded(None, identity=False)
    num_tpu_cores: int | None = _bounded(None, min=1, identity=False)
    tpu_name: str | None = _bounded(None, identity=False)

    def shape(self, vocab_size: int) -> Shape:
        """The discriminator's."""
        overrides = dict(self.model_hparam_overrides)
        hidden, layers = _SIZES[self.model_size]
        hidden = overrides.get("hidden_size", hidden)
        embedding = self.embedding_size or (128 if self.model_size == "small" else hidden)
        plain = Shape(embedding_size=embedding, vocab_size=vocab_size).resized(hidden, layers)
        return dataclasses.replace(plain, **overrides)


@dataclass(frozen=True)
class Pretrain(Training, Prepare):
    pretrain_tfrecords: str | None = None
    debug: bool = False
    do_train: bool = True
    do_eval: bool = True
    train_batch_size: int = _bounded(128, min=1, max=1 << 20)
    eval_batch_size: int = _bounded(128, min=1, max=1 << 20)
    num_train_steps: int = _bounded(1_000_000, min=1, below=2**31)
    num_eval_steps: int = _bounded(100, min=1)
    num_warmup_steps: int = _bounded(10_000, min=0)
    learning_rate: float = _bounded(5e-4, above=0)
    lr_decay_power: float = _bounded(1.0, min=0)
    electra_objective: bool = True
    gen_weight: float = _bounded(1.0, min=0)
    disc_weight: float = _bounded(50.0, min=0)
    mask_prob: float = _bounded(0.15, above=0, below=1)
    max_predictions_per_seq: int | None = _bounded(None, min=1, max=65_536)
    generator_layers: float = _bounded(1.0, above=0, max=16)
    generator_hidden_size: float = _bounded(0.25, above=0, max=16)
    untied_generator: bool = True
    untied_generator_embeddings: bool = False
    uniform_generator: bool = False
    disallow_correct: bool = False
    temperature: float = _bounded(1.0, above=0)

    def generator_shape(self, main: Shape) -> Shape:
        hidden = max(1, round(main.hidden_size * self.generator_hidden_size))
        shape = main.resized(hidden, max(1, round(main.num_hidden_layers * self.generator_layers)))
        return dataclasses.replace(shape, embedding_size=hidden) if self.untied_generator_embeddings else shape

    def predictions(self, length: int) -> int:
        """The most masked positions in an example."""
        return self.max_predictions_per_seq or max(1, int((self.mask_prob + 0.005) * length))

    def rate(self, step: int) -> float:
        return scheduled(self.learning_rate, step, self.num_train_steps, self.num_warmup_steps, self.lr_decay_power)


@dataclass(frozen=True)
class Finetune(Training, TableOptions):
    train_file: str | None = None
    eval_file: str | None = None
    from_scratch: bool = False
    fresh_layers: int = _bounded(0, min=0)
    max_examples: int | None = _bounded(None, min=10)
    train_batch_size: int = _bounded(32, min=1, max=1 << 20)
    eval_batch_size: int = _bounded(32, min=1, max=1 << 20)
    num_train_epochs: float = _bounded(3.0, above=0, max=10_000)
    learning_rate: float = _bounded(1e-4, above=0)
    warmup_proportion: float = _bounded(0.1, min=0, max=1)
    layerwise_lr_decay: float = _bounded(0.8, above=0, max=1)
    adam_bias_correction: bool = False
    length_buckets: int = _bounded(4, min=1, max=16)


def scheduled(peak: float, step: int, total: int, warmup: int, power: float = 1.0) -> float:
    """As in the original, the decay runs during the warm-up too, and step 0 has rate 0."""
    return peak * max(0.0, 1 - step / total) ** power * (min(1.0, step / warmup) if warmup else 1.0)

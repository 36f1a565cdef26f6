"""The hparams that we implement, how a user's are read, and the learning rate that they describe."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..checks import Invalid, Problem, coerce, read, suggest
from .original_hparams import NO_EFFECT, UNIMPLEMENTED

MAX_LENGTH = 16_384


def _between(default: Any, low: float, high: float) -> Any:
    return field(default=default, metadata={"min": low, "max": high})


def _share(default: float) -> Any:
    return field(default=default, metadata={"min": 0, "below": 1})


def _positive(default: float) -> Any:
    return field(default=default, metadata={"above": 0})


@dataclass(frozen=True)
class HParams:
    """The defaults are `transformer_base`."""

    hidden_size: int = _between(512, 2, 32_768)
    filter_size: int = _between(2048, 1, 262_144)
    num_heads: int = _between(8, 1, 1024)
    num_hidden_layers: int = _between(6, 1, 256)
    num_encoder_layers: int = _between(0, 0, 256)
    num_decoder_layers: int = _between(0, 0, 256)
    shared_embedding_and_softmax_weights: bool = True
    use_target_space_embedding: bool = True
    layer_preprocess_sequence: Literal["n", "none"] = "n"
    layer_postprocess_sequence: Literal["da", "dan"] = "da"
    norm_epsilon: float = _positive(1e-6)
    initializer_gain: float = _positive(1.0)
    activation_dtype: Literal["float32", "bfloat16"] = "float32"

    attention_dropout: float = _share(0.1)
    relu_dropout: float = _share(0.1)
    layer_prepostprocess_dropout: float = _share(0.1)
    attention_dropout_broadcast_dims: str = ""
    relu_dropout_broadcast_dims: str = ""
    layer_prepostprocess_dropout_broadcast_dims: str = ""
    label_smoothing: float = _share(0.1)

    batch_size: int = _between(4096, 1, 2**22)
    max_length: int = _between(256, 0, MAX_LENGTH)
    min_length: int = _between(0, 0, MAX_LENGTH)
    max_input_seq_length: int = _between(0, 0, MAX_LENGTH)
    max_target_seq_length: int = _between(0, 0, MAX_LENGTH)

    optimizer: Literal["adam", "Adafactor"] = "adam"
    optimizer_adam_beta1: float = _share(0.9)
    optimizer_adam_beta2: float = _share(0.997)
    optimizer_adam_epsilon: float = _positive(1e-9)
    optimizer_adafactor_clipping_threshold: float = _positive(1.0)
    optimizer_adafactor_memory_exponent: float = _positive(0.8)
    optimizer_adafactor_multiply_by_parameter_scale: bool = True
    clip_grad_norm: float = _between(0.0, 0, 1e9)

    learning_rate_schedule: str = "constant*linear_warmup*rsqrt_decay*rsqrt_hidden_size"
    learning_rate_constant: float = _positive(2.0)
    learning_rate_warmup_steps: int = _positive(8000)
    learning_rate_decay_steps: int = _positive(5000)
    learning_rate_decay_rate: float = _between(1.0, 0, 1)
    learning_rate: float = _positive(0.2)

    @property
    def factors(self) -> list[str]:
        return [name.strip() for name in self.learning_rate_schedule.split("*") if name.strip()]

    def rate(self, step: int, train_steps: int) -> float:
        """The learning rate after `step` steps."""
        return math.prod(_FACTORS[name][0](self, step, train_steps) for name in self.factors)


BASE: Mapping[str, Any] = {**dataclasses.asdict(HParams()), **NO_EFFECT, **UNIMPLEMENTED}

_WARMUP, _DECAY = "learning_rate_warmup_steps", "learning_rate_decay_steps"


def _after_warmup(h: HParams, step: int) -> int:
    return max(0, step - h.learning_rate_warmup_steps)


def _cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def _legacy(h: HParams, step: int, total: int) -> float:
    noam = min((step + 1) * h.learning_rate_warmup_steps**-1.5, (step + 1) ** -0.5) * h.hidden_size**-0.5
    return noam * h.learning_rate * (10 if h.optimizer == "adam" else 5000)


# Each factor of a schedule, and the hparams that it reads.
_FACTORS: dict[str, tuple[Callable[[HParams, int, int], float], tuple[str, ...]]] = {
    "constant": (lambda h, step, total: h.learning_rate_constant, ("learning_rate_constant",)),
    "linear_warmup": (lambda h, step, total: min(1, step / h.learning_rate_warmup_steps), (_WARMUP,)),
    "linear_decay": (lambda h, step, total: min(1, (total - step) / h.learning_rate_decay_steps), (_DECAY,)),
    "rsqrt_decay": (lambda h, step, total: max(step, h.learning_rate_warmup_steps) ** -0.5, (_WARMUP,)),
    "rsqrt_normalized_decay": (lambda h, step, total: max(1, step / h.learning_rate_warmup_steps) ** -0.5, (_WARMUP,)),
    "rsqrt_hidden_size": (lambda h, step, total: h.hidden_size**-0.5, ()),
    "single_cycle_cos_decay": (
        lambda h, step, total: _cosine(_after_warmup(h, step) / max(1, _after_warmup(h, total))),
        (_WARMUP,),
    ),
    "exp_decay": (
        lambda h, step, total: h.learning_rate_decay_rate ** (_after_warmup(h, step) / h.learning_rate_decay_steps),
        (_WARMUP, _DECAY, "learning_rate_decay_rate"),
    ),
    "legacy": (_legacy, ("learning_rate", _WARMUP)),
}


def read_overrides(given: object) -> tuple[dict[str, Any], list[Problem]]:
    """The `hparams` parameter, a map or `a=1,b=2`, with each value in its hparam's type."""
    try:
        pairs = given if isinstance(given, Mapping) else _split(given)
    except ValueError as error:
        return {}, [Problem("hparams", given, f"{error}. Write a map, or text like batch_size=1024,num_heads=4.")]
    overrides, problems = {}, []
    for name, value in pairs.items():
        if name not in BASE:
            problems.append(Problem(f"hparams.{name}", value, f"is not an hparam. {nearest(name)}"))
            continue
        try:
            kind = type(BASE[name])
            overrides[name] = coerce(value, kind) if kind in (bool, int, float, str) else value
        except ValueError as error:
            problems.append(Problem(f"hparams.{name}", value, str(error)))
    return overrides, problems


def resolve(
    of_set: Mapping[str, Any], overrides: Mapping[str, Any], set_at: Mapping[str, str] | None = None
) -> HParams:
    """A set's values with a user's overrides. `set_at` gives the line at which a user's own set assigned each.

    An override that would change nothing is refused. A set is shared between runs, so it may hold values that have no
    effect, provided that they had none in the original either.
    """
    values = {**of_set, **overrides}
    hparams, problems = read(HParams, {name: values[name] for name in _IMPLEMENTED})
    problems += unimplemented(values)
    if not problems:
        problems = _conflicts(hparams)
    if not problems:
        changed = {name: value for name, value in overrides.items() if value != of_set[name]}
        for name, value in changed.items():
            if reason := unused(name, hparams):
                problems.append(Problem(name, value, reason))
    if problems:
        lines = {name: line for name, line in (set_at or {}).items() if name not in overrides}
        raise Invalid(
            dataclasses.replace(p, key=f"{lines[p.key]}: hparams.{p.key}" if p.key in lines else f"hparams.{p.key}")
            for p in problems
        )
    return hparams


def nearest(name: str) -> str:
    return suggest(name, _IMPLEMENTED)


def unimplemented(values: Mapping[str, Any], prefix: str = "") -> list[Problem]:
    return [
        Problem(prefix + name, values[name], f"is not supported. The only supported value is {json.dumps(fixed)}.")
        for name, fixed in UNIMPLEMENTED.items()
        if values.get(name, fixed) != fixed
    ]


def unused(name: str, hparams: HParams) -> str | None:
    """Why an hparam has no effect under these settings, if it has none."""
    if name == "dropout":
        return "has no effect on a Transformer. Set layer_prepostprocess_dropout, attention_dropout or relu_dropout."
    if name in NO_EFFECT:
        return "has no effect here: it only tuned the original's speed or input pipeline. Remove it."
    if name.startswith("optimizer_") and not name.startswith(f"optimizer_{hparams.optimizer.lower()}_"):
        return f"has no effect with the optimizer {hparams.optimizer}. Remove it, or change `optimizer`."
    used = sorted({read for factor in hparams.factors for read in _FACTORS[factor][1]})
    if name.startswith("learning_rate") and name not in (*used, "learning_rate_schedule"):
        return (
            f"has no effect on the schedule {hparams.learning_rate_schedule}. "
            f"Set {' or '.join([*used, 'learning_rate_schedule'])}."
        )
    return None


def shared_axes(dims: str, rank: int) -> tuple[int | None, ...]:
    """The noise shape for a `*_broadcast_dims` hparam, or a ValueError."""
    axes = [int(axis) for axis in dims.split(",") if axis.strip()]
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(dims)
    return tuple(1 if axis in axes or axis - rank in axes else None for axis in range(rank))


_IMPLEMENTED = [entry.name for entry in dataclasses.fields(HParams)]


def _conflicts(h: HParams) -> list[Problem]:
    problems = []
    if h.hidden_size % h.num_heads:
        message = f"does not divide hidden_size, {h.hidden_size}. Change one of them."
        problems.append(Problem("num_heads", h.num_heads, message))
    if not h.max_length and h.batch_size > MAX_LENGTH:
        problems.append(Problem("max_length", 0, f"means batch_size, which is too large. Use at most {MAX_LENGTH}."))
    for factor in [name for name in h.factors or [""] if name not in _FACTORS]:
        message = f"has the factor {factor!r}, which is not supported. {suggest(factor, _FACTORS)}"
        problems.append(Problem("learning_rate_schedule", h.learning_rate_schedule, message))
    for part, rank in (("attention", 4), ("relu", 3), ("layer_prepostprocess", 3)):
        name = f"{part}_dropout_broadcast_dims"
        try:
            shared_axes(getattr(h, name), rank)
        except ValueError:
            problems.append(Problem(name, getattr(h, name), f"is not a list of axes below {rank}. Write it like 0,1."))
    return problems


def _split(given: object) -> Mapping[str, object]:
    if given is None:
        return {}
    if not isinstance(given, str):
        raise ValueError("is neither a map nor text")
    text = given.strip().strip(",")
    if text.startswith("{"):
        return json.loads(text)
    pairs: dict[str, object] = {}
    # A comma ends a value only where a name follows, so that a list of axes such as 0,1 stays whole.
    for item in filter(None, re.split(r"[,;\s]+(?=[A-Za-z_][\w-]*\s*=)", text)):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals or name in pairs:
            raise ValueError(f"gives {name} twice" if equals else f"has no value for {name}")
        pairs[name] = value.strip("'\"“”‘’")
    return pairs

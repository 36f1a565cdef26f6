"""What a run is asked to do. `params.py` reads and checks it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..text.labels import MAX_CLASSES
from ..text.options import TableOptions
from .hparams import MAX_LENGTH, HParams

Task = Literal["translate", "language_model", "classify"]

SIDES: Mapping[Task, tuple[str, ...]] = {
    "translate": ("inputs", "targets"),
    "language_model": ("targets",),
    "classify": ("inputs",),
}
"""The features that hold text."""

_CADENCE = {"min": 1, "identity": False}


@dataclass(frozen=True)
class Params(TableOptions):
    """None means that the value is inferred from the data."""

    problem: str | None = None
    model: Literal["transformer", "transformer_encoder"] | None = None
    hparams_set: str = "transformer_base"
    hparams: tuple[tuple[str, Any], ...] = ()
    train_steps: int = field(default=250_000, metadata={"min": 1, "below": 2**31})
    eval_steps: int = field(default=100, metadata={"min": 0, "max": 10_000})
    t2t_usr_dir: str | None = None
    random_seed: int = field(default=0, metadata={"min": 0, "below": 2**31})

    task: Task | None = None
    num_classes: int | None = field(default=None, metadata={"min": 2, "max": MAX_CLASSES})
    packed_length: int | None = field(default=None, metadata={"min": 2, "max": MAX_LENGTH})
    vocab_filename: str | None = None
    approx_vocab_size: int | None = field(default=None, metadata={"min": 64, "max": 2**18})
    source: str | None = None
    target: str | None = None
    datagen_only: bool = False

    beam_size: int = field(default=4, metadata={"min": 1, "max": 32})
    alpha: float = field(default=0.6, metadata={"min": 0, "max": 5})
    extra_length: int = field(default=50, metadata={"min": 1, "max": 4096})

    local_eval_frequency: int = field(default=1000, metadata=_CADENCE)
    log_step_count_steps: int = field(default=100, metadata=_CADENCE)
    iterations_per_loop: int | None = field(default=None, metadata={**_CADENCE, "max": 1000})
    keep_checkpoint_max: int = field(default=1, metadata={**_CADENCE, "min": 0})
    save_checkpoints_secs: float = field(default=600, metadata={"min": 0, "identity": False})

    @property
    def requested_task(self) -> Task | None:
        if self.task:
            return self.task
        if self.model == "transformer_encoder":
            return "classify"
        return "translate" if self.source else None

    def precision(self, h: HParams) -> str:
        """The original's sets all say float32, so that value counts only when the user sets it."""
        is_chosen = h.activation_dtype == "bfloat16" or "activation_dtype" in dict(self.hparams)
        return h.activation_dtype if is_chosen else "auto"

"""What pretraining and fine-tuning set up alike."""

from collections.abc import Callable

from ..checks import Hardware
from ..trainer.optimizers import Adam
from ..trainer.task import Cadence
from .settings import Finetune, Training

CLIP_NORM = 1.0


def optimizer(params: Training, rate_factor: Callable[[str], float] | None = None) -> Adam:
    """BERT's Adam, which has no bias correction unless fine-tuning asks for it."""
    corrects = isinstance(params, Finetune) and params.adam_bias_correction
    return Adam(epsilon=1e-6, weight_decay=params.weight_decay_rate, bias_correction=corrects, rate_factor=rate_factor)


def steps_per_dispatch(params: Training, hardware: Hardware) -> int:
    has_one_shape = not isinstance(params, Finetune) or params.length_buckets == 1
    return params.iterations_per_loop or (20 if hardware.device_kind == "tpu" and has_one_shape else 1)


def cadence(params: Training, total_steps: int, evaluate_steps: int | None = None) -> Cadence:
    log_steps = max(params.iterations_per_loop or 1, min(100, total_steps // 20))
    return Cadence(
        params.checkpoint_seconds, params.save_checkpoints_steps, params.keep_checkpoint_max, log_steps, evaluate_steps
    )

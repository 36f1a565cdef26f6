"""A checkpoint is one safetensors file, replaced atomically: weights, optimizer slots and the step."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ..checks import Invalid, Problem, invalid
from .job import atomic_write
from .task import Arrays

NAME = "checkpoint.safetensors"
HISTORY = "checkpoints"

_RESTART = "Remove resumeFrom, or use `tpustack retry --fresh`, to start from step 0."


@dataclass(frozen=True)
class Checkpoint:
    step: int
    train_seconds: float
    fixed: Mapping[str, object]
    state: Arrays


def save(model_dir: Path, checkpoint: Checkpoint, keep: int = 1) -> None:
    """With `keep` above 1, that many of the newest also stay in `checkpoints/`. With 0, all of them do."""
    for name, value in checkpoint.state.items():
        if not np.isfinite(value).all():
            raise diverged(name, checkpoint.step)
    metadata = {
        "format": 1,
        "step": checkpoint.step,
        "train_seconds": checkpoint.train_seconds,
        "fixed": checkpoint.fixed,
    }
    with atomic_write(model_dir / NAME) as temporary:
        save_file(checkpoint.state, temporary, {"tpustack": json.dumps(metadata)})
        with temporary.open("rb") as file:
            os.fsync(file.fileno())  # the disk may outlive the machine
    if keep != 1:
        with atomic_write(model_dir / HISTORY / f"step-{checkpoint.step:09d}.safetensors") as temporary:
            temporary.hardlink_to(model_dir / NAME)
        for old in sorted((model_dir / HISTORY).glob("step-*.safetensors"))[:-keep]:
            old.unlink()


def load(path: Path, slots: bool = True) -> Checkpoint:
    """Read a checkpoint file, or the newest in a MODEL_DIR."""
    path = path / NAME if path.is_dir() else path
    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads((file.metadata() or {}).get("tpustack", "{}"))
            if metadata.get("format") != 1:
                raise invalid(
                    "checkpoint", str(path), f"has a format that this version of tpustack cannot read. {_RESTART}"
                )
            state = {name: file.get_tensor(name) for name in file.keys() if slots or ":" not in name}  # noqa: SIM118
    except (SafetensorError, FileNotFoundError) as error:
        raise invalid("checkpoint", str(path), f"cannot be read ({error}). {_RESTART}") from None
    return Checkpoint(metadata["step"], metadata["train_seconds"], metadata["fixed"], state)


def has_earlier_rules(model_dir: Path) -> bool:
    """Whether there is a checkpoint whose run reads its data as in ../earlier_rules.py. Those runs did not say so."""
    return (model_dir / NAME).exists() and bool(load(model_dir, slots=False).fixed.get("earlier_rules", True))


def load_weights(model: Any, path: Path) -> Checkpoint:
    """Give a built model the weights in a checkpoint file or a MODEL_DIR, without training."""
    checkpoint = load(path, slots=False)
    shapes = {variable.path: tuple(variable.shape) for variable in model.trainable_variables}
    if problems := _shape_problems(checkpoint.state, shapes):
        raise Invalid(problems)
    for variable in model.trainable_variables:
        variable.assign(checkpoint.state[variable.path])
    return checkpoint


def check_compatible(
    checkpoint: Checkpoint, shapes: Mapping[str, tuple[int, ...]], fixed: Mapping[str, object], total_steps: int
) -> None:
    """Refuse a checkpoint that this run cannot continue from, as one that came through resumeFrom may be."""
    problems = []
    for key, value in json.loads(json.dumps(fixed)).items():
        if (saved := checkpoint.fixed.get(key, value)) != value:
            message = f"was {saved} in the run being resumed. Use the same value. {_RESTART}"
            problems.append(Problem(key, value, message))
    problems = problems or _shape_problems(checkpoint.state, shapes)
    if not problems and checkpoint.step > total_steps:
        message = f"is at step {checkpoint.step:,}, past this run's {total_steps:,}. Train for longer. {_RESTART}"
        problems = [Problem("checkpoint", None, message)]
    if problems:
        raise Invalid(problems)


def diverged(what: str, step: int) -> Invalid:
    return invalid(
        "training",
        None,
        f"{what} is NaN or infinite by step {step:,}. No checkpoint contains such values. "
        "Lower the learning rate. Use resumeFrom to continue from the last checkpoint.",
    )


def _shape_problems(state: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> list[Problem]:
    saved = {name: value.shape for name, value in state.items()}
    for name in (*shapes, *saved):
        if saved.get(name) != shapes.get(name):
            message = (
                f"belongs to another model or optimizer: {name} is {saved.get(name, 'absent')} there and "
                f"{shapes.get(name, 'absent')} here. Use the settings it was trained with. {_RESTART}"
            )
            return [Problem("checkpoint", None, message)]
    return []

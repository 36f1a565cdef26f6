"""The training step, for `tpustack check --compile`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax import ShapeDtypeStruct

from ..trainer import compile_hook
from ..trainer.devices import use_precision
from . import data, training
from .files import SIDE
from .params import parse

EXAMPLES = 60_000


def compile_step(devices: Sequence[Any], batch_size: int | None) -> dict[str, Any]:
    with compile_hook.shapes_only_job() as job:
        params = parse(job.params, job.hardware)
        size = batch_size or params.recipe()[1]
        is_here = any(job.data_dir.glob("*"))
        train = data.load(job.data_dir)[0] if is_here else {"label": np.zeros(EXAMPLES, np.int32)}
        use_precision(job)
        task = training.make_task(replace(params, batch_size=size), train, job.hardware)
        batch = {
            "image": ShapeDtypeStruct((size, SIDE, SIDE), np.uint8),
            "label": ShapeDtypeStruct((size,), np.int32),
            "weight": ShapeDtypeStruct((size,), np.float32),
        }
        return {
            "step": compile_hook.traced(task, devices, batch),
            "steps": task.total_steps,
            "batch_size": size,
            "assumed": [] if is_here else [f"{EXAMPLES:,} training examples"],
        }

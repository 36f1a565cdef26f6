"""Writes a run's curves: metrics.jsonl, TensorBoard events and progress lines."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from .job import atomic_write

PRINT_SECONDS = 2


class MetricsLog:
    """Opening it at a step forgets what an earlier attempt logged after that step."""

    def __init__(self, model_dir: Path, step: int, total_steps: int) -> None:
        self.path, self.total_steps, self.printed = model_dir / "metrics.jsonl", total_steps, -math.inf
        with atomic_write(self.path) as temporary, temporary.open("wb") as file:
            file.writelines(_lines_up_to(self.path, step))
        self.events = SummaryWriter(
            str(model_dir / "tensorboard"), purge_step=step + 1, flush_secs=30, filename_suffix=f".{time.time_ns()}"
        )

    def write(self, step: int, values: Mapping[str, float]) -> None:
        values = {name: float(f"{value:.6g}") for name, value in values.items() if math.isfinite(value)}
        with self.path.open("a") as file:
            print(json.dumps({"step": step, "total_steps": self.total_steps, **values}), file=file)
        for name, value in values.items():
            self.events.add_scalar(name, value, step)
        if step == self.total_steps or time.monotonic() - self.printed >= PRINT_SECONDS:
            self.printed = time.monotonic()
            print(f"Step {step:,} of {self.total_steps:,}:", ", ".join(f"{k} {v:.4g}" for k, v in values.items()))

    def close(self) -> None:
        self.events.close()


def _lines_up_to(path: Path, step: int) -> Iterator[bytes]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                if line.endswith(b"\n") and json.loads(line)["step"] <= step:
                    yield line
            except (ValueError, KeyError, TypeError):  # torn by a kill
                continue

"""Times both sides, checks that they agree, and says what the figures mean."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..checks import invalid
from .params import Params
from .sides import Side

# At their default precision TPUs round operands to bfloat16, which gives about 0.003, and GPUs to TF32.
TOLERANCE = 0.02
HEADING = (
    f"{'work':>22} {'CPU s':>10} {'TFLOP/s':>8} {'device s':>10} {'TFLOP/s':>8} {'speed-up':>9} {'with copies':>12}"
)

Row = dict[str, float]


def compare(host: Side, accelerator: Side, batch: int, size: int, params: Params) -> Row:
    operands = np.random.default_rng(params.seed).standard_normal((2, batch, size, size), np.float32)
    cpu_seconds, expected = _timed_in_place(host, operands, params.repeats)
    seconds, found = _timed_in_place(accelerator, operands, params.repeats)
    error = float(np.sqrt(np.max(np.square(found - expected).sum((1, 2)) / np.square(expected).sum((1, 2)))))
    if not error <= TOLERANCE:
        message = f"differs from the CPU's by {error:.2g} at {batch} x {size} x {size}, over the limit of {TOLERANCE}."
        raise invalid("result", None, f"{message} Try another machine or runtime version.")
    del expected, found
    copying = _median(lambda: np.asarray(accelerator.multiply(*map(accelerator.place, operands))), params.repeats)
    teraflop = 2 * batch * size**3 / 1e12
    return {
        "batch": batch,
        "size": size,
        "cpu_seconds": cpu_seconds,
        "cpu_tflops": teraflop / cpu_seconds,
        "accelerator_seconds": seconds,
        "accelerator_tflops": teraflop / seconds,
        "speedup": cpu_seconds / seconds,
        "speedup_with_copies": cpu_seconds / copying,
        "relative_error": error,
    }


def line(row: Row) -> str:
    return (
        f"{_work(row):>22} {row['cpu_seconds']:10.6f} {row['cpu_tflops']:8.3f} {row['accelerator_seconds']:10.6f} "
        f"{row['accelerator_tflops']:8.3f} {row['speedup']:9.2f} {row['speedup_with_copies']:12.2f}"
    )


def summary(rows: Sequence[Row], both_cpu: bool) -> dict[str, Any]:
    """`rows` rise in size, and within a size in batch."""
    crossings, sentences = [], []
    for size, group in itertools.groupby(rows, lambda row: row["size"]):
        cases = list(group)
        ahead = list(itertools.takewhile(lambda row: row["speedup"] > 1, reversed(cases)))
        crossings.append({"size": size, "batch": ahead[-1]["batch"] if ahead else None})
        if not ahead:
            sentences.append(f"The CPU is still ahead at {_work(cases[-1])}.")
        elif len(ahead) == len(cases):
            sentences.append(f"The accelerator is ahead all the way from {_work(cases[0])}.")
        else:
            sentences.append(f"The lines cross between {_work(cases[-len(ahead) - 1])} and {_work(ahead[-1])}.")
    last = rows[-1]
    sentences.append(
        f"At {_work(last)}, one device runs at {last['speedup']:.1f} times the CPU's speed, "
        f"or {last['speedup_with_copies']:.1f} times counting the copies there and back."
    )
    if both_cpu:
        crossings, sentences = [], ["Both sides were in fact the CPU, so these figures do not describe an accelerator."]
    return {**last, "both_cpu": both_cpu, "crossings": crossings, "verdict": " ".join(sentences), "cases": rows}


def _work(row: Row) -> str:
    return f"{row['batch']} x {row['size']} x {row['size']}"


def _timed_in_place(side: Side, operands: np.ndarray, repeats: int) -> tuple[float, np.ndarray]:
    left, right = map(side.place, operands)
    return _median(lambda: side.multiply(left, right), repeats), np.asarray(side.multiply(left, right))


def _median(work: Callable[[], object], repeats: int) -> float:
    work()  # compiles, and warms the caches
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)

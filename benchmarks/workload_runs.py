"""Runs a workload as a machine would, for the training benchmarks."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ.setdefault("JAX_PLATFORMS", "cpu")


def start(workload: str, params: dict[str, Any], data: Path, model: Path) -> subprocess.Popen[bytes]:
    """The workload's own output goes to standard error."""
    env = {**os.environ, "PARAMS": json.dumps(params), "DATA_DIR": str(data), "MODEL_DIR": str(model)}
    return subprocess.Popen([sys.executable, "-m", f"workloads.{workload}"], cwd=ROOT, env=env, stdout=sys.stderr)


def run(workload: str, params: dict[str, Any], data: Path, model: Path) -> dict[str, Any]:
    """result.json, with the processor seconds of the job and the peak memory of its largest process."""
    _, status, usage = os.wait4(start(workload, params, data, model).pid, 0)
    if status:
        sys.exit(f"{workload} failed")
    result = json.loads((model / "result.json").read_text())
    return {**result, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1024}


def use_one_core() -> None:
    """Call before a framework starts its threads (Linux). CPU seconds then depend little on other load."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ["OMP_NUM_THREADS"] = "1"


def cpu_seconds_in_turns(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median for each, after a round that compiles and warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            started = time.process_time()
            contender()
            seconds[name].append(time.process_time() - started)
            print(f"{name}: {seconds[name][-1]:.2f} s", file=sys.stderr)
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}

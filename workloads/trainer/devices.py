"""Opens the job's devices with its framework, and sets the precision."""

import ctypes
import os
import platform
from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..checks import invalid
from .job import Job
from .task import Arrays, Task, Tensors

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from malloc.h


class Stepper(Protocol):
    """A task's state on the devices, and the compiled code that works on it."""

    def train(self, batches: Arrays, rates: np.ndarray, first: int, count: int, wants_save: bool) -> Tensors:
        """Start `count` steps on this host's rows of the stacked batches, and return without waiting.

        Gives the sum of each metric over those steps, and `wants_save`, which is positive if any host asked.
        """

    def apply(self, function: Callable[[Tensors], Tensors], batch: Arrays, number: int) -> Arrays:
        """`function` of this host's rows, with the current weights. Every host gets every host's output rows."""

    def state(self) -> Arrays:
        """A copy of the state, in host memory."""


class Devices(Protocol):
    job: Job
    host: int
    """Which part of a batch this host feeds. On a TPU pod the wiring decides it, so it need not be the worker id."""

    def stepper(self, task: Task, state: Arrays) -> Stepper: ...


def start(job: Job, precision: str = "auto") -> Devices:
    """Call once, before building a model. `auto` computes in bfloat16 on TPUs; weights are always float32."""
    hardware = job.hardware
    os.environ["KERAS_BACKEND"] = hardware.framework
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if hardware.device_kind == "cpu":
        _keep_freed_memory()
    devices: Devices
    if hardware.framework == "jax":
        from .jax_step import JaxDevices

        devices = JaxDevices(job)
    elif hardware.framework == "tensorflow" and hardware.worker_count == 1:
        from .tensorflow_step import TensorFlowDevices

        devices = TensorFlowDevices(job)
    else:
        raise invalid("framework", hardware.framework, "cannot run this. Built-ins use JAX, or TensorFlow on one host.")
    computed_in = use_precision(job, precision)
    print(
        f"Using {hardware.device_count} {hardware.device_kind.upper()} device(s) on {hardware.worker_count} host(s), "
        f"with {hardware.framework} in {computed_in}"
    )
    return devices


def use_precision(job: Job, precision: str = "auto") -> str:
    import keras

    half = precision == "bfloat16" or (precision == "auto" and job.hardware.device_kind == "tpu")
    keras.config.set_dtype_policy("mixed_bfloat16" if half else "float32")
    return "bfloat16" if half else "float32"


def _keep_freed_memory() -> None:
    """XLA allocates a step's scratch memory anew each time.

    By default glibc returns a block that large to the kernel, and faulting its pages back in takes a quarter of the
    step. Only the first arena can keep such a block.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)

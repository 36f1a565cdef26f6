"""Makes JAX's processes find each other as they do on a TPU. This folder is on a rehearsed TPU host's PYTHONPATH.

On a TPU, `jax.distributed.initialize()` needs no arguments, and the slice's wiring decides the process indices. So here
the last worker is process 0. Everything listens on loopback only. This runs in the job's Python, which may be 3.8.
"""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys
from typing import Any


def _as_on_a_tpu(initialize: Any) -> Any:
    @functools.wraps(initialize)
    def wrapper(
        state: Any,
        coordinator_address: str | None = None,
        num_processes: int | None = None,
        process_id: int | None = None,
        *arguments: Any,
        **options: Any,
    ) -> Any:
        address = coordinator_address or os.environ["COORDINATOR_ADDRESS"]
        count = num_processes or int(os.environ["WORKER_COUNT"])
        index = int(os.environ["WORKER_ID"]) if process_id is None else process_id
        os.environ.setdefault("JAX_COORDINATOR_BIND_ADDRESS", f"127.0.0.1:{address.rpartition(':')[2]}")
        _keep_collectives_on_loopback()
        return initialize(state, address, count, (index + 1) % count, *arguments, **options)

    return wrapper


def _keep_collectives_on_loopback() -> None:
    library = sys.modules.get("jaxlib._jax") or sys.modules.get("jaxlib.xla_extension")
    if make := getattr(library, "make_gloo_tcp_collectives", None):
        vars(library)["make_gloo_tcp_collectives"] = functools.partial(make, hostname="127.0.0.1")


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name != "jax._src.distributed":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_wrap(module: Any) -> None:
                execute(module)
                module.State.initialize = _as_on_a_tpu(module.State.initialize)

            spec.loader.exec_module = execute_and_wrap
        return spec


sys.meta_path.insert(0, _Finder)

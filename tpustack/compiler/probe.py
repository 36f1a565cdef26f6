"""Calls a hook and compiles its step for a TPU that is not there: `python probe.py REQUEST.json`.

This runs in the job's environment, so it imports nothing of tpustack.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import arrays  # the file beside this one
import jax
from jax.experimental import topologies

FORMAT = 1  # of the saved programs' figures
FUNCTION = "compile_step"
COUNTS = ("steps", "batch_size", "batch_multiple")
KEYS = ("step", *COUNTS, "batch_name", "assumed")
SIZES = ("argument", "output", "alias", "temp", "generated_code")
UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40, "": 1}


def answer(request: dict[str, Any]) -> dict[str, Any] | None:
    try:
        devices = topologies.get_topology_desc(platform="tpu", **request["topology"]).devices
    except (RuntimeError, ValueError, TypeError) as error:
        slices = f"{request['topology'].get('num_slices', 1)} slice(s) of {request['topology']['topology_name']}"
        sys.exit(f"This version of libtpu cannot compile for {slices}. Try a later JAX, or one slice. It said: {error}")
    sys.path[0] = str(Path.cwd())
    del sys.modules["arrays"]  # the job may have a module of that name
    module = __import__(request["module"], fromlist=[FUNCTION])  # unlike importlib, it keeps out of tracebacks
    hook = getattr(module, FUNCTION, None)
    if not hook:
        sys.exit(f"It has no function {FUNCTION}(devices, batch_size). Add one.")
    given = hook(devices, request["batch_size"])
    if given is None:
        return None
    facts, limit = _facts(given), getattr(devices[0], "device_memory_bytes_limit", None)
    if needed := arrays.surely_needed(given["step"].jaxpr.jaxpr, len(devices), limit or request["device_memory"]):
        # The compiler could try for hours to make such a step fit.
        measured = {"fits": False, "memory": needed, "limit": limit, "flops": None, "by_arrays": True}
    else:
        measured = _judged(_compiled_once(given["step"].lower(), request), limit)
    products = list(_products(given["step"].jaxpr))
    matrix = sum(flops * passes for flops, passes, _ in products)
    if measured["flops"] and any(passes > 1 for _, passes, _ in products):  # the compiler counts a loop's body once
        measured["flops"] = max(measured["flops"], matrix)
    half = sum(flops * passes for flops, passes, narrow in products if narrow)
    return {**facts, **measured, "bfloat16_share": half / matrix if matrix else None, "compiler": _versions()}


def _versions() -> str:
    return ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "libtpu"))


def _facts(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict) or not all(hasattr(given.get("step"), name) for name in ("jaxpr", "lower")):
        sys.exit(f'{FUNCTION} must return a dict like {{"step": jax.jit(train_step).trace(...)}}.')
    if unknown := [key for key in given if key not in KEYS]:
        sys.exit(f"{FUNCTION} returned the key {unknown[0]!r}. Use only {', '.join(KEYS)}.")
    for key in COUNTS:
        if key in given and not (hasattr(given[key], "__index__") and given[key] > 0):
            sys.exit(f"{FUNCTION} returned {given[key]!r} as {key}. Give a whole number above 0, or leave it out.")
    assumed = given.get("assumed") or []
    return {
        **{key: int(given[key]) if key in given else None for key in COUNTS},
        "batch_name": str(given.get("batch_name", "batch_size")),
        "assumed": [assumed] if isinstance(assumed, str) else [*map(str, assumed)],
    }


def _compiled_once(lowered: Any, request: dict[str, Any]) -> dict[str, Any]:
    """Many edits, and most parameters, leave the program as it was."""
    settings = [request["topology"], *map(os.environ.get, ("XLA_FLAGS", "LIBTPU_INIT_ARGS"))]
    described = json.dumps([FORMAT, lowered.as_text(), settings, _versions()])
    saved = Path(request["programs"], f"{hashlib.sha256(described.encode()).hexdigest()[:32]}.json")
    if not saved.exists():
        unfinished = saved.with_suffix(f".{os.getpid()}")
        unfinished.write_text(json.dumps(_compiled(lowered)))
        unfinished.replace(saved)
    return json.loads(saved.read_text())


def _compiled(lowered: Any) -> dict[str, Any]:
    """The compiler's figures for one device, or its refusal."""
    try:
        compiled = lowered.compile()
    except Exception as error:
        first = str(error).partition("\n")[0]
        if "RESOURCE_EXHAUSTED" in first and re.search(r"\bhbm\b", first, re.IGNORECASE):
            return {"refusal": first}
        raise
    shardings = jax.tree.leaves((compiled.input_shardings, compiled.output_shardings))
    used = {device for sharding in shardings for device in sharding.device_set}
    if {device.platform for device in used} != {"tpu"}:
        sys.exit("The step is not placed on the TPU. Give its arguments shardings over the `devices` that it is given.")
    memory, costs = compiled.memory_analysis(), compiled.cost_analysis()
    return {
        **{name: getattr(memory, f"{name}_size_in_bytes") for name in SIZES},
        "peak": getattr(memory, "peak_memory_in_bytes", None),
        "flops": (costs[0] if isinstance(costs, list) else costs).get("flops", 0),
        "devices": len(used),
    }


def _judged(found: dict[str, Any], limit: int | None) -> dict[str, Any]:
    """Bytes are one device's, and FLOPs are those of all."""
    if "refusal" in found:
        return {"fits": False, "memory": _needed(found["refusal"]), "limit": limit, "flops": None}
    memory = found["argument"] + found["output"] - found["alias"] + found["temp"] + found["generated_code"]
    return {
        "fits": True,
        "memory": memory,
        "limit": limit,
        "flops": found["flops"] * found["devices"],
        "devices": found["devices"],
        "outputs": found["output"],
        "donated": found["alias"],
    }


def _needed(refusal: str) -> int | None:
    found = re.search(r"(?:Used |temporaries \(|Allocation \(size=)([\d.]+)([BKMGT]?)", refusal)
    return int(float(found[1]) * UNITS[found[2]]) if found else None


def _products(jaxpr: Any, copies: int = 1, passes: int = 1) -> Iterator[tuple[int, int, bool]]:
    """For each matrix product: its FLOPs on all devices, how often it runs, and whether it is 16 bits or narrower."""
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            left, right = (variable.aval for variable in equation.invars)
            axes = params["dimension_numbers"]
            summed = axes[0][1] if name == "dot_general" else axes.rhs_spec[1:]
            flops = 2 * equation.outvars[0].aval.size * math.prod(right.shape[axis] for axis in summed)
            yield flops * copies, passes, max(left.dtype.itemsize, right.dtype.itemsize) <= 2
        spread = params["mesh"].size if name == "shard_map" else 1
        for value in params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if hasattr(inner, "eqns"):
                    yield from _products(inner, copies * spread, passes * (params["length"] if name == "scan" else 1))


if __name__ == "__main__":
    asked = json.loads(Path(sys.argv[1]).read_text())
    Path(asked["answer"]).write_text(json.dumps(answer(asked)))

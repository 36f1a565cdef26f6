"""How much memory a traced step's arrays take, without compiling it.

This runs in the job's environment, beside probe.py, so it imports nothing of tpustack.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

PRODUCTS = ("dot_general", "conv_general_dilated")
RESULT_BYTES = 2  # the compiler may keep any product's result as bfloat16
MARGIN = 1.5  # for the products that the compiler would repeat rather than keep


def surely_needed(jaxpr: Any, devices: int, limit: int) -> int | None:
    """The bytes that each device needs for the arrays alone, if those rule out a memory of `limit` bytes."""
    held, kept = held_bytes(jaxpr, devices), kept_bytes(jaxpr, devices)
    return max(held, kept) if held > limit or kept > MARGIN * limit else None


def held_bytes(jaxpr: Any, devices: int) -> int:
    """What each device must hold when the step starts or ends, if every array were spread evenly over them all."""
    used = {id(each) for equation in jaxpr.eqns for each in equation.invars} | set(map(id, jaxpr.outvars))
    arguments = [each for each in jaxpr.invars if id(each) in used]
    return max(sum(map(_bytes, arguments)), sum(map(_bytes, jaxpr.outvars))) // devices


def kept_bytes(jaxpr: Any, devices: int) -> int:
    """The most that each device holds at once of the results of matrix products, mainly for the backward pass.

    All that is computed from one result counts only once, since the compiler can fuse or repeat such work. It can
    repeat a product too, so this is an estimate and no strict minimum.
    """
    return _peak_elements(jaxpr) * RESULT_BYTES // devices


def _peak_elements(jaxpr: Any) -> int:
    last_use = {id(each): place for place, equation in enumerate(jaxpr.eqns) for each in equation.invars}
    last_use.update((id(each), len(jaxpr.eqns)) for each in jaxpr.outvars)
    origins: dict[int, tuple[int, int]] = {}  # for an array: how many of its elements come from which product
    alive: defaultdict[int, Counter[int]] = defaultdict(Counter)  # for a product: the sizes of its live arrays
    total = peak = 0

    def count(origin: tuple[int, int], change: int) -> int:
        sizes = alive[origin[1]]
        before = max(+sizes, default=0)
        sizes[origin[0]] += change
        return max(+sizes, default=0) - before

    for place, equation in enumerate(jaxpr.eqns):
        inputs = {id(each) for each in equation.invars} & origins.keys()
        largest, product = max((origins[each] for each in inputs), default=(0, place))
        for each in (each for each in equation.outvars if id(each) in last_use):
            is_product = equation.primitive.name in PRODUCTS
            origins[id(each)] = (_size(each), place) if is_product else (min(_size(each), largest), product)
            total += count(origins[id(each)], +1)
        total += sum(count(origins[each], -1) for each in inputs if last_use[each] == place)
        inner = [getattr(each, "jaxpr", each) for each in equation.params.values() if hasattr(each, "eqns")]
        peak = max([peak, total, *(_peak_elements(each) * _copies(equation) for each in inner)])
    return peak


def _copies(equation: Any) -> int:
    """The shapes within a shard_map are one device's."""
    if equation.primitive.name != "shard_map":
        return 1
    params = equation.params
    axes = params.get("newly_manual_axes") or params.get("manual_axes", ())  # JAX has renamed it
    return math.prod(params["mesh"].shape[axis] for axis in axes)


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))


def _bytes(variable: Any) -> int:
    dtype = getattr(variable.aval, "dtype", None)
    bits = 4 if "int4" in str(dtype) or "float4" in str(dtype) else 8 * getattr(dtype, "itemsize", 0)
    return _size(variable) * bits // 8

"""What a TPU chip holds and does, and how a slice's chips are wired.

Memory and bfloat16 peaks: cloud.google.com/tpu/docs/v3, /v4 and /v5e, and /compute/docs/tpus/tpu-machines for v5p and
v6e. The docs no longer give v2's, which are from JAX 0.10's `tpu_info`. Shapes: as in MaxText's accelerator table.
"""

import math
from dataclasses import dataclass
from typing import Any

from tpustack.spec.catalog.accelerators import Accelerator

GIB = 2**30
_CUBE = 4  # large v4 and v5p slices are built from cubes of this side


@dataclass(frozen=True)
class Chip:
    memory: int  # bytes
    peak: float  # FLOP/s


CHIPS = {
    "v2": Chip(16 * GIB, 46e12),
    "v3": Chip(32 * GIB, 123e12),
    "v4": Chip(32 * GIB, 275e12),
    "v5e": Chip(16 * GIB, 197e12),
    "v5p": Chip(95 * GIB, 459e12),
    "v6e": Chip(32 * GIB, 918e12),
}


def topology(accelerator: Accelerator) -> dict[str, Any]:
    """The arguments of JAX's `get_topology_desc`."""
    cubic = accelerator.family in ("v4", "v5p")
    sides = _box(accelerator.chips) if cubic else _rectangle(accelerator.chips)
    return {
        "topology_name": f"{accelerator.family}:{'x'.join(map(str, sides))}",
        "chip_config_name": "megacore" if cubic else "default",
        "chips_per_host_bounds": [*sides[:2], 1] if accelerator.hosts == 1 else [2, 2, 1],
    }


def _rectangle(chips: int) -> tuple[int, ...]:
    short = 2 ** (int(math.log2(chips)) // 2)
    return short, chips // short


def _box(chips: int) -> tuple[int, ...]:
    """The one nearest to a cube."""
    if chips < _CUBE**3:
        return {4: (2, 2, 1), 8: (2, 2, 2), 16: (2, 2, 4), 32: (2, 4, 4)}[chips]
    sides = range(_CUBE, math.isqrt(chips) + 1, _CUBE)
    boxes = [sorted((a, b, chips // (a * b))) for a in sides for b in sides if chips % (a * b * _CUBE) == 0]
    return tuple(min(boxes, key=lambda box: box[::-1]))

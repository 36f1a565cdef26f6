"""What a TPU chip holds and does, and how a slice's chips are wired.

Memory and bfloat16 peaks: cloud.google.com/tpu/docs/v3, /v4 and /v5e, and /compute/docs/tpus/tpu-machines for the later
ones. The docs no longer give v2's, which are from JAX 0.10's `tpu_info`. Shapes: as in MaxText's accelerator table.
"""

from dataclasses import dataclass
from typing import Any

from tpustack.spec.catalog.accelerators import Accelerator

GIB = 2**30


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
    "tpu7x": Chip(192 * GIB, 2307e12),
}


def topology(accelerator: Accelerator) -> dict[str, Any]:
    """The arguments of JAX's `get_topology_desc`."""
    is_one_host = accelerator.hosts == accelerator.slices
    return {
        "topology_name": f"{accelerator.family}:{accelerator.topology}",
        "chip_config_name": "megacore" if accelerator.family in ("v4", "v5p") else "default",
        "chips_per_host_bounds": [*accelerator.sides[:2], 1] if is_one_host else [2, 2, 1],
        **({"num_slices": accelerator.slices} if accelerator.slices > 1 else {}),
    }

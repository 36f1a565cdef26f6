"""The two sides of the comparison. Both run the same framework's product, so only the device differs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..checks import Hardware


class Side(NamedTuple):
    """Both functions return only once the device has finished."""

    name: str
    place: Callable[[np.ndarray], Any]
    multiply: Callable[[Any, Any], Any]


def of(hardware: Hardware) -> tuple[Side, Side]:
    """The host's CPU, and the first of this host's accelerator devices."""
    side = _jax if hardware.framework == "jax" else _tensorflow
    return side("cpu"), side(hardware.device_kind)


def _jax(kind: str) -> Side:
    import jax

    device = jax.local_devices(backend=kind)[0]
    product = jax.jit(jax.numpy.matmul)
    return Side(
        device.device_kind,
        lambda array: jax.device_put(array, device).block_until_ready(),
        lambda left, right: product(left, right).block_until_ready(),
    )


def _tensorflow(kind: str) -> Side:
    import tensorflow as tf

    name = f"/{kind.upper()}:0"

    def on_device(function: Callable[..., Any]) -> Callable[..., Any]:
        def finished(*operands: Any) -> Any:
            with tf.device(name):
                result = function(*operands)
            tf.test.experimental.sync_devices()
            return result

        return finished

    tf.config.set_soft_device_placement(False)  # or an operation could move to the CPU unseen
    return Side(kind, on_device(tf.identity), on_device(tf.function(tf.matmul, jit_compile=kind == "tpu")))

"""What `check --compile` can tell from a step's arrays, without the compiler. It is here as it needs JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from tpustack.compiler import arrays

ROWS, WIDTH, LAYERS = 4096, 64, 6
ONE_RESULT = ROWS * WIDTH * arrays.RESULT_BYTES
WEIGHTS = [jax.ShapeDtypeStruct((WIDTH, WIDTH), "float32")] * LAYERS
BATCH = jax.ShapeDtypeStruct((ROWS, WIDTH), "float32")


def loss(weights, x):
    for each in weights:
        x = jax.nn.gelu(x @ each)
    return x.sum()


def traced(function, *arguments):
    return jax.jit(function).trace(*arguments).jaxpr.jaxpr


def test_training_keeps_one_result_for_each_layer_and_inference_does_not():
    assert arrays.kept_bytes(traced(loss, WEIGHTS, BATCH), 1) == ONE_RESULT
    assert LAYERS <= arrays.kept_bytes(traced(jax.grad(loss), WEIGHTS, BATCH), 1) / ONE_RESULT <= LAYERS + 1.1


def test_a_shard_map_is_counted_like_the_plain_step():
    devices = jax.devices()
    rows = PartitionSpec("rows")
    mesh = Mesh(np.array(devices), ("rows",))
    spread = jax.shard_map(lambda x: x @ jnp.ones((WIDTH, WIDTH)), mesh=mesh, in_specs=rows, out_specs=rows)
    assert arrays.kept_bytes(traced(spread, BATCH), len(devices)) == ONE_RESULT // len(devices)


def test_an_array_that_the_compiler_never_stores_does_not_count():
    def look_up(table, ids):
        return jax.nn.one_hot(ids, 10**6) @ table

    step = traced(look_up, jax.ShapeDtypeStruct((10**6, WIDTH), "float32"), jax.ShapeDtypeStruct((ROWS,), "int32"))
    assert arrays.kept_bytes(step, 1) == ONE_RESULT


def test_only_a_step_that_is_clearly_too_large_is_refused():
    step = traced(jax.grad(loss), WEIGHTS, BATCH)
    kept, held = arrays.kept_bytes(step, 8), arrays.held_bytes(step, 8)
    assert held == 4 * (ROWS * WIDTH + LAYERS * WIDTH**2) // 8
    assert arrays.surely_needed(step, 8, limit=kept // 2) == kept
    assert arrays.surely_needed(step, 8, limit=kept - 1) is None
    state = jax.ShapeDtypeStruct((2**30,), "float32")
    assert arrays.surely_needed(traced(lambda x: x + 1, state), 2, limit=2**31 - 1) == 2**31

"""Trains a small Flax model whose weights and optimizer state are sharded over every device of a pod."""

import functools
import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import linen as nn
from jax.sharding import Mesh, NamedSharding, PartitionSpec

WIDTH, BATCH = 64, 256
model_dir, params = Path(os.environ["MODEL_DIR"]), json.loads(os.environ["PARAMS"])
steps = params["steps"]

jax.distributed.initialize()  # on a TPU it needs no arguments
mesh = Mesh(np.array(jax.devices()), ("devices",))
sharded, replicated = NamedSharding(mesh, PartitionSpec("devices")), NamedSharding(mesh, PartitionSpec())
model = nn.Sequential([nn.Dense(4 * WIDTH), nn.gelu, nn.Dense(WIDTH)])
optimizer = optax.adam(3e-3)


def new_state():
    weights = model.init(jax.random.key(0), jnp.zeros((1, WIDTH)))
    return {"weights": weights, "optimizer": optimizer.init(weights)}


shardings = jax.tree.map(lambda array: sharded if array.ndim else replicated, jax.eval_shape(new_state))


@functools.partial(jax.jit, out_shardings=(shardings, replicated))
def train_step(state, step):
    inputs = jax.lax.with_sharding_constraint(jax.random.normal(jax.random.key(step), (BATCH, WIDTH)), sharded)

    def loss_of(weights):
        return jnp.mean((model.apply(weights, inputs) - jnp.sin(inputs)) ** 2)

    loss, gradients = jax.value_and_grad(loss_of)(state["weights"])
    updates, optimizer_state = optimizer.update(gradients, state["optimizer"])
    return {"weights": optax.apply_updates(state["weights"], updates), "optimizer": optimizer_state}, loss


# Each host writes its own shards, so the folder must be one that they all share. MODEL_DIR is not.
options = ocp.CheckpointManagerOptions(max_to_keep=2, save_interval_steps=params["save_every"])
checkpoints = ocp.CheckpointManager(os.environ["CHECKPOINT_URL"], options=options)
state = jax.jit(new_state, out_shardings=shardings)()
resumed_from = checkpoints.latest_step() or 0
if resumed_from:
    state = checkpoints.restore(resumed_from, args=ocp.args.StandardRestore(state))
    print(f"Resuming from step {resumed_from}")
print(f"Worker {os.environ['WORKER_ID']} is process {jax.process_index()} of {jax.process_count()}")

for step in range(resumed_from + 1, steps + 1):
    state, loss = jax.block_until_ready(train_step(state, step))
    checkpoints.save(step, args=ocp.args.StandardSave(state))
    if jax.process_index() == 0 and step % 10 == 0:
        with (model_dir / "metrics.jsonl").open("a") as metrics:
            print(json.dumps({"step": step, "total_steps": steps, "loss": float(loss)}), file=metrics)
checkpoints.close()

_, loss = train_step(state, 0)  # on a batch that it has not been trained on
if jax.process_index() == 0:
    (model_dir / "result.json").write_text(json.dumps({"loss": float(loss), "resumed_from": resumed_from}))

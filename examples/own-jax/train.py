"""Fits a linear model on every device of every host, and carries on after a preemption."""

import json
import os
from pathlib import Path

import jax
import numpy as np
from model import TRUTH, WIDTH, make_step

model_dir, params = Path(os.environ["MODEL_DIR"]), json.loads(os.environ["PARAMS"])
steps = params["steps"]
hosts, worker = int(os.environ["WORKER_COUNT"]), int(os.environ["WORKER_ID"])
if hosts > 1:
    address = os.environ["COORDINATOR_ADDRESS"]
    jax.distributed.initialize(address, hosts, worker, coordinator_bind_address=address)
train_step = make_step(jax.devices(), params.get("batch_size", 1024))

# Starting and resuming are the same: MODEL_DIR comes back on every host.
checkpoint = model_dir / "checkpoint.npz"
saved = np.load(checkpoint) if checkpoint.exists() else {"step": 0, "weights": np.zeros(WIDTH, "float32")}
weights = saved["weights"]
for step in range(int(saved["step"]) + 1, steps + 1):
    weights, loss = jax.block_until_ready(train_step(weights, step))
    if worker == 0 and (step % 100 == 0 or step == steps):
        with (model_dir / "metrics.jsonl").open("a") as metrics:
            print(json.dumps({"step": step, "total_steps": steps, "loss": float(loss)}), file=metrics)
        # The rename is atomic, so an exception cannot leave half a checkpoint under its real name.
        with checkpoint.with_suffix(".tmp").open("wb") as file:
            np.savez(file, step=step, weights=np.asarray(weights))
        checkpoint.with_suffix(".tmp").replace(checkpoint)

if worker == 0:
    (model_dir / "result.json").write_text(json.dumps({"error": float(np.abs(np.asarray(weights) - TRUTH).max())}))

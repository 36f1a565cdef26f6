"""Trains a small Llama on the bytes of some text with Tunix's trainer, which saves and resumes by itself."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from tunix.models.llama3 import model as llama
from tunix.sft import peft_trainer, utils

params = json.loads(os.environ["PARAMS"])
width, length, steps = params["width"], params["length"], params["steps"]
text = np.frombuffer(b"".join(path.read_bytes() for path in sorted(Path(os.environ["DATA_DIR"]).glob("*.txt"))), "u1")


def batches() -> Iterator[peft_trainer.TrainingInput]:
    random = np.random.default_rng(0)
    for _ in range(steps):
        starts = random.integers(len(text) - length, size=(params["batch_size"], 1))
        tokens = text[starts + np.arange(length)].astype("int32")
        yield peft_trainer.TrainingInput(input_tokens=tokens, input_mask=np.ones_like(tokens, bool))


def model_input(batch: peft_trainer.TrainingInput) -> dict[str, jax.Array]:
    return {
        "input_tokens": batch.input_tokens,
        "input_mask": batch.input_mask,
        "positions": utils.build_positions_from_mask(batch.input_mask),
        "attention_mask": utils.make_causal_attn_mask(batch.input_mask),
    }


shape = llama.ModelConfig(
    num_layers=params["layers"],
    vocab_size=256,
    embed_dim=width,
    hidden_dim=4 * width,
    num_heads=4,
    head_dim=width // 4,
    num_kv_heads=4,
    rope_theta=10_000,
    norm_eps=1e-5,
)
training = peft_trainer.TrainingConfig(
    eval_every_n_steps=steps,
    max_steps=steps,
    checkpoint_root_directory=os.environ["CHECKPOINT_URL"],
    checkpointing_options=ocp.CheckpointManagerOptions(save_interval_steps=params["save_every"], max_to_keep=2),
)
with jax.set_mesh(jax.sharding.Mesh(np.array(jax.devices()).reshape(-1, 1), ("fsdp", "tp"))):
    trainer = peft_trainer.PeftTrainer(llama.Llama3(shape, rngs=nnx.Rngs(0)), optax.adamw(1e-3), training)
    first_step = trainer.train_steps
    print("starting at step", first_step)
    trainer.with_gen_model_input_fn(model_input).train(batches())
result = {"first_step": first_step, "steps": trainer.train_steps}
Path(os.environ["MODEL_DIR"], "result.json").write_text(json.dumps(result))

"""Trains a small GPT-2 on the bytes of some text with Hugging Face's Trainer, which finds PyTorch/XLA by itself."""

import json
import os
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

params, model_dir = json.loads(os.environ["PARAMS"]), os.environ["MODEL_DIR"]
length = params["length"]
text = b"".join(path.read_bytes() for path in sorted(Path(os.environ["DATA_DIR"]).glob("*.txt")))
rows = torch.tensor(list(text[: len(text) // length * length])).view(-1, length)

shape = GPT2Config(
    vocab_size=256,
    n_positions=length,
    n_embd=params["width"],
    n_layer=params["layers"],
    n_head=4,
    bos_token_id=0,
    eos_token_id=0,
)
arguments = TrainingArguments(
    output_dir=model_dir,
    max_steps=params["steps"],
    per_device_train_batch_size=params["batch_size"],
    learning_rate=1e-3,
    optim="adamw_torch",  # the default is fused, which XLA does not have
    dataloader_drop_last=True,  # a batch of another size would be compiled again
    logging_steps=params["save_every"],
    save_steps=params["save_every"],
    save_total_limit=2,
    report_to="none",
)
trainer = Trainer(GPT2LMHeadModel(shape), arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows])
checkpoint = get_last_checkpoint(model_dir)
print("training on", arguments.device, "from", checkpoint or "the start")
trainer.train(resume_from_checkpoint=checkpoint)

losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
result = {"steps": trainer.state.global_step, "loss": losses[-1], "resumed": bool(checkpoint)}
Path(model_dir, "result.json").write_text(json.dumps(result))

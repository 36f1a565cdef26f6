"""Fits a linear model with PyTorch/XLA. After a preemption it continues from its last checkpoint."""

import json
import os
from pathlib import Path

import torch

STEPS = 5000
try:
    import torch_xla
except ModuleNotFoundError:  # a GPU or CPU machine, or a rehearsal on a Mac
    torch_xla = None
device = torch_xla.device() if torch_xla else torch.device("cuda" if os.environ["DEVICE_KIND"] == "gpu" else "cpu")

torch.manual_seed(0)
truth = torch.linspace(-1, 1, 64).to(device)
model = torch.nn.Linear(64, 1)
model_dir = Path(os.environ["MODEL_DIR"])
checkpoint = model_dir / "checkpoint.pt"
saved = torch.load(checkpoint) if checkpoint.exists() else {"step": 0, "model": model.state_dict(), "loss": None}
model.load_state_dict(saved["model"])
optimizer = torch.optim.SGD(model.to(device).parameters(), 0.05)
print("training on", device, "from step", saved["step"])

for step in range(saved["step"] + 1, STEPS + 1):
    x = torch.randn(256, 64).to(device)
    loss = torch.nn.functional.mse_loss(model(x).squeeze(1), x @ truth)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if torch_xla:
        torch_xla.sync()  # runs the graph that has been traced so far
    if step % 250 == 0:
        weights = {name: value.cpu() for name, value in model.state_dict().items()}
        saved = {"step": step, "model": weights, "loss": loss.item()}
        torch.save(saved, checkpoint)
        with (model_dir / "metrics.jsonl").open("a") as metrics:
            print(json.dumps({"step": step, "total_steps": STEPS, "loss": saved["loss"]}), file=metrics)

torch.save(saved["model"], model_dir / "model.pt")
(model_dir / "result.json").write_text(json.dumps({"loss": saved["loss"]}))

"""Jobs that save checkpoints with real libraries, as their own documentation shows. It runs in `.venv/jobs`.

`real_writers.py NAME` imports the library once, then forks one job for each request on standard input.
"""

import importlib
import itertools
import json
import os
import shutil
import sys
import time
import traceback
from pathlib import Path

import numpy as np

NUMBERS = 500_000
os.environ["KERAS_BACKEND"] = "torch"  # it needs no compilation
sys.modules["tensorflow"] = None  # or Keras spends seconds on importing it


def arrays(step):
    return {f"layer_{number}": np.full(NUMBERS, step, "float32") for number in range(4)}


def step_of(loaded):
    values = {float(value) for array in loaded.values() for value in np.unique(np.asarray(array))}
    assert len(loaded) == 4 and len(values) == 1, (list(loaded), values)
    return int(values.pop())


def numbered(pattern):
    return sorted(Path().glob(pattern), key=lambda path: int(path.stem.split("_")[1]))


def steps_after(step):
    print("resumed", step, flush=True)
    for following in itertools.count(step + 1):
        yield following
        time.sleep(0.01 if following % 4 else 0.15)


def with_torch(torch):
    torch.set_num_threads(1)
    for step in steps_after(step_of(torch.load("ckpt.pt")) if Path("ckpt.pt").exists() else 0):
        torch.save({name: torch.from_numpy(array) for name, array in arrays(step).items()}, "ckpt.pt")


def with_numpy(numpy):
    saved = numbered("ckpt_*.npz")
    for step in steps_after(step_of(numpy.load(saved[-1])) if saved else 0):
        numpy.savez(f"ckpt_{step}.npz", **arrays(step))
        for old in numbered("ckpt_*.npz")[:-2]:
            old.unlink()


def with_safetensors(safetensors):
    saved, parts = numbered("step_*"), ("model.safetensors", "optimizer.safetensors")
    start = 0
    for folder in saved:
        (start,) = {step_of(safetensors.load_file(folder / part)) for part in parts}
    for step in steps_after(start):
        Path(f"step_{step}").mkdir()
        for part in parts:
            safetensors.save_file(arrays(step), f"step_{step}/{part}")
        for old in numbered("step_*")[:-2]:
            shutil.rmtree(old)


def with_keras(keras):
    if Path("ckpt.keras").exists():
        model = keras.models.load_model("ckpt.keras")
    else:
        model = keras.Sequential([keras.Input((700,)), keras.layers.Dense(700)])
        model.compile("adam", "mse")
    steps = steps_after(int(model.optimizer.iterations))
    next(steps)
    pause = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: next(steps))
    rows = np.ones((1, 700), "float32")
    model.fit(rows, rows, epochs=10**6, verbose=0, callbacks=[pause, keras.callbacks.ModelCheckpoint("ckpt.keras")])


def with_orbax(ocp):
    manager = ocp.CheckpointManager(Path("ckpt").absolute(), options=ocp.CheckpointManagerOptions(max_to_keep=2))
    start = manager.latest_step() or 0
    for step in manager.all_steps():
        assert Path(f"ckpt/{step}/_CHECKPOINT_METADATA").exists()
        assert step_of(manager.restore(step, args=ocp.args.StandardRestore(arrays(0)))) == step
    for step in steps_after(start):
        manager.save(step, args=ocp.args.StandardSave(arrays(step)))


def with_trainer(library):
    """As the Checkpoints guide says. The Trainer would resume without its optimizer in silence, so that is checked."""
    import torch
    import transformers

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().mean()}

    class Pace(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, optimizer, **more):
            assert {int(each["step"]) for each in optimizer.state.values()} == {state.global_step} - {0}
            assert not last or Path(last, "rng_state.pth").exists()
            self.steps = steps_after(state.global_step)

        def on_step_begin(self, *arguments, **more):
            next(self.steps)

    torch.set_num_threads(1)
    last = transformers.trainer_utils.get_last_checkpoint(".")
    arguments = transformers.TrainingArguments(
        ".", max_steps=10**6, save_steps=1, save_total_limit=2, disable_tqdm=True, report_to="none", use_cpu=True
    )
    trainer = library.Trainer(Model(700, 700), arguments, train_dataset=[{"x": torch.ones(700)}], callbacks=[Pace()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=last)


WRITERS = {
    "torch": ("torch", with_torch),
    "numpy": ("numpy", with_numpy),
    "safetensors": ("safetensors.numpy", with_safetensors),
    "keras": ("keras", with_keras),
    "orbax": ("orbax.checkpoint", with_orbax),
    "trainer": ("transformers.trainer", with_trainer),
}


def main(name):
    module, job = WRITERS[name]
    library = importlib.import_module(module)
    if name == "keras":  # its first fit imports much more
        sys.modules["torch"].set_num_threads(1)
        model = library.Sequential([library.layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(np.ones((1, 1)), np.ones((1, 1)), verbose=0)
    if name == "trainer":  # as does PyTorch's first optimizer
        importlib.import_module("torch._dynamo")
    for request in map(json.loads, sys.stdin):
        if child := os.fork():
            os.waitpid(child, 0)
            print("ended", flush=True)
            continue
        try:
            os.setpgid(0, request["group"])
            os.chdir(request["folder"])
            job(library)
        except BaseException:
            traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1])

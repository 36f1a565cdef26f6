"""What `check --compile` is given must be the program that the job runs."""

import importlib
import json
import types

import jax
import keras
import pytest

from workloads.trainer import devices, jax_step, loop
from workloads.trainer.job import Job

TINY_BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
ELECTRA = {"model_hparam_overrides": TINY_BERT, "embedding_size": 8, "vocab_size": 200, "max_seq_length": 16}
T2T = {"hparams_set": "transformer_test", "hparams": {"num_hidden_layers": 1, "batch_size": 256}}


class Reached(Exception):
    pass


@pytest.fixture
def job(monkeypatch, tmp_path):
    """job(workload, params, data) sets the job's variables, and gives its `run` and its hook."""

    def stop(self, started, task):
        raise Reached(task)

    def make(workload, params, data, model="model"):
        (tmp_path / model).mkdir(exist_ok=True)
        for name, value in {"PARAMS": json.dumps(params), "DATA_DIR": data, "MODEL_DIR": tmp_path / model}.items():
            monkeypatch.setenv(name, str(value))
        main, hook = (importlib.import_module(f"workloads.{workload}.{name}") for name in ("__main__", "compile"))
        return lambda: main.run(Job.from_environment()), lambda size=None: hook.compile_step(jax.devices()[:1], size)

    monkeypatch.setattr(devices, "start", lambda job, precision=None: types.SimpleNamespace(job=job))
    monkeypatch.setattr(loop.Trainer, "__init__", stop)
    yield make
    keras.config.set_dtype_policy("float32")
    keras.backend.clear_session(free_memory=False)  # or the next model would draw the weights that the hooks put off


def assert_the_same_step(run, hook):
    with pytest.raises(Reached) as reached:
        run()
    (task,) = reached.value.args
    real = jax_step.trace(task, jax.devices()[:1], next(task.batches(0, 0, 1))).lower().as_text()
    answer = hook()
    assert answer["step"].lower().as_text().splitlines() == real.splitlines()
    assert answer["steps"] == task.total_steps
    assert not answer["assumed"]


def test_the_mnist_hook_gives_the_jobs_step(job, samples):
    assert_the_same_step(*job("mnist", {"batch_size": 50}, samples / "mnist"))


def test_the_electra_hook_gives_the_pretraining_step(job, samples):
    chosen = ELECTRA | {"max_text_mb": 0.005, "num_processes": 1}
    assert_the_same_step(*job("electra", chosen, samples / "prose"))


def test_the_electra_hook_gives_the_fine_tuning_step(job, samples):
    chosen = ELECTRA | {"task": "finetune", "from_scratch": True, "num_train_epochs": 2.5, "length_buckets": 1}
    assert_the_same_step(*job("electra", chosen | {"max_discarded": 1}, samples / "authors"))


def test_the_t2t_hook_gives_the_jobs_step(job, samples, tmp_path):
    generate, hook = job("t2t", {"datagen_only": True, "approx_vocab_size": 128}, samples / "t2t/classify", "shards")
    generate()
    assert hook() is None
    assert_the_same_step(*job("t2t", T2T, tmp_path / "shards"))


def test_with_no_data_it_says_what_it_assumed(job, tmp_path):
    chosen = {"problem": "translate_ende_wmt8k_packed"} | T2T
    (tmp_path / "empty").mkdir()
    answer = job("t2t", chosen, tmp_path / "empty")[1](512)
    assert answer["assumed"] == ["the task translate (task)", "a vocabulary of 8,192", "rows of 256 tokens"]
    assert (answer["batch_size"], answer["batch_multiple"]) == (512, 256)

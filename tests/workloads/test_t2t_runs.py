"""Whole runs, as real processes, and their models used afterwards."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]

HPARAMS = {
    "hidden_size": 32,
    "filter_size": 32,
    "num_hidden_layers": 1,
    "max_length": 32,
    "batch_size": 128,
    "learning_rate_constant": 0.4,
    "learning_rate_warmup_steps": 20,
}
PARAMS = {"hparams": HPARAMS, "train_steps": 60, "log_step_count_steps": 5, "save_checkpoints_secs": 0.1}
TRANSLATE = {**PARAMS, "extra_length": 2}


def decode(model, text, *options):
    command = [sys.executable, "-m", "workloads.t2t.decode", model, *options]
    return subprocess.run(command, cwd=ROOT, input=text, capture_output=True, encoding="utf-8")


@pytest.fixture(scope="module")
def generated(launch, samples, tmp_path_factory):
    """The sample's parallel text as a data folder."""
    params = {"source": "en", "target": "de", "problem": "phrases", "datagen_only": True}
    return launch(
        "workloads.t2t", params, samples / "t2t/translate", tmp_path_factory.mktemp("data") / "model"
    ).finish()


@pytest.fixture(scope="module")
def bucket(generated, serve_bucket):
    """That folder as gs://corpus/phrases."""
    objects = {f"phrases/{file.name}": file.read_bytes() for file in generated.model.iterdir()}
    objects["phrases-old/phrases-train-00000-of-00009"] = b"only shares the prefix"
    return {"DATA_URL": "gs://corpus/phrases", "STORAGE_EMULATOR_HOST": serve_bucket(objects)}


@pytest.fixture(scope="module")
def translator(launch, generated, tmp_path_factory):
    """Trained on TensorFlow, on two devices, with no interruption. oneDNN is on, as it is on Intel processors."""
    model = tmp_path_factory.mktemp("translator") / "model"
    run = launch("workloads.t2t", TRANSLATE, generated.model, model, "tensorflow", devices=2, TF_ENABLE_ONEDNN_OPTS="1")
    return run.finish()


def test_a_translator_learns_and_reports(translator):
    result = translator.result
    assert (result["task"], result["train_records"], result["dev_examples"]) == ("translate", 600, 40)
    assert result["parameters"] == sum(value.size for name, value in translator.state.items() if ":" not in name)
    assert result["nats_per_token"] < 2 and result["accuracy"] > 0.4 and result["bleu"] > 1
    assert "Global batch: 256 tokens, as 8 rows of 32 over 2 device(s)" in translator.output
    assert not list(translator.model.glob("*.tmp"))


def test_beam_search_on_two_devices_gives_the_same_with_onednn_on_and_off(launch, generated, translator, tmp_path):
    model = shutil.copytree(translator.model, tmp_path / "model", ignore=shutil.ignore_patterns("dev.*"))
    launch("workloads.t2t", TRANSLATE, generated.model, model, "tensorflow", 2, TF_ENABLE_ONEDNN_OPTS="0").finish()
    assert (model / "dev.translations.txt").read_text() == (translator.model / "dev.translations.txt").read_text()


def test_a_killed_run_carries_on_as_a_streaming_jax_pod(launch, generated, bucket, translator, tmp_path):
    first = launch("workloads.t2t", TRANSLATE, generated.model, tmp_path / "model", devices=2)
    first.until((tmp_path / "model/checkpoint.safetensors").exists).kill()
    pod = launch(
        "workloads.t2t", TRANSLATE, tmp_path / "empty", tmp_path / "model", devices=2, hosts=2, **bucket
    ).finish()
    assert "Resuming from the checkpoint" in pod.output and "Compiling, then training" in pod.output
    steps = [line["step"] for line in pod.metrics]
    assert steps == sorted(set(steps)) and steps[-1] == 60
    assert pod.result["nats_per_token"] == pytest.approx(translator.result["nats_per_token"], rel=0.01)
    assert pod.result["train_records"] == 600 and pod.result["bleu"] > 1


def test_a_model_from_tensorflow_translates_the_same_on_jax(translator, samples):
    text = (samples / "t2t/translate/dev.en").read_text() + "\n"
    done = decode(translator.model, text.replace("\n", "\r\n"), "--extra_length", "2")
    assert done.stdout == (translator.model / "dev.translations.txt").read_text() + "\n", done.stderr


def test_a_classifier_learns_and_names_its_classes(launch, samples, tmp_path):
    params = {**PARAMS, "model": "transformer_encoder", "train_steps": 100}
    run = launch("workloads.t2t", params, samples / "t2t", tmp_path / "model").finish()
    assert run.result["classes"] == ["negative", "positive"] and run.result["accuracy"] > 0.9
    done = decode(run.model, "The soup was dreadful.\nThe film was wonderful.\n")
    assert [line.split("\t")[0] for line in done.stdout.splitlines()] == ["negative", "positive"], done.stderr


def test_a_language_model_learns_with_adafactor_and_continues_a_prompt(launch, samples, tmp_path):
    hparams = {key: value for key, value in HPARAMS.items() if key != "learning_rate_constant"}
    params = {**PARAMS, "hparams_set": "transformer_tpu", "hparams": hparams, "approx_vocab_size": 200}
    run = launch("workloads.t2t", params, samples / "t2t/language_model", tmp_path / "model").finish()
    assert run.result["nats_per_token"] < np.log(200) - 0.3
    assert run.result["cut_examples"] > 0 and "bleu" not in run.result
    done = decode(run.model, "Alice was\nAlice was\n", "--temperature", "1", "--extra_length", "8")
    one, two = done.stdout.splitlines()
    assert one.startswith("Alice was") and two.startswith("Alice was") and one != two


def test_bad_data_ends_the_job_before_step_1_and_for_good(launch, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.src").write_text("a\nb\n")
    (tmp_path / "data/train.tgt").write_text("a\n")
    run = launch("workloads.t2t", PARAMS, tmp_path / "data", tmp_path / "model").finish(65)
    assert "has 2 lines but" in run.output.splitlines()[-1] and "Traceback" not in run.output
    assert not list(run.model.iterdir())


def test_decoding_names_a_folder_that_holds_no_model(tmp_path):
    done = decode(tmp_path, "text\n")
    assert done.returncode == 2 and "has no readable model.json" in done.stderr

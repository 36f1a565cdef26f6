import functools
import gzip
import http.server
import shutil
import threading

import keras
import numpy as np
import pytest

from workloads.checks import Hardware, Invalid
from workloads.mnist import data, params


@pytest.fixture
def folder(samples, tmp_path):
    return shutil.copytree(samples / "mnist", tmp_path / "data")


@pytest.fixture(scope="module")
def digits(samples):
    return data.load(samples / "mnist")


def save_npz(path, digits, change=lambda images: images, count=None):
    train, test = ({name: rows[:count] for name, rows in part.items()} for part in digits)
    np.savez(
        path, x_train=change(train["image"]), y_train=train["label"], x_test=change(test["image"]), y_test=test["label"]
    )


def test_it_trains_saves_a_model_that_keras_loads_and_carries_on_with_more_epochs(launch, digits, samples, tmp_path):
    first = launch("workloads.mnist", {"epochs": 1}, samples / "mnist", tmp_path / "model", devices=8).finish().result
    run = launch("workloads.mnist", {"epochs": 4, "learning_rate": 0.1}, samples / "mnist", tmp_path / "model").finish()
    assert [line["step"] for line in run.metrics] == [80, 160, 240, 320]
    assert first["test_accuracy"] < 0.8 < run.result["test_accuracy"]
    assert run.result["train_seconds"] > first["train_seconds"]
    guesses = np.argmax(np.array(keras.saving.load_model(run.model / "model.keras")(digits[1]["image"])), axis=1)
    assert (run.result["test_examples"], run.result["test_accuracy"]) == (1000, np.mean(guesses == digits[1]["label"]))


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_one_device_and_several_give_the_same_weights(launch, digits, tmp_path, framework):
    save_npz(tmp_path / "mnist.npz", digits, count=53)  # the last batch is short, and so is the test set's
    chosen = {"model": "cnn", "epochs": 1, "batch_size": 24, "learning_rate": 1e-3}
    one, three = (
        launch("workloads.mnist", chosen, tmp_path / "mnist.npz", tmp_path / str(count), framework, count).finish()
        for count in (1, 3)
    )
    for name, value in one.state.items():
        np.testing.assert_allclose(three.state[name], value, atol=2e-5, err_msg=name)
    assert one.result["test_loss"] == pytest.approx(three.result["test_loss"], rel=1e-5)
    assert three.result["test_examples"] == 53


def unpacked_with_other_names(folder, digits):
    for path in list(folder.iterdir()):
        name = path.stem.replace("-idx", ".idx").replace("t10k", "Test")
        (folder / "MNIST" / name).mkdir(parents=True)
        (folder / "MNIST" / name / name).write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()


def unpacked_by_a_browser(folder, digits):
    for path in list(folder.iterdir()):
        path.write_bytes(gzip.decompress(path.read_bytes()))
        (folder / f"._{path.name}").write_bytes(b"from a Mac")


def flat_and_scaled_npz(folder, digits):
    for path in folder.iterdir():
        path.unlink()
    save_npz(folder / "digits.npz", digits, lambda images: images.reshape(-1, 784) / 255)


@pytest.mark.parametrize("resave", [unpacked_with_other_names, unpacked_by_a_browser, flat_and_scaled_npz])
def test_the_forms_that_mnist_comes_in_read_the_same(folder, digits, resave):
    resave(folder, digits)
    assert params.check_data(params.Params(), {"": folder}) == []
    np.testing.assert_equal(data.load(folder), digits)


@pytest.mark.parametrize(
    ("name", "damage", "message", "at_preview"),
    [
        ("t10k-labels-idx1-ubyte.gz", None, "is missing t10k-labels", True),
        ("t10k-labels-idx1-ubyte.gz", lambda plain: b"<html>Forbidden", "not an IDX file", True),
        ("t10k-images-idx3-ubyte.gz", lambda plain: plain[:-1], "truncated", True),
        ("t10k-labels-idx1-ubyte.gz", lambda plain: plain[:7] + b"\xe7" + plain[8:-1], "one label for each", True),
        ("t10k-images-idx3-ubyte.gz", lambda plain: gzip.compress(plain)[:-99], "truncated or corrupt", False),
        ("t10k-labels-idx1-ubyte.gz", lambda plain: plain[:-1] + b"\x0a", "1,000 of y_test has the label 10", False),
    ],
)
def test_bad_data_is_named(folder, name, damage, message, at_preview):
    plain = gzip.decompress((folder / name).read_bytes())
    (folder / name).unlink()
    if damage:
        (folder / name).write_bytes(damage(plain))
    with pytest.raises(Invalid, match=message):
        data.load(folder)
    assert bool(params.check_data(params.Params(), {"": folder})) == at_preview


def test_with_no_data_it_downloads_and_checks_the_sums(shared, samples, tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/whole").symlink_to(shared / "data/mnist")
    (tmp_path / "served/wrong").symlink_to(samples / "mnist")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirrors = [f"http://127.0.0.1:{server.server_port}/{name}" for name in ("gone", "wrong", "whole")]
        try:
            train, test = data.load(tmp_path / "empty", mirrors)
            with pytest.raises(Invalid, match=r"404.*wrong checksum"):
                data.load(tmp_path / "empty", mirrors[:2])
        finally:
            server.shutdown()
    assert (len(train["label"]), len(test["label"])) == (60_000, 10_000)


def test_bad_parameters_are_all_given_and_not_retried(launch, tmp_path):
    run = launch("workloads.mnist", {"epoch": 1, "batch_size": 100}, tmp_path, tmp_path / "model", devices=8).finish(65)
    assert run.output.splitlines() == [
        "epoch: is not a parameter. Did you mean epochs?",
        "batch_size: 100: does not divide over the 8 devices. Use 96 or 104.",
    ]


def test_streamed_data_is_refused_and_not_replaced_by_a_download(launch, samples, tmp_path):
    run = launch("workloads.mnist", {}, samples / "mnist", tmp_path / "model", DATA_URL="gs://digits/mnist").finish(65)
    assert "Remove `mode: stream`" in run.output


def test_spelling_out_the_defaults_changes_nothing():
    assert params.parse({"epochs": 25, "batch_size": 32, "learning_rate": 0.01}, Hardware()) == params.Params()


def test_a_rehearsal_is_cut_short_but_never_made_longer():
    assert params.for_rehearsal({"learning_rate": 0.5}, Hardware()) == {
        "learning_rate": 0.5,
        "epochs": 3,
        "checkpoint_seconds": 2,
    }
    assert params.for_rehearsal({"epochs": 2}, Hardware())["epochs"] == 2

"""The trainer's promises, through real processes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from workloads.trainer import checkpoint


@pytest.fixture(scope="module")
def toy(launch):
    def start(model, params=None, **machine):
        return launch("toy_workload", params or {}, "", model, PYTHONPATH=str(Path(__file__).parent), **machine)

    return start


@pytest.fixture(scope="module")
def undisturbed(toy, tmp_path_factory):
    cadence = {"checkpoint_steps": 10, "keep_checkpoints": 2}
    return toy(tmp_path_factory.mktemp("toy") / "model", {"cadence": cadence}).finish()


def assert_same(run, reference, tolerance):
    assert run.state.keys() == reference.state.keys()
    for name, value in reference.state.items():
        np.testing.assert_allclose(run.state[name], value, rtol=0, atol=tolerance, err_msg=name)
    np.testing.assert_allclose(run.result["predicted"], reference.result["predicted"], atol=1e-4)


def test_a_run_learns_and_logs(undisturbed):
    lines = undisturbed.metrics
    assert [line["step"] for line in lines] == list(range(5, 41, 5))
    assert lines[-1]["loss"] < lines[0]["loss"]
    assert lines[-1]["learning_rate"] == pytest.approx(0.01 / (1 + 39 / 20), rel=1e-4)
    assert all(line["gradient_norm"] > 0.5 and line["steps_per_second"] > 0 for line in lines)
    assert lines[0]["mean_weight"] == pytest.approx((81 + 25 + 1 + 1 + 4) / 18, rel=1e-5)
    np.testing.assert_allclose(undisturbed.result["predicted"], undisturbed.result["directly"], atol=1e-5)
    assert b"gradient_norm" in next((undisturbed.model / "tensorboard").iterdir()).read_bytes()
    kept = sorted((undisturbed.model / "checkpoints").iterdir())
    assert [checkpoint.load(path).step for path in kept] == [30, 40]
    assert not list(undisturbed.model.rglob("*.tmp"))


def test_tensorflow_on_four_devices_matches_jax_on_one(toy, undisturbed, tmp_path):
    run = toy(tmp_path / "model", framework="tensorflow", devices=4).finish()
    assert_same(run, undisturbed, 1e-5)
    assert [line["loss"] for line in run.metrics] == pytest.approx([line["loss"] for line in undisturbed.metrics], 1e-4)


def test_a_killed_run_ends_with_exactly_the_same_weights(toy, undisturbed, tmp_path):
    model = tmp_path / "model"
    first = toy(model, {"hold_at": 28, "cadence": {"checkpoint_steps": 16}})
    first.until(lambda: (model / checkpoint.NAME).exists() and first.metrics[-1]["step"] == 25).kill()
    with (model / "metrics.jsonl").open("a") as file:
        file.write('{"step": 2')
    second = toy(model).finish()
    assert "Resuming from the checkpoint at step 16" in second.output
    assert [line["step"] for line in second.metrics] == [5, 10, 15, 16, 20, 25, 30, 35, 40]
    assert_same(second, undisturbed, 0)


def test_a_pod_stays_on_loopback_saves_by_the_clock_and_matches_one_host(toy, undisturbed, tmp_path):
    model = tmp_path / "model"
    params = {"dispatch": 1, "cadence": {"checkpoint_seconds": 0}}
    first = toy(model, {**params, "hold_at": 20}, devices=4, hosts=2).until((model / checkpoint.NAME).exists)
    if Path("/proc/net/tcp").exists():
        addresses = [listening(process.pid) for process in first.processes]
        assert all(addresses), "gloo listens on every host"
        assert all(address.endswith("0100007F") for address in set().union(*addresses))
    first.kill()
    assert 0 < checkpoint.load(model).step <= 20
    assert_same(toy(model, params, devices=4, hosts=2).finish(), undisturbed, 1e-5)


def listening(pid):
    sockets = {str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir() if link.is_socket()}
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_nan_ends_a_longer_run_for_good_and_keeps_the_last_good_checkpoint(toy, undisturbed, tmp_path):
    model = shutil.copytree(undisturbed.model, tmp_path / "model")
    run = toy(model, {"steps": 60, "poison_at": 47, "cadence": {"checkpoint_steps": 1}}).finish(65)
    assert "NaN" in run.output.splitlines()[-1]
    assert "Traceback" not in run.output
    assert checkpoint.load(model).step == 47
    assert all(np.isfinite(value).all() for value in run.state.values())
    assert not (model / "result.json").exists(), "the earlier run's result must not pass for this one's"


def test_other_devices_than_requested_is_an_error(toy, tmp_path):
    run = toy(tmp_path / "model", DEVICE_KIND="tpu", devices=8).finish(1)
    assert "requires 8 tpu device(s), but jax finds 1 cpu" in run.output

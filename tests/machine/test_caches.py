"""Where the caches go, and what a full disk is said to be full of."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.mounting import path_with_sudo
from tpustack.agent.host import Failure, NoRoom, home
from tpustack.agent.prepare import caches, cleaning, processes, staging
from tpustack.agent.report import disk
from tpustack.agent.report.full_disk import Choices, FullDisk

FAILURE = Failure("the job exited with 1")
ONE_TPU, POD, GPU = Choices(True, False), Choices(False, False), Choices(True, True)


@pytest.fixture
def with_disk(host, tmp_path):
    (tmp_path / "mnt/disks/persist").mkdir(parents=True)
    host.data.mkdir(parents=True)


def write(path, size=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * size)
    return path


def free_space(monkeypatch, gigabytes):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(2 << 40, 0, gigabytes << 30))


def test_without_a_disk_the_caches_stay_in_home(host):
    assert caches.move_to_disk(host, {}) == {}


def test_caches_outlive_the_machine_on_the_disk_and_a_login_does_not(host, with_disk, monkeypatch):
    free_space(monkeypatch, 1000)
    moved = caches.move_to_disk(host, {})
    assert all(host.storage in Path(moved[name]).parents for name in caches.MOVABLE)
    write(Path(moved["HF_HOME"], "hub/model"))
    write(home() / "tensorflow_datasets/mnist/1")
    Path(moved["HF_HOME"], "token").write_text("secret")
    assert disk.is_spare(host)

    shutil.rmtree(home())
    home().mkdir()
    assert caches.move_to_disk(host, {}) == moved
    assert (home() / ".cache/huggingface/hub/model").exists() and Path(moved["TFDS_DATA_DIR"], "mnist/1").exists()
    assert not Path(moved["HF_HOME"], "token").exists()


def test_the_next_run_gets_only_the_downloads(host, with_disk, monkeypatch):
    monkeypatch.setattr(processes, "end_leftovers", lambda service, seconds: [])
    folder = Path(caches.move_to_disk(host, {})["HF_HOME"])
    model, settings = write(folder / "hub/model"), write(folder / "accelerate/default_config.yaml")
    cleaning.clean(host)
    assert (model.exists(), settings.exists()) == (True, False)


def test_the_users_own_places_win_and_uv_leaves_a_small_disk_alone(host, with_disk, monkeypatch):
    free_space(monkeypatch, 9)
    assert set(caches.move_to_disk(host, {"HF_HOME": "/dev/shm/hf"})) == {"TORCH_HOME", "TFDS_DATA_DIR"}
    assert set(caches.move_to_disk(host, {"XDG_CACHE_HOME": "/dev/shm"})) == {"TFDS_DATA_DIR"}


def test_room_for_data_comes_from_the_disks_caches_and_never_through_a_link(host, with_disk, monkeypatch):
    folder = Path(caches.move_to_disk(host, {})["HF_HOME"])
    cached, own = write(folder / "hub/model/weights"), write(host.storage.parent / "corpus/rows")
    (folder / "datasets").symlink_to(own.parent)
    free_space(monkeypatch, 100)
    caches.make_room(host.data, 50 << 30)
    assert cached.exists()
    caches.make_room(host.data, 95 << 30)
    assert (cached.exists(), own.exists()) == (False, True)


def test_a_restore_that_fits_leaves_the_caches_of_a_nearly_full_disk(host, with_disk, monkeypatch):
    cached = write(Path(caches.move_to_disk(host, {})["HF_HOME"], "hub/model/weights"))
    free_space(monkeypatch, 5)
    checkpoint = staging.Download(host.model, 1 << 30, "", lambda moved: None)
    host.model.mkdir()
    staging.fetch_all([checkpoint], host.model, print)
    assert cached.exists()
    with pytest.raises(NoRoom):
        staging.fetch_all([checkpoint] * 6, host.model, print)
    assert not cached.exists()


def reason(host, path, choices=ONE_TPU, env=None):
    line = f"OSError: [Errno 28] No space left on device: '{path}'"
    return FullDisk(host, env or {}, choices).explained(FAILURE, [line])


def test_another_failure_is_not_put_down_to_a_disk(host):
    assert FullDisk(host, {}, ONE_TPU).explained(FAILURE, ["ValueError: /tmp/x"]) is None


@pytest.mark.parametrize(
    ("choices", "advised", "useless"),
    [(ONE_TPU, "Add a `disk`", "bootDiskGb"), (POD, "HF_HOME: /dev/shm", "Add a"), (GPU, "bootDiskGb", "/dev/shm")],
)
def test_a_full_boot_disk_gets_advice_for_that_machine(host, choices, advised, useless):
    write(home() / ".cache/huggingface/datasets/part-0.arrow", 20 << 20)
    said = reason(host, host.model / "weights", choices)
    assert "the boot disk is full: the job could not write to MODEL_DIR, and HF_HOME holds 0.02 GB" in said
    assert advised in said and useless not in said


def test_with_a_disk_the_message_says_which_one_is_full(host, with_disk):
    env = caches.move_to_disk(host, {})
    said = reason(host, f"{env['HF_HOME']}/datasets/part-0.arrow", env=env)
    assert said.endswith("; the disk is full: the job could not write to HF_HOME. Enlarge `disk`.")
    write(home() / "downloads/more/big", 20 << 20)
    said = reason(host, home() / "downloads/next", env=env)
    assert "the boot disk is full" in said and f"{home()}/downloads holds" in said and "Enlarge" not in said
    assert "the boot disk is full: the job could not write to /app/out" in reason(host, "/app/out", env=env)


def test_a_data_loader_that_fills_shared_memory_is_not_told_to_add_a_disk(host):
    line = "RuntimeError: unable to write to file </torch_18692_1954506624>: No space left on device (28)"
    said = FullDisk(host, {}, ONE_TPU).explained(FAILURE, [line])
    assert "/dev/shm is full" in said and "`disk`" not in said


def test_a_copy_that_does_not_fit_a_pod_is_told_to_mount(host):
    said = FullDisk(host, {}, POD).explained(NoRoom(host.data, 2 * 10**11, 10**10), [])
    assert "200.0 GB will not fit" in said and "mode: mount" in said and "Add a" not in said


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting takes root")
def test_cleaning_leaves_alone_what_a_job_has_mounted_on_the_disk(host, with_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "end_leftovers", lambda service, seconds: [])
    monkeypatch.setenv("PATH", path_with_sudo(tmp_path))
    precious, point = write(tmp_path / "bucket/object"), Path(caches.move_to_disk(host, {})["HF_HOME"], "mine")
    point.mkdir()
    subprocess.run(["mount", "--bind", precious.parent, point], check=True)
    try:
        cleaning.clean(host)
        assert precious.exists() and not point.exists()
    finally:
        subprocess.run(["umount", point], capture_output=True)

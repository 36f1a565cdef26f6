"""The files that a container shares with its host: their owners, and links among them."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support.mounting import path_with_sudo
from tpustack.agent import logins
from tpustack.agent.host import DISK, home, under_root
from tpustack.agent.prepare import cleaning, processes
from tpustack.agent.report import disk as disk_report
from tpustack.agent.runtime import ownership

JOB, ROOT, IN_AN_ARCHIVE = 4321, 0, 501


@pytest.fixture
def as_job(tmp_path, monkeypatch):
    if os.getuid():
        pytest.skip("only root can make the files of several users")
    monkeypatch.setattr(os, "getuid", lambda: JOB)
    monkeypatch.setenv("PATH", path_with_sudo(tmp_path))


def made(path, owner):
    path.mkdir(parents=True)
    os.chown(path, owner, owner)
    return path


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_all_that_setup_has_written_becomes_the_jobs_and_what_others_have_on_the_disk_stays(host, as_job, is_cut_off):
    disk = under_root(DISK)
    others = [made(disk / "corpus", ROOT), made(disk / "corpus/part", IN_AN_ARCHIVE), made(disk / "lost+found", ROOT)]
    made(disk / "earlier", JOB)
    ownership.note_root(host)
    written = [made(disk / "new", ROOT), made(disk / "earlier/more", ROOT), made(host.model / "step", ROOT)]
    written += [made(host.data / "unpacked", IN_AN_ARCHIVE), made(host.work / "build", ROOT)]
    if is_cut_off:
        ownership.recover(host)
    else:
        subprocess.run(ownership.command(ownership.folders(host)), check=True)
    assert [path.stat().st_uid for path in written] == [JOB] * 5
    assert [path.stat().st_uid for path in others] == [ROOT, IN_AN_ARCHIVE, ROOT]


def test_the_next_run_on_a_machine_can_use_the_caches_of_a_setup_that_was_stopped(host, as_job, monkeypatch):
    monkeypatch.setattr(processes, "end_leftovers", lambda service, seconds: [])
    ownership.note_root(host)
    cache = made(home() / ".cache/uv", ROOT)
    cleaning.clean(host)
    ownership.recover(host)
    assert cache.stat().st_uid == JOB


def test_a_setup_in_an_image_is_no_reason_to_keep_the_disk(host):
    under_root(DISK).mkdir(parents=True)
    host.storage.mkdir(parents=True)
    ownership.note_root(host)
    assert disk_report.is_spare(host)


def test_edits_are_never_written_through_a_link_of_the_job(host, tmp_path, capsys):
    """Its target is a path of the container. In a rehearsal, the same path may be a file of the user's."""
    (outside := tmp_path / "app").mkdir()
    (outside / "config").write_text("the user's")
    (host.work / "config").symlink_to(outside / "config")
    (host.work / "data").symlink_to(outside)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in ("config", "data/new", "train.py"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    logins.take_edits(io.BytesIO(archive.getvalue()), host)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"config": "the user's"}
    assert (host.work / "train.py").exists() and "'config' was not sent" in capsys.readouterr().err

"""A job in a container as an ordinary user, as on a real machine. In a rehearsal by root, the job is root too."""

import contextlib
import ctypes
import os
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.support import images
from tpustack.agent.attempt import OUT_OF_MEMORY, HostAttempt
from tpustack.agent.host import Failure, Host, home
from tpustack.agent.prepare import scripts
from tpustack.agent.report import gauges
from tpustack.agent.report.full_disk import Choices, FullDisk
from tpustack.agent.report.log import Log
from tpustack.agent.runtime.in_image import InImage
from tpustack.agent.shell import Shell
from tpustack.record.image import Image
from tpustack.record.plan import Job

pytestmark = pytest.mark.slow

USER = 4321
HOST = Host("", "slot", 0, "", 60)
VARIABLES = ["PATH=/bin", "HF_HOME=/root/.cache/hf", "TORCH_HOME=/cache/torch", "PIP_NO_CACHE_DIR=off"]
SETUP = 'mkdir -p "$HF_HOME/from-setup" built; touch "$HF_HOME/from-setup/model.lock"'


@contextlib.contextmanager
def as_user():
    """Only for this thread's files. The programs that it starts are root's, as Docker's daemon is."""
    with mock.patch.multiple(os, getuid=lambda: USER, getgid=lambda: USER):
        ctypes.CDLL(None).setfsuid(USER)
        try:
            yield
        finally:
            ctypes.CDLL(None).setfsuid(0)


@pytest.fixture(scope="module")
def runtime():
    images.require_podman()
    if os.getuid():
        pytest.skip("only root can act as two users")
    with tempfile.TemporaryDirectory() as folder, images.ImageServer() as server:
        root = Path(folder)
        baked = images.layer({"/root/.cache/hf/hub/model": "weights"})
        name = server.push("own-caches", images.busybox(), baked, Env=VARIABLES)
        with contextlib.contextmanager(images.as_agent)(root, name, []):
            for path in (root, root / "var/tmp", root / "tmp", root / "dev/shm", home(), HOST.work):
                path.mkdir(parents=True, exist_ok=True)
                os.chown(path, USER, USER)
            image = Image(name, *server.pinned(name).split("@"))
            job = Job("true", None, "cpu", 1, setup=SETUP, image=image)
            request = SimpleNamespace(job=job, provenance=None, machine=SimpleNamespace(hosts=1))
            with as_user():
                found = InImage(Shell(Log(None), threading.Event(), HOST.work, {"HOME": str(home())}), request, HOST)
                found.install(lambda doing: None)
            yield found
            found.close(for_logins=False)


def run(runtime, script):
    with as_user():
        return runtime.shell.run(scripts.bash(script))


def test_the_job_can_write_to_what_setup_made_and_to_the_caches_that_its_image_names(runtime):
    script = f'test "$(id -u)" = {USER}; touch built/more; cd "$HF_HOME"; cat hub/model; mkdir hub/new from-setup/new; '
    script += ': >from-setup/model.lock; mkdir -p "$TORCH_HOME/hub"; test ! -e /off'
    assert run(runtime, script) == 0, runtime.shell.log.tail()


def test_a_kill_for_memory_is_reported(runtime, monkeypatch):
    """The job plays the kernel, because a real kill would also count for every other test on this computer."""
    monkeypatch.setattr(gauges, "PROC", HOST.work)
    attempt = mock.MagicMock(runtime=runtime, host=HOST, kind="cpu", hosts=1, _preempted=lambda: False)
    attempt.files.run_job = runtime.shell.run
    attempt.job.run = "echo oom_kill 1 >vmstat; sh -c 'kill -KILL $$'; echo never"
    with as_user(), pytest.raises(Failure, match=r"ran out of memory.*\(status 137\)"):
        (HOST.work / "vmstat").write_text("oom_kill 0\n")
        HostAttempt._run_job(attempt)
    assert attempt.reporter.advice == OUT_OF_MEMORY


def test_a_full_disk_is_not_put_down_to_the_hosts_folders_when_the_containers_own_have_filled_it(runtime, monkeypatch):
    def reason():
        full = FullDisk(HOST, {}, Choices(True, False), runtime.container)
        return full.explained(Failure("failed"), ["OSError: [Errno 28] No space left on device"])

    script = f"mkdir {HOST.data}; head -c 20000000 /dev/zero >{HOST.data}/a; head -c 40000000 /dev/zero >/tmp/big"
    assert run(runtime, script) == 0
    assert "the boot disk is full: the container, in folders such as /tmp, holds 0.04 GB" in reason()
    assert "mode: mount" not in reason()

    with monkeypatch.context() as patch:  # its /dev/shm has half of the memory
        memory = runtime.container.free_shared_memory()
        patch.setattr("tpustack.agent.report.full_disk.FULL_BYTES", memory - (10 << 20))
        patch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=2 * memory))
        assert run(runtime, "head -c 20000000 /dev/zero >/dev/shm/batches") == 0
        assert "/dev/shm is full" in reason()

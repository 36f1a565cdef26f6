"""A rehearsed job meets a machine of its own, and nothing of the user's."""

import os
import pty
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.project import STACK, TPUSTACK, eventually
from tpustack.workspace import bubblewrap, folders, unsandboxed

FIND_DOTENV = 'd=$PWD; until [ -e "$d/.env" ] || [ -z "$d" ]; do d=${d%/*}; done; cat "$d/.env" || true'


@pytest.fixture
def sandboxed(deployed):
    if obstacle := bubblewrap.obstacle():
        pytest.skip(obstacle)
    return deployed


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "987"]) as process:
        yield process
        process.kill()


def test_a_job_sees_real_paths_and_none_of_the_users_files_processes_or_passwords(sandboxed, bystander, monkeypatch):
    for name in ("UV_PUBLISH_TOKEN", "UV_INDEX_LAB_PASSWORD", "PIP_PASSWORD"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "http://me:hunter2@127.0.0.1:9/simple")
    precious, dotenv = sandboxed.file("precious/notes", "mine"), sandboxed.file(".env", "KEY=hunter2")
    with tempfile.TemporaryDirectory(dir=folders.cache()) as elsewhere:
        setup = f'sudo rm -rf "{precious.parent}" "{elsewhere}"; cat "{dotenv}" || true; {FIND_DOTENV}'
        run = f"""env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' ' '; echo
            for system in /usr/bin /etc/hosts "$(realpath "$(which python)")"; do [ -w "$system" ] && exit 1; done
            echo kept > /mnt/disks/persist/note; touch /tmp/{Path(elsewhere).name}
            echo "I am $(whoami) in $PWD\""""
        sandboxed.submit(setup=setup, run=run).ends("succeeded")
        assert Path(elsewhere).exists()
    log = sandboxed.log()
    assert "I am tpustack in /home/tpustack/work\n" in log
    assert "MODEL_DIR=/mnt/disks/persist/" in log
    assert "PIP_EXTRA_INDEX_URL=http://127.0.0.1:9/simple\n" in log
    assert "agent.pyz" in log and "sleep 987" not in log
    assert "hunter2" not in log
    assert precious.read_text() == "mine"
    assert (sandboxed.disk / "note").read_text() == "kept\n"
    assert not Path("/tmp", Path(elsewhere).name).exists()


def test_ssh_opens_a_terminal_among_the_jobs_processes(sandboxed):
    sandboxed.submit(run="echo $$ > /tmp/job; exec sleep 600").until("running")
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([TPUSTACK, "ssh", "-s", STACK], cwd=sandboxed.root, **streams) as ssh:
        said = b""
        while b"$ " not in said:
            said += os.read(ours, 1000)
        os.write(ours, b'[[ -t 0 && $- == *m* && "$(cat /proc/$(cat /tmp/job)/comm)" == sleep ]]; exit $((7 + $?))\n')
    assert ssh.returncode == 7
    os.close(ours)
    os.close(theirs)


def test_without_a_sandbox_the_users_dotenv_is_still_not_found_and_logins_end_with_the_host(deployed, monkeypatch):
    monkeypatch.setenv(unsandboxed.SWITCH, "off")
    deployed.file(".env", "KEY=hunter2")
    deployed.submit(run=f"{FIND_DOTENV}; pwd", keepAlive="5m").ends("succeeded")
    assert str(deployed.root) in deployed.log()
    assert "hunter2" not in deployed.log()
    deployed.cli("ssh", "--", "sleep 654 &>/dev/null &")
    eventually(lambda: ["sleep", "654"] in deployed.processes())
    deployed.cli("stop")
    assert ["sleep", "654"] not in deployed.processes()

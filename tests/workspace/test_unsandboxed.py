"""On a computer whose kernel refuses namespaces, the user's own lines run only with their consent."""

import os
import pty
import subprocess

import pytest

from tests.support.project import STACK, TPUSTACK
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput
from tpustack.workspace import bubblewrap, rehearsal_process, unsandboxed


@pytest.fixture
def refusing(project, monkeypatch):
    project.file("bin/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}:{os.environ['PATH']}")
    monkeypatch.delenv(unsandboxed.SWITCH, raising=False)
    bubblewrap.obstacle.cache_clear()
    yield project
    bubblewrap.obstacle.cache_clear()


def settle(project, confirm=None, **settings):
    project.write(**settings)
    unsandboxed.settle(load(stackfile.read_stack(project.root, STACK)), project.root, confirm)


def is_allowed(project):
    return unsandboxed.is_allowed(rehearsal_process.folder_of(project.root))


def test_the_question_comes_once_for_each_set_of_lines(refusing, monkeypatch, tmp_path):
    monkeypatch.setenv("TPUSTACK_CACHE", str(tmp_path / "cache"))
    asked, lines = [], {"setup": "echo real", "rehearsal": {"setup": "echo rehearsed"}}
    with pytest.raises(BadInput, match="Nothing was run"):
        settle(refusing, lambda question: False, **lines)
    assert not is_allowed(refusing)
    for _ in range(2):
        settle(refusing, lambda question: not asked.append(question), **lines)
    (question,) = asked
    assert "setup:\n    echo rehearsed\n  run:\n    true\n" in question
    assert is_allowed(refusing)
    settle(refusing, **lines, maxCost=3)
    with pytest.raises(BadInput, match=r"(?s)echo later.*tpustack rehearse"):
        settle(refusing, **lines, run=None, stages={"one": {"run": "echo later"}})


def test_a_built_in_needs_no_question_unless_it_has_a_setup(refusing):
    settle(refusing, run=None, workload="mnist")
    assert is_allowed(refusing)
    with pytest.raises(BadInput, match="echo mine"):
        settle(refusing, run=None, workload="mnist", setup="echo mine")


@pytest.mark.slow
def test_pulumi_up_refuses_and_rehearse_asks_in_a_terminal(refusing):
    refusing.write(run="echo mine")
    refusing.env[unsandboxed.SWITCH] = ""
    refusing.pulumi("stack", "init", STACK)
    assert "This rehearsal has no sandbox, because" in refusing.up(status=None)
    assert not (refusing.root / ".tpustack/cloud/resources.json").exists()
    ours, theirs = pty.openpty()
    os.write(ours, b"\n")
    command = [TPUSTACK, "rehearse", "-s", STACK]
    done = subprocess.run(command, cwd=refusing.root, stdin=theirs, capture_output=True, text=True)
    assert done.returncode == 2
    assert "echo mine\n\nRun them on this computer? [y/N]" in done.stderr
    os.close(ours)
    os.close(theirs)

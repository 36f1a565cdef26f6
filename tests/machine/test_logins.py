"""When a host counts as in use."""

import subprocess
import sys
import time
import types
from unittest import mock

import pytest

from tests.support.libtpu_metrics import metrics_server
from tpustack.agent import logins
from tpustack.agent.host import home
from tpustack.agent.report.usage import Sampler
from tpustack.workloads.notebook.__main__ import last_used

LOGIN = "from tpustack.agent import logins; logins.note_login(); print(flush=True); input()"


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUSTACK_ROOT", str(tmp_path))
    home().mkdir(parents=True)


def test_a_login_counts_while_it_lasts_and_once_after_it():
    assert not logins.note_use(False)
    with subprocess.Popen([sys.executable, "-c", LOGIN], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as login:
        login.stdout.readline()
        assert [logins.note_use(False) for _ in range(3)] == [True] * 3
        login.communicate(b"\n")
    assert [logins.note_use(False) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(("duty_cycles", "is_used"), [([0.0, 40.0], True), ([0.0, 0.0], False)])
def test_a_notebook_learns_that_its_accelerator_is_busy(tmp_path, monkeypatch, duty_cycles, is_used):
    monkeypatch.setenv("HOME", str(home()))
    with metrics_server(duty_cycles) as server:
        host = types.SimpleNamespace(storage=tmp_path, tick=60, worker=0)
        Sampler(host, "tpu", {"TPU_RUNTIME_METRICS_PORTS": server.port}, mock.Mock()).sample()
    assert (last_used(tmp_path / "model") > time.time() - 60) == is_used

"""Cleaning a machine ends the last run's processes, and no others."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.support.project import eventually

CLEAN = (
    "import sys; from tpustack.agent.prepare.processes import end_leftovers; print(end_leftovers(int(sys.argv[1]), 10))"
)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_attempt_that_has_another_parent_than_the_service_spares_that_parents_children(tmp_path):
    env = os.environ | {"TPUSTACK_ROOT": str(tmp_path)}
    service = psutil.Popen(["bash", "-c", "sleep 60; echo over"], stdout=subprocess.PIPE, text=True)
    eventually(service.children)
    parent = 'sleep 60 & "$@"; kill $! && echo spared'
    command = ["bash", "-c", parent, "-", sys.executable, "-c", CLEAN, str(service.pid)]
    assert subprocess.run(command, env=env, capture_output=True, text=True).stdout == "[]\nspared\n"
    assert service.communicate(timeout=30)[0] == "over\n"

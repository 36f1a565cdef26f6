"""Checkpoints of real libraries survive kills. benchmarks/checkpoint_kills.py has more libraries, and more kills."""

import random
import sys

import pytest

from tests.support.kills import JOBS_PYTHON, kill_repeatedly


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="open files are found through /proc")
@pytest.mark.parametrize("writer", ["torch", "orbax"])
def test_a_job_that_is_killed_resumes_with_all_its_files_from_one_step(store, tmp_path, writer):
    assert JOBS_PYTHON.exists(), "run `make jobs-env`"
    steps = [kill.resumed_from for kill in kill_repeatedly(store, tmp_path, writer, 3, random.Random(0))]
    assert len(steps) == 3
    assert 0 < steps[0] <= steps[1] <= steps[2]

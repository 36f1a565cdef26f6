"""Checkpoints of real libraries survive kills. benchmarks/checkpoint_kills.py has many more kills."""

import random
import sys

import pytest

from tests.support.kills import JOBS_PYTHON, LIBRARIES, WRITERS, kill_repeatedly


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="open files are found through /proc")
@pytest.mark.parametrize("writer", WRITERS)
def test_a_job_that_is_killed_resumes_with_all_its_files_from_one_step(store, tmp_path, writer):
    assert JOBS_PYTHON.exists() and LIBRARIES.exists(), "run `make jobs-env`"
    count = 3 if writer == "torch" else 1  # a preemption, a crash and a lost host
    steps = [kill.resumed_from for kill in kill_repeatedly(store, tmp_path, writer, count, random.Random(0))]
    assert len(steps) == count
    assert all(steps)
    assert steps == sorted(steps)

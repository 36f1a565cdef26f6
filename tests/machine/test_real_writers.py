"""Checkpoints of real libraries survive kills. benchmarks/checkpoint_kills.py does the same 40 times for each."""

import random
import sys

import pytest

from tests.support.kills import JOBS_PYTHON, WRITERS, kill_repeatedly


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="open files are found through /proc")
@pytest.mark.parametrize("writer", WRITERS)
def test_a_job_that_is_killed_while_it_saves_resumes_from_a_checkpoint_that_loads(store, tmp_path, writer):
    assert JOBS_PYTHON.exists(), "run `make jobs-env`"
    kills = kill_repeatedly(store, tmp_path, writer, 3, random.Random(0))
    assert [kill.resumed_from > 0 for kill in kills] == [True] * 3

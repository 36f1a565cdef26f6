"""What comes back is a state that the folders really had. benchmarks/random_kills.py plays many more seeds."""

import sys

import pytest

from tests.support.random_kills import kill_once


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="open files are found through /proc")
@pytest.mark.parametrize("seed", range(6))
def test_after_random_saves_and_a_kill_the_files_are_those_of_one_moment(store, tmp_path, seed):
    kill_once(store, tmp_path, seed)

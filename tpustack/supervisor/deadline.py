"""Reads that a tick gives up on, so that a service that hangs cannot keep it from its deletes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from tpustack.cloud import parallel
from tpustack.cloud.api import NO_ANSWER, ApiError

T = TypeVar("T")
MOST_THREADS = 128  # of all the calls together


def within(seconds: float, clock: Callable[[], float], calls: Sequence[Callable[[], T]]) -> list[T | ApiError]:
    """Make the calls at once. One that fails, or has not ended in time, gives its error in place of a result."""
    deadline = clock() + seconds
    share = MOST_THREADS // max(min(len(calls), parallel.THREADS), 1)  # for the hosts of one run, say
    too_late = ApiError(NO_ANSWER, f"no answer within {seconds:g} seconds")

    def make(call: Callable[[], T]) -> T | ApiError:
        try:
            with parallel.at_most(share):
                return call() if clock() < deadline else too_late
        except ApiError as error:
            return error

    if parallel.THREADS == 1:
        return [make(call) for call in calls]
    pool = ThreadPoolExecutor(parallel.THREADS)
    futures = [pool.submit(make, call) for call in calls]
    finished = wait(futures, timeout=seconds).done
    pool.shutdown(wait=False, cancel_futures=True)
    return [future.result() if future in finished else too_late for future in futures]

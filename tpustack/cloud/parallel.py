"""Many small calls at once. Each spends its time waiting for the network."""

from __future__ import annotations

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Iterable, Iterator, TypeVar

T = TypeVar("T")
R = TypeVar("R")
THREADS = 32
_thread = threading.local()


@contextlib.contextmanager
def at_most(threads: int) -> Iterator[None]:
    """Limits the pools that this thread starts, for when many threads may each start one."""
    before, _thread.most = getattr(_thread, "most", THREADS), threads
    try:
        yield
    finally:
        _thread.most = before


def each(call: Callable[[T], R], items: Iterable[T]) -> list[R]:
    def without_pools(item: T) -> R:
        with at_most(1):
            return call(item)

    listed = list(items)
    threads = min(len(listed), THREADS, getattr(_thread, "most", THREADS))
    if threads <= 1:
        return [call(item) for item in listed]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(without_pools, listed))

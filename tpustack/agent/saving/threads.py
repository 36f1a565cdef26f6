"""Transfers side by side. An executor would hold a future for each of 50,000 files, and go on after an error."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Iterable, TypeVar

T = TypeVar("T")
THREADS = 8


def for_each(call: Callable[[T], object], items: Iterable[T]) -> None:
    waiting, lock = list(items)[::-1], threading.Lock()

    def work() -> None:
        try:
            while True:
                with lock:
                    if not waiting:
                        return
                    item = waiting.pop()
                call(item)
        finally:
            with lock:
                waiting.clear()

    with ThreadPoolExecutor(THREADS) as pool:
        for worker in [pool.submit(work) for _ in range(min(THREADS, len(waiting)))]:
            worker.result()

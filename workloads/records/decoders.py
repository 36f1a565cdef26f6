"""Verifies and decodes blocks of records on every core: in processes, as half of the work holds Python's lock."""

import functools
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from ..files import Location
from . import columns, tfrecord
from .columns import Column

MAX_CORES = 8  # past this, handing blocks to the processes is the limit


class Decoded(NamedTuple):
    records: int
    features: dict[str, Column]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    return min(usable_cores(), MAX_CORES)


def decode(data: bytes, location: Location, start: int) -> tuple[Decoded, int]:
    """The whole records at the front of `data`, and the bytes they take."""
    payloads, size = tfrecord.split(data, location, start)
    return Decoded(len(payloads), columns.decode(payloads, location)), size


def decode_in_pool(data: bytes, location: Location, start: int) -> tuple[Decoded, int]:
    """`decode` in another process. Call it from several threads."""
    with _starting:
        pool = _pool()
    return pool.submit(decode, data, location, start).result()


_starting = threading.Lock()


@functools.cache
def _pool() -> ProcessPoolExecutor:
    # Not forked: this process runs a framework's threads, and may hold a TPU.
    return ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"), initializer=_end_with_parent)


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()

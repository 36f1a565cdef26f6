"""Which files the job has open for writing. Without /proc no file is seen to be open.

The kernel closes a killed process's files, and a truncated file then looks like any other. So the files are noted
several times a second, and remembered for a while.
"""

# ruff: noqa: PTH116, PTH208
from __future__ import annotations

import contextlib
import os
import re
import stat
import threading
import time
from typing import Iterator, NamedTuple

from tpustack.agent.job_processes import JobProcesses, read
from tpustack.agent.saving.scan import inode_of

WRITE, UPDATE, APPEND, MAPPED = range(4)  # how a file is open; of two ways, the later one counts
LOOK_SECONDS = 0.1
REST = 150  # seconds between two looks, for each second that one takes
REMEMBERED_SECONDS = 60
SHARED_MAPPING = re.compile(rb" rw.s \S+ \S+ \d+ +(/.*)")


class Opened(NamedTuple):
    way: int
    size: int
    since: float
    seen: float
    is_open: bool = True


class Writers:
    def __init__(self, job: JobProcesses) -> None:
        self._job, self._lock = job, threading.Lock()
        self._files: dict[int, Opened] = {}
        self._mapped: list[os.stat_result] = []
        self._next_look = self._next_mappings = 0.0

    def poll(self) -> None:
        if time.time() >= self._next_look:
            self.look()

    def look(self, thorough: bool = False) -> dict[int, Opened]:
        """By inode. A process has thousands of mappings, so those are read less often, unless it is `thorough`."""
        with self._lock:
            now, processes = time.time(), self._job.with_guests()
            if thorough or now >= self._next_mappings:
                started = time.thread_time()
                self._mapped = [status for each in processes for status in _mappings(each)]
                self._next_mappings = now + max(1, 2 * REST * (time.thread_time() - started))
            started = time.thread_time()
            found = [(status, MAPPED) for status in self._mapped]
            found += (each for process in processes for each in _descriptors(process))
            remembered = (each for each in self._files.items() if each[1].seen > now - REMEMBERED_SECONDS)
            files = {inode: each._replace(is_open=False) for inode, each in remembered}
            for status, way in sorted(found, key=lambda each: each[1]):
                last = self._files.get(inode_of(status))
                since = last.since if last and last.is_open and last.size <= status.st_size else now
                files[inode_of(status)] = Opened(way, status.st_size, since, now)
            self._files = files
            self._next_look = now + max(LOOK_SECONDS, REST * (time.thread_time() - started))
            return files


def _descriptors(process: int) -> Iterator[tuple[os.stat_result, int]]:
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{process}/fd"):
            link = f"/proc/{process}/fd/{number}"
            with contextlib.suppress(OSError, IndexError):
                if os.lstat(link).st_mode & stat.S_IWUSR and stat.S_ISREG((status := os.stat(link)).st_mode):
                    flags = int(read(process, f"fdinfo/{number}").split()[3], 8)
                    yield status, APPEND if flags & os.O_APPEND else UPDATE if flags & os.O_RDWR else WRITE


def _mappings(process: int) -> Iterator[os.stat_result]:
    for path in set(SHARED_MAPPING.findall(read(process, "maps"))):
        with contextlib.suppress(OSError):
            yield os.stat(path)

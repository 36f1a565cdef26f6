"""Which files are open for writing, and which were when the job ended.

The kernel closes a killed process's files, and a truncated file then looks like any other. So the job's open files are
noted just before each signal, and several times a second in case it crashes. Without /proc no file is seen to be open.
"""

# Plain strings are several times faster than Path objects.
# ruff: noqa: PTH116, PTH123, PTH208
from __future__ import annotations

import collections
import contextlib
import os
import signal
import stat
import threading
import time
import uuid
from typing import Iterable, Iterator, NamedTuple

from tpustack.agent.saving.scan import Found

WHOLE, DOUBTFUL, TORN = "whole", "doubtful", "torn"
CLOCK_STEP = 0.02  # a file's modification time may be this much too early
LOOK_SECONDS = 0.1
DYING_SECONDS = 0.15  # a process closes its files up to this long before we learn that the job has ended
UNWINDING_SECONDS = 3  # an exception closes a half-written file up to this long before the job exits
MARKER = "TPUSTACK_JOB"  # in the job's environment; it finds children that have left the process group


class OpenFile(NamedTuple):
    path: str
    stamp: tuple[int, int, int]
    appending: bool


class Look(NamedTuple):
    at: float
    files: dict[int, OpenFile]  # by inode


def all_processes() -> list[int]:
    with contextlib.suppress(OSError):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return []


def look(processes: Iterable[int]) -> Look:
    found = Look(time.time(), {})
    for process in processes:
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{process}/fd"):
                with contextlib.suppress(OSError, IndexError):
                    _note(f"/proc/{process}", number, found.files)
    return found


def _note(process: str, number: str, files: dict[int, OpenFile]) -> None:
    link = f"{process}/fd/{number}"
    if not os.lstat(link).st_mode & stat.S_IWUSR or not (path := os.readlink(link)).startswith("/"):
        return
    status = os.stat(link)
    if stat.S_ISREG(status.st_mode):
        flags = int(_read(f"{process}/fdinfo/{number}").split()[3], 8)
        files[status.st_ino] = OpenFile(
            path if status.st_nlink else "", Found.of(status).stamp, bool(flags & os.O_APPEND)
        )


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _state(process: int) -> bytes:
    with contextlib.suppress(OSError, IndexError):
        return _read(f"/proc/{process}/stat").rpartition(b")")[2].split()[0]
    return b"X"


class JobWatch:
    """Follows one job. The shell's thread tells it what happens, and the saver's thread asks."""

    def __init__(self) -> None:
        self.env = {MARKER: uuid.uuid4().hex}
        self.background: list[str] = []  # commands that were still running when the job exited with 0
        self._group = 0
        self._marked: dict[int, bool] = {}
        self._looks: collections.deque[Look] = collections.deque(maxlen=4)
        self._next_look = 0.0
        self._signalled: dict[int, Look] = {}
        self._code: int | None = None
        self._ended_at = self._alive_at = self._polled_at = 0.0
        self._news = threading.Condition()

    def started(self, group: int) -> None:
        self._group = group
        self._looks.append(Look(time.time(), {}))

    def poll(self) -> None:
        """The job was alive at some time since the last call. Looking takes at most 2% of a processor."""
        now, before = time.time(), time.thread_time()
        if now >= self._next_look:
            self._looks.append(look(self._processes()))
            self._next_look = now + max(LOOK_SECONDS, 50 * (time.thread_time() - before))
        with self._news:
            self._alive_at, self._polled_at = self._polled_at, time.time()
            self._news.notify_all()

    @contextlib.contextmanager
    def signalling(self, number: int) -> Iterator[None]:
        """Holds the job still, so that it opens no file between the look and the signal."""
        processes = self._processes()
        _send(processes, signal.SIGSTOP)
        try:
            deadline = time.time() + 1
            while any(_state(each) not in b"TtZX" for each in processes) and time.time() < deadline:
                time.sleep(0.005)
            self._signalled.setdefault(number, look(self._processes()))
            time.sleep(CLOCK_STEP if processes else 0)  # so that what is written after the signal has a later time
            yield
        finally:
            _send(processes, signal.SIGCONT)

    def ended(self, code: int) -> None:
        with self._news:
            self._ended_at, self._code = time.time(), code
            self._news.notify_all()

    def find_background(self) -> bool:
        self.background = []
        for process in self._processes():
            with contextlib.suppress(OSError):
                if command := _read(f"/proc/{process}/cmdline").replace(b"\0", b" ").strip():
                    self.background.append(command.decode(errors="replace"))
        return bool(self.background)

    def undisturbed(self, start: float, looked_at: float) -> bool:
        """Whether the files that a look found closed were closed by the job, and not by its death."""
        until = looked_at + DYING_SECONDS
        with self._news:
            self._news.wait_for(lambda: not self._group or self._ended_at or self._alive_at > until)
            return self._ended_at < start or self._alive_at > until

    def was_cut_off(self, last_write: float) -> bool:
        """Whether the job ended without the chance to finish a save. `last_write` is the time of its newest file."""
        terminated, killed = self._signalled.get(signal.SIGTERM), self._signalled.get(signal.SIGKILL)
        if self._crashed() or (killed and killed.at < self._ended_at):
            return True
        return terminated is not None and last_write < terminated.at and self._code != 0

    def was_appending(self, found: Found) -> bool:
        looks = [*self._looks.copy(), *self._signalled.copy().values()]
        return any(found.inode in each.files and each.files[found.inode].appending for each in looks)

    def verdict(self, found: Found) -> str:
        """For a file that is closed now."""
        killed, terminated = self._signalled.get(signal.SIGKILL), self._signalled.get(signal.SIGTERM)
        if killed and found.inode in killed.files:
            return TORN
        if found.renamed:
            return WHOLE
        if terminated and found.inode in terminated.files:
            # A handler may have let the save finish, or raised an exception in the middle of it.
            return TORN if terminated.files[found.inode].stamp == found.stamp else DOUBTFUL
        if self._code is None or (killed and killed.at < self._ended_at):
            return WHOLE
        written_at, was_open = found.modified / 1e9, found.inode in self._looks[-1].files
        if self._crashed():
            earlier = [each for each in self._looks if each.at < min(self._alive_at, self._ended_at - DYING_SECONDS)]
            alive = earlier[-1] if earlier else self._looks[0]
            if found.inode in alive.files or written_at > alive.at - CLOCK_STEP:
                return TORN
        elif terminated:
            return DOUBTFUL if was_open else WHOLE
        if not self._code:
            return WHOLE
        if was_open:
            return TORN
        return DOUBTFUL if written_at > self._ended_at - UNWINDING_SECONDS else WHOLE

    def _crashed(self) -> bool:
        code = self._code or 0
        number = -code if code < 0 else code - 128  # the second is how bash reports a signal
        was_ours = number in self._signalled and self._signalled[number].at < self._ended_at
        return 0 < number < signal.NSIG and not was_ours

    def _processes(self) -> list[int]:
        marker = f"{MARKER}={self.env[MARKER]}".encode()
        known, self._marked, members = self._marked, {}, []
        for process in all_processes():
            with contextlib.suppress(OSError):
                self._marked[process] = known.get(process, False)
                if self._group and os.getpgid(process) == self._group:
                    self._marked[process] = True
                elif process not in known:
                    self._marked[process] = marker in _read(f"/proc/{process}/environ")
                if self._marked[process]:
                    members.append(process)
        return members


def _send(processes: list[int], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process, number)

"""The processes of the job: finding, pausing and ending them. Without /proc, only its process group is known."""

# Plain strings are several times faster than Path objects.
# ruff: noqa: PTH123, PTH208
from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
import uuid
from typing import Iterable, Iterator, NamedTuple

from tpustack.agent.host import home

HOST_MARKER = "TPUSTACK_HOST"  # in the job's environment; it finds what `setup`, `ssh` and `exec` have started
JOB_MARKER = "TPUSTACK_JOB"  # the same for the job itself; it finds children that have left the process group
TICKS = os.sysconf("SC_CLK_TCK")
SHELLS = frozenset({"bash", "sh", "dash", "zsh"})
NO_SAVERS = SHELLS | {"pt_data_worker"}  # a loader of PyTorch handles SIGTERM only to die of it


class Process(NamedTuple):
    name: str
    state: str
    parent: int
    seconds: float  # of processor time, with that of the children that have ended
    handles_sigterm: bool
    age: float


def all_processes() -> list[int]:
    with contextlib.suppress(OSError):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return []


def read(process: int, name: str) -> bytes:
    """Empty if the process is gone, or is another user's."""
    with contextlib.suppress(OSError), open(f"/proc/{process}/{name}", "rb") as file:
        return file.read()
    return b""


class JobProcesses:
    def __init__(self) -> None:
        self.env = {JOB_MARKER: uuid.uuid4().hex}
        self.group = 0
        self._markers: dict[int, str] = {}  # the one that each process has, if any
        self._asked: set[int] = set()
        self._has_asked_all = False
        self._pausing = threading.RLock()

    def with_guests(self) -> list[int]:
        """Also those that the user has started on this host."""
        known = {**self._markers, self.group: JOB_MARKER}
        self._markers = {each: known[each] if each in known else self._marker(each) for each in all_processes()}
        return [process for process, marker in self._markers.items() if marker]

    def living(self) -> dict[int, Process]:
        found = {}
        for process in self.with_guests():
            name, _, rest = read(process, "stat").decode(errors="replace").partition("(")[2].rpartition(")")
            fields = rest.split()
            if fields and fields[0] not in "ZX" and self._markers.get(process) == JOB_MARKER:
                seconds = sum(map(int, fields[11:15])) / TICKS
                age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / TICKS
                handles_sigterm = bool(int(fields[31]) >> (signal.SIGTERM - 1) & 1)
                found[process] = Process(name, fields[0], int(fields[1]), seconds, handles_sigterm, age)
        return found

    def is_alive(self) -> bool:
        return bool(self.living()) if all_processes() else self._signal_all(0)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A process may start another before it stops, so this goes on until none is running."""
        with self._pausing:
            deadline = time.time() + 1
            try:
                self._signal_all(signal.SIGSTOP)
                while time.time() < deadline and (
                    running := [process for process, each in self.living().items() if each.state not in "Tt"]
                ):
                    _send(running, signal.SIGSTOP)
                    time.sleep(0.002)
                yield
            finally:
                self._signal_all(signal.SIGCONT)

    def is_answering(self) -> bool:
        """Whether a process that was sent SIGTERM may still be saving."""
        return self._has_asked_all or not self._asked.isdisjoint(self.living())

    def ask_to_end(self) -> None:
        """Send SIGTERM to the uppermost processes that handle it, or to all if there is none.

        A trainer needs its data loaders and its `| tee` to finish a save. The scripts above it get the signal at once,
        so that they do not go on to their next line.
        """
        living = self.living()
        handlers = {process for process, each in living.items() if each.handles_sigterm and each.name not in NO_SAVERS}
        self._asked = {process for process in handlers if handlers.isdisjoint(_ancestors(process, living))}
        scripts = {above for each in self._asked for above in _ancestors(each, living) if living[above].name in SHELLS}
        _send([*scripts, *self._asked], signal.SIGTERM)
        if not self._asked:
            self._has_asked_all = True
            self._signal_all(signal.SIGTERM)

    def waiting(self) -> dict[int, Process]:
        """The uppermost processes, apart from a bare `sleep` and from servers, which wait only for a connection."""
        living = self.living()
        servers = {above for each in living if _listens(each) for above in (each, *_ancestors(each, living))}
        tops = {process: each for process, each in living.items() if each.parent not in living}
        return {process: each for process, each in tops.items() if process not in servers and each.name != "sleep"}

    def kill(self) -> None:
        self._markers = {}  # a process shows no variables in the moment at which it starts
        self._signal_all(signal.SIGKILL)

    def _signal_all(self, number: int) -> bool:
        """Returns whether the process group is still there."""
        for process in self.living():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if os.getpgid(process) != self.group:
                    os.kill(process, number)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self.group:
                os.killpg(self.group, number)
                return True
        return False

    def _marker(self, process: int) -> str:
        variables = read(process, "environ").split(b"\0")
        with contextlib.suppress(OSError):
            is_in_group = self.group and os.getpgid(process) == self.group
            if is_in_group or f"{JOB_MARKER}={self.env[JOB_MARKER]}".encode() in variables:
                return JOB_MARKER
        return HOST_MARKER if f"{HOST_MARKER}={home()}".encode() in variables else ""


def _ancestors(process: int, living: dict[int, Process]) -> Iterator[int]:
    while (process := living[process].parent) in living:
        yield process


def _listens(process: int) -> bool:
    rows = [line.split() for table in ("net/tcp", "net/tcp6") for line in read(process, table).splitlines()[1:]]
    sockets = {f"socket:[{int(row[9])}]" for row in rows if row[3] == b"0A"}
    with contextlib.suppress(OSError):
        return any(os.readlink(each.path) in sockets for each in os.scandir(f"/proc/{process}/fd"))
    return False


def _send(processes: Iterable[int], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process, number)

"""The processes that a run leaves behind. Without /proc, none are found."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tpustack.agent.host import home
from tpustack.agent.job_processes import HOST_MARKER, all_processes

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A process that has left its parent then stays below this one, where it can be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def wait_for(child: int) -> int:
    """Returns its status. Adopted processes that end meanwhile are collected too."""
    while True:
        process, status = os.wait()
        if process == child:
            return status


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def end_leftovers(service: int, seconds: float) -> list[int]:
    """From the process of a new attempt, before it has started any. Returns those that would not end in time.

    `service` is given, because this process's parent is init if the service has died, and its children are not ours.
    """
    deadline = time.time() + seconds
    while (left := _leftovers(service)) and time.time() < deadline:
        for process in left:
            try:
                os.kill(process, signal.SIGKILL)
            except PermissionError:  # the job started it with sudo
                subprocess.run(["sudo", "kill", "-KILL", str(process)], capture_output=True)
            except ProcessLookupError:
                pass
        time.sleep(0.05)
    return left


def _leftovers(service: int) -> list[int]:
    marker, parents, found = f"{HOST_MARKER}={home()}".encode(), {}, set()
    for process in all_processes():
        with contextlib.suppress(OSError):
            state, parent = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z" and process != os.getpid():
                parents[process] = int(parent)
                if marker in Path(f"/proc/{process}/environ").read_bytes().split(b"\0"):
                    found.add(process)
    while children := {process for process, parent in parents.items() if parent in (service, *found)} - found:
        found |= children
    return sorted(found)

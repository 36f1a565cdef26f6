"""A rehearsed host's first process. It runs the startup script, and takes everything down with it when it ends.

A line on standard input is a shutdown: services get SIGTERM and a few seconds. The end of input pulls the plug.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

GRACE_SECONDS = 4
PR_SET_CHILD_SUBREAPER = 36


def descendants() -> set[int]:
    found = {child.pid for child in psutil.Process().children(recursive=True)}
    if sys.platform != "linux":  # orphans are not handed to us there, but most stay in our session
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                found |= {pid} if os.getsid(pid) == os.getpid() != pid else set()
    return found


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def send(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def main() -> None:
    root = Path(os.environ["TPUSTACK_ROOT"])
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    env = {name: value for name, value in os.environ.items() if name != "HOME"}  # as under google-startup-scripts
    subprocess.Popen(["bash", str(root / "startup-script")], cwd=root, env=env, stdin=subprocess.DEVNULL)
    while not select.select([sys.stdin], [], [], 1)[0]:
        reap()
    if sys.stdin.readline():
        services = {int(path.read_text() or 0) for path in (root / "run").glob("*.pid")}
        send(services & descendants(), signal.SIGTERM)
        deadline = time.time() + GRACE_SECONDS
        while services & descendants() and time.time() < deadline:
            time.sleep(0.05)
            reap()
    for number in (signal.SIGSTOP, *[signal.SIGKILL] * 100):  # stopped first, so that none sees another die
        if not (left := descendants()):
            break
        send(left, number)
        time.sleep(0.01)
        reap()


if __name__ == "__main__":
    main()

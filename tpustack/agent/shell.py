"""The one way that the agent runs a command."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import Sequence

from tpustack.agent.host import Failure
from tpustack.agent.report.log import Log
from tpustack.agent.saving.writers import JobWatch

GRACE_SECONDS = 15  # a spot machine has about 30, and the last upload needs some of them
LINGER_SECONDS = 2  # helpers, such as those of multiprocessing, end a moment after their parent


class Stopped(Exception):
    """The host is shutting down, or the attempt was ended from outside."""


class Shell:
    def __init__(self, log: Log, stop: threading.Event, cwd: Path, env: dict[str, str]) -> None:
        self.log, self.stop, self.cwd, self.env = log, stop, cwd, env

    def pause(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise Stopped

    def require(self, what: str, command: Sequence[str]) -> None:
        if code := self.run(command):
            raise Failure(f"{what} {ending(code)}")

    def run(self, command: Sequence[str], leave_children: bool = False, watch: JobWatch | None = None) -> int:
        """Run a command with its output in the log. Its children end with it, as one could still hold the TPU."""
        self.pause(0)
        try:
            process = subprocess.Popen(
                command,
                cwd=self.cwd,
                env={**self.env, **watch.env} if watch else self.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                preexec_fn=os.setpgrp,
            )
        except OSError as error:
            self.log.say(f"cannot run {command[0]}: {error.strerror}")
            return 127
        assert process.stdout
        output = process.stdout.fileno()
        if watch:
            watch.started(process.pid)
        try:
            was_stopped = self._wait(process, output, watch)
        finally:
            if watch:
                watch.ended(process.poll() or 0)
        deadline = time.time() + LINGER_SECONDS
        while watch and not (was_stopped or process.returncode) and watch.find_background() and time.time() < deadline:
            self._pump(output, 0.1)
        if not leave_children or was_stopped:
            _end(process, signal.SIGKILL, watch)
        for _ in range(32):
            if not self._pump(output, 0):
                break
        self.log.end_line()
        threading.Thread(target=self._drain, args=(process,), daemon=True).start()
        self.pause(0)
        return process.returncode

    def _wait(self, process: subprocess.Popen[bytes], output: int, watch: JobWatch | None) -> bool:
        """Returns whether the command had to be stopped."""
        kill_at = None
        # After a signal bash goes at once, but its job may still be saving.
        while process.poll() is None or (kill_at and _signal(process, 0)):
            if watch:
                watch.poll()
            if self.stop.is_set() and kill_at is None:
                _end(process, signal.SIGTERM, watch)
                kill_at = time.time() + GRACE_SECONDS
            elif kill_at and time.time() > kill_at:
                _end(process, signal.SIGKILL, watch)
                process.wait()
                break
            self._pump(output, 0.1)
        return kill_at is not None

    def _pump(self, output: int, timeout: float) -> bool:
        if not select.select([output], [], [], timeout)[0]:
            return False
        chunk = os.read(output, 1 << 16)
        if chunk:
            self.log.feed(chunk)
        else:
            time.sleep(timeout / 10)
        return bool(chunk)

    def _drain(self, process: subprocess.Popen[bytes]) -> None:
        """A service that `setup` left running must not block, or die, on a pipe that nobody reads."""
        assert process.stdout
        with process.stdout as output:
            while os.read(output.fileno(), 1 << 16):
                pass


def _end(process: subprocess.Popen[bytes], number: int, watch: JobWatch | None) -> None:
    with watch.signalling(number) if watch else contextlib.nullcontext():
        _signal(process, number)


def _signal(process: subprocess.Popen[bytes], number: int) -> bool:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
        return True
    return False


def ending(code: int) -> str:
    if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return "was killed, probably for lack of memory"
    if code == 128 + signal.SIGPIPE:
        return f"exited with {code}: a pipe such as `a | head` closed early, so write `{{ a || true; }} | head`"
    return f"was ended by signal {-code}" if code < 0 else f"exited with {code}"

"""Pulumi, kept out of reach of the terminal's signals, so that Ctrl-C cannot leave a resource outside its state."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

from tpustack.workspace.pulumi_cli import Pulumi

GRACE_SECONDS = 600  # for the steps in flight, such as the function's build


class Engine:
    def __init__(self, root, stack, say):
        self.pulumi, self.stack, self.say, self.process = Pulumi(root, isolated=True), stack, say, None
        self.pulumi.select(stack)

    def run(self, verb, *flags):
        """Returns None, or its last lines if it failed."""
        command = ["pulumi", verb, "--yes", "--skip-preview", "--non-interactive", "--stack", self.stack, *flags]
        log, lines = self.pulumi.root / f"{verb}.log", []
        with log.open("w") as written, log.open(errors="replace") as reading:
            streams = {"stdin": subprocess.DEVNULL, "stdout": written, "stderr": written}
            self.process = subprocess.Popen(
                command, cwd=self.pulumi.root, env=self.pulumi.env, start_new_session=True, **streams
            )
            while True:
                status = self.process.poll()
                for line in (each.rstrip() for each in reading.readlines()):
                    if line.strip(". ") and not line.startswith("@ "):
                        lines.append(line)
                        self.say(line)
                if status is not None:
                    return "\n".join(lines[-30:]) or f"pulumi exited with {status}" if status else None
                time.sleep(0.2)

    @contextlib.contextmanager
    def state_lost(self):
        state = (self.pulumi.root / ".tpustack/state").resolve()
        kept = state.rename(state.with_name(f".kept-{state.name}"))
        try:
            state.mkdir()
            self.pulumi.select(self.stack)
            yield
        finally:
            self.settle()
            shutil.rmtree(state)
            kept.rename(state)

    def settle(self):
        """Let an interrupted command finish the steps that it has begun."""
        if self.process and self.process.poll() is None:
            self.say("Letting Pulumi finish the steps that it has begun...")
            self.process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE_SECONDS)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.pulumi.quietly("cancel", "--yes", "--stack", self.stack)

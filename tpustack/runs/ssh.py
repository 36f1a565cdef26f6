"""Running commands on a host, through Identity-Aware Proxy with gcloud."""

import shlex
import shutil
import subprocess
import uuid
from collections.abc import Callable
from typing import Any, Protocol

from tpustack.machines.fleet import DRIVERS
from tpustack.record.plan import Slot
from tpustack.record.reports import Claim
from tpustack.spec.problems import BadInput

Pairs = list[tuple[int, int]]  # (a port here, a port there)


class Access(Protocol):
    def run(
        self, worker: int, script: str, terminal: bool = False, **streams: Any
    ) -> subprocess.CompletedProcess[bytes]: ...
    def forward(self, worker: int, ports: Pairs) -> int: ...


def as_job(*arguments: str) -> str:
    """A line of shell that calls the agent as the job's user."""
    return f'sudo -u tpustack python3 "${{TPUSTACK_ROOT:-}}/opt/tpustack/agent.pyz" {shlex.join(arguments)}'


def only_once(script: str) -> str:
    """gcloud repeats a command on a TPU whenever ssh exits with 255, as it does when the connection drops."""
    marker = f'"${{TMPDIR:-/tmp}}/tpustack-call-{uuid.uuid4().hex}"'
    message = "The connection was lost, or the command exited with 255. It may still be running, and was not repeated."
    return f"if [ -e {marker} ]; then echo {shlex.quote(message)} >&2; exit 254; fi; mkdir {marker}; {script}"


def notebook_address() -> str:
    return as_job("exec", "bash", "-c", 'cat "$HOME/notebook-address"')


class Iap:
    def __init__(self, slot: Slot, claim_of: Callable[[int], Claim | None] = lambda worker: None) -> None:
        self.slot, self.claim_of = slot, claim_of

    def command(self, worker: int, script: str | None, ssh_flags: list[str]) -> list[str]:
        slot = self.slot
        flags = [f"--project={slot.project}", f"--zone={slot.zone}", "--tunnel-through-iap"]
        # A question, such as the one before a first key is made, would take its answer from the command's input.
        flags += [] if "-t" in ssh_flags else ["--quiet"]
        flags += [f"--command={script}"] if script else []
        return [
            "gcloud",
            *DRIVERS[slot.kind].ssh_command(slot, worker, self.claim_of(worker)),
            *flags,
            *(f"--ssh-flag={flag}" for flag in ssh_flags),
        ]

    def run(
        self, worker: int, script: str, terminal: bool = False, **streams: Any
    ) -> subprocess.CompletedProcess[bytes]:
        return _gcloud(self.command(worker, script, ["-t"] if terminal else []), **streams)

    def forward(self, worker: int, ports: Pairs) -> int:
        forwards = [f"-L127.0.0.1:{here}:127.0.0.1:{there}" for here, there in ports]
        return _gcloud(self.command(worker, None, ["-N", "-oExitOnForwardFailure=yes", *forwards])).returncode


def _gcloud(command: list[str], **streams: Any) -> subprocess.CompletedProcess[bytes]:
    if not shutil.which("gcloud"):
        raise BadInput(
            "Connecting to a machine requires gcloud. Install the Google Cloud CLI, and its `alpha` component."
        )
    return subprocess.run(command, **streams)

"""What Pulumi's state holds for one stack."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpustack.spec.problems import BadInput

_EXPERIMENT = "tpustack:index:Experiment$"  # in the URN of each resource that a stack file declares


@dataclass(frozen=True)
class State:
    resources: list[dict[str, Any]]  # with those that an interrupted `up` was creating

    def inputs_of(self, kind: str) -> list[dict[str, Any]]:
        """`kind` is the end of a type, such as `Bucket`."""
        return [each.get("inputs", {}) for each in self.resources if each["type"].endswith(f":{kind}")]

    def has(self, kind: str, name: str) -> bool:
        return any(inputs.get("name") == name for inputs in self.inputs_of(kind))


def read(root: Path, stack: str, env: Mapping[str, str] | None = None) -> State:
    """Takes no lock, so it also works from inside `pulumi up`. Raises BadInput."""
    command = ["pulumi", "--non-interactive", "stack", "export", "--stack", stack]
    try:
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Pulumi's state cannot be read: {error}") from None
    if done.returncode:
        raise BadInput(f"Pulumi's state cannot be read: {done.stderr.strip()}")
    deployment = json.loads(done.stdout).get("deployment") or {}
    pending = [operation["resource"] for operation in deployment.get("pending_operations") or []]
    every = [*(deployment.get("resources") or []), *pending]
    return State([each for each in every if each.get("custom") and _EXPERIMENT in each["urn"]])

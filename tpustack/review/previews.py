"""`pulumi preview`, read as data, and run against the team's state."""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpustack.deploy.checks import notices
from tpustack.review.report import Action, ResourceChange
from tpustack.spec.parsing.stackfile import StackFile
from tpustack.spec.problems import BadInput
from tpustack.workspace import folders, pulumi_cli
from tpustack.workspace.pulumi_cli import Pulumi

_ACTIONS = ("create", "update", "replace", "delete", "import")


@dataclass(frozen=True)
class Preview:
    steps: list[dict[str, Any]]  # of resources, and not of components or providers
    ends_runs: list[str]
    notes: list[str]

    def changes(self) -> list[ResourceChange]:
        return [
            change(step["op"], _state(step), step.get("replaceReasons") or step.get("diffReasons") or [])
            for step in self.steps
            if step["op"] in _ACTIONS
        ]


def _state(step: dict[str, Any]) -> dict[str, Any]:
    return step.get("newState") or step["oldState"]


def change(action: Action, state: dict[str, Any], fields: list[str]) -> ResourceChange:
    return ResourceChange(
        action="forget" if action == "delete" and state.get("retainOnDelete") else action,
        type=state["type"].rpartition(":")[2],
        name=state["urn"].split("::", 3)[3],
        fields=sorted(field for field in fields if not field.startswith("__")),
    )


def run(pulumi: Pulumi, stack: str, *flags: str) -> Preview:
    """Raises BadInput, with what the program or the engine refused."""
    pulumi.env[notices.ASK_FOR_TAGS] = "true"
    done = pulumi.quietly("preview", "--json", "--color", "never", "--stack", stack, *flags)
    try:
        document = json.loads(done.stdout)
    except ValueError:
        document = {}
    said = [_diagnostic(each) for each in document.get("diagnostics", [])]
    if done.returncode:
        errors = [text for severity, text in said if severity == "error"]
        raise BadInput("\n".join(dict.fromkeys(errors)) or f"`pulumi preview` failed: {done.stderr.strip()}")
    steps = [each for each in document.get("steps", []) if _is_resource(_state(each))]
    ends_runs, notes = [], []
    for severity, message in said:
        tag, text = notices.split(message)
        if tag == notices.ENDS_RUN:
            ends_runs.append(text)
        elif tag == notices.NOTE or severity == "warning":
            notes.append(text)
    return Preview(steps, ends_runs, notes)


def _is_resource(state: dict[str, Any]) -> bool:
    return bool(state.get("custom")) and not state["type"].startswith("pulumi:providers:")


def _diagnostic(given: dict[str, str]) -> tuple[str, str]:
    """Its severity, and its message without the severity in front."""
    severity = given.get("severity", "")
    return severity, given.get("message", "").strip().removeprefix(f"{severity}: ")


class SharedState:
    """A project's state, only ever read."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.stacks = Pulumi(root).stacks()

    def preview(self, file: StackFile) -> Preview:
        """Runs the project's own program. A stack that the state lacks is compared with an empty one."""
        pulumi = Pulumi(self._root)
        pulumi.env[pulumi_cli.LENIENT] = "true"
        with tempfile.TemporaryDirectory(prefix="review-", dir=folders.private(self._root)) as folder:
            scratch = Path(folder)
            if file.stack not in self.stacks:
                (scratch / "Pulumi.yaml").write_text(json.dumps({"name": file.project, "runtime": "python"}))
                empty = Pulumi(scratch, scratch=True)
                pulumi.env["PULUMI_BACKEND_URL"] = empty.env["PULUMI_BACKEND_URL"] = f"{scratch.as_uri()}?metadata=skip"
                empty.select(file.stack)
            copy = shutil.copy(file.path, scratch / "settings.yaml")  # Pulumi rewrites a file that lacks its salt
            return run(pulumi, file.stack, "--config-file", str(copy))

"""`pulumi preview`, read as data, and run against the team's state."""

import json
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpustack.deploy.inputs import UNSEEN
from tpustack.review.report import Action, ResourceChange
from tpustack.spec.parsing.stackfile import StackFile
from tpustack.spec.problems import BadInput
from tpustack.workspace import folders, pulumi_cli
from tpustack.workspace.pulumi_cli import Pulumi

ENDS_RUN = "ends run"  # the words of the program's warning
_ACTIONS = ("create", "update", "replace", "delete", "import")
_WORTH_A_NOTE = (UNSEEN, "has already succeeded", "You cannot share")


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
    done = pulumi.quietly("preview", "--json", "--color", "never", "--stack", stack, *flags)
    try:
        document = json.loads(done.stdout)
    except ValueError:
        document = {}
    said = [(each.get("severity"), _plain(each.get("message", ""))) for each in document.get("diagnostics", [])]
    if done.returncode:
        errors = [text for severity, text in said if severity == "error" and text != "preview failed"]
        raise BadInput("\n".join(dict.fromkeys(errors)) or f"`pulumi preview` failed: {done.stderr.strip()}")
    worth = [text for severity, text in said if severity == "warning" or any(each in text for each in _WORTH_A_NOTE)]
    steps = [each for each in document.get("steps", []) if _is_resource(_state(each))]
    return Preview(
        steps, [each for each in worth if ENDS_RUN in each], [each for each in worth if ENDS_RUN not in each]
    )


def _is_resource(state: dict[str, Any]) -> bool:
    return bool(state.get("custom")) and not state["type"].startswith("pulumi:providers:")


def _plain(message: str) -> str:
    return re.sub(r"^(warning|error): ", "", message.strip())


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
                empty = Pulumi(scratch)
                pulumi.env["PULUMI_BACKEND_URL"] = empty.env["PULUMI_BACKEND_URL"] = f"{scratch.as_uri()}?metadata=skip"
                empty.select(file.stack)
            copy = shutil.copy(file.path, scratch / "settings.yaml")  # Pulumi rewrites a file that lacks its salt
            return run(pulumi, file.stack, "--config-file", str(copy))

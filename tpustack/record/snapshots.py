"""The snapshots of MODEL_DIR. Object names are relative to the bucket, so that a run's objects can move to another."""

from __future__ import annotations

import io
import json
import sys
from dataclasses import dataclass, field, fields, replace
from typing import Any, Dict

from tpustack.record import codec

FILE, FOLDER, LINK = "", "folder", "link"
GROWN = "grown"  # a file that was last changed by an append
OPEN = "open"  # a file that the job was still writing, such as a log
RUNNING, STOPPED, DONE = "running", "stopped", "done"


@dataclass(frozen=True)
class Saved:
    """One file, folder or link. Release 1 stored only the first three fields."""

    blob: str
    size: int
    md5: str | None  # the object's; one that was joined from parts has none
    mode: int | None = None
    modified: int | None = None  # in nanoseconds
    kind: str = FILE
    target: str = ""  # a link's
    joined_md5: str | None = None

    @property
    def is_file(self) -> bool:
        return self.kind not in (FOLDER, LINK)

    @property
    def grows(self) -> bool:
        return self.kind in (GROWN, OPEN)

    @property
    def content_md5(self) -> str | None:
        return self.md5 or self.joined_md5


def _without_defaults(saved: Saved) -> dict[str, Any]:
    return {each.name: value for each in fields(saved) if (value := getattr(saved, each.name)) != each.default}


Tree = Dict[str, Saved]  # by path within MODEL_DIR


@dataclass(frozen=True)
class Snapshots:
    """The manifest that completes a snapshot. Swapping it also tells an old attempt that it has been replaced."""

    attempt: int
    latest: dict[str, Saved] = field(default_factory=dict)  # files only
    previous: dict[str, Saved] = field(default_factory=dict)  # written by release 1, in place of `undo`
    final: bool = False  # the job succeeded, and `model/` holds all of `latest`
    others: dict[str, Saved] = field(default_factory=dict)  # folders and links
    undo: dict[str, Saved | None] = field(default_factory=dict)  # what turns this snapshot into the one before it
    checkpoints: str = ""  # the prefix behind CHECKPOINT_URL

    @classmethod
    def of(cls, attempt: int, tree: Tree, before: Tree, checkpoints: str, final: bool = False) -> Snapshots:
        undo = {path: before.get(path) for path in {*tree, *before} if before and before.get(path) != tree.get(path)}
        files = {path: each for path, each in tree.items() if each.is_file}
        others = {path: each for path, each in tree.items() if not each.is_file}
        return cls(attempt, files, {}, final, others, undo, checkpoints)

    def dump(self, moved_to: str | None = None) -> bytes:
        """As `codec.dump`, but a file at a time and without defaults, which for 50,000 files takes far less memory.

        With `moved_to`, each file's object is its path under that prefix.
        """
        rest = json.loads(codec.dump(replace(self, latest={})))
        del rest["latest"]
        content = io.BytesIO()
        content.write(json.dumps(rest).encode()[:-1] + b', "latest": {')
        for number, (path, each) in enumerate(self.latest.items()):
            entry = _without_defaults(replace(each, blob=moved_to + path) if moved_to else each)
            content.write(f"{',' if number else ''}{json.dumps(path)}:{json.dumps(entry)}".encode())
        content.write(b"}}")
        return content.getvalue()

    def tree(self) -> Tree:
        return {sys.intern(path): each for part in (self.others, self.latest) for path, each in part.items()}

    def tree_before(self) -> Tree:
        """The snapshot before the last, or an empty tree if there is none."""
        if not self.undo:
            return self.previous
        return {path: each for path, each in {**self.tree(), **self.undo}.items() if each}


@dataclass(frozen=True)
class HostChanges:
    """How one host's MODEL_DIR differs from what it restored. Worker 0 merges these into the manifest."""

    number: int = 0  # of the host's pass over the folder
    state: str = RUNNING
    changed: dict[str, Saved] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)  # files that were being written
    recent: list[str] = field(default_factory=list)  # new folders that were written to a moment ago
    renamed: list[str] = field(default_factory=list)  # new folders that were moved into place, and so are complete
    claimed: dict[str, int] = field(default_factory=dict)  # large files that it is about to upload, with their sizes
    advice: str = ""

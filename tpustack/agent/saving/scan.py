"""What is in MODEL_DIR at one moment."""

# Plain strings are several times faster than Path objects.
# ruff: noqa: PTH112, PTH113, PTH117, PTH118, PTH119, PTH120, PTH208
from __future__ import annotations

import os
import re
import stat
import sys
from pathlib import Path
from typing import NamedTuple

from tpustack.agent.host import Failure
from tpustack.record.snapshots import FILE, FOLDER, LINK

MOST_FILES = 50_000
MOST_ENTRIES = 2 * MOST_FILES  # with folders and links
MOST_PATH_BYTES = 12 << 20  # together; more would not fit the manifest
MOST_OUTSIDE = 10_000  # entries behind one link that leads out of MODEL_DIR
LONGEST_PATH = 800
TEMPORARY = re.compile(r"\.tmp$|\.orbax-checkpoint-tmp.*")


class Found(NamedTuple):
    kind: str
    size: int
    modified: int
    inode: int
    mode: int
    renamed: bool  # or its mode or time was set: something followed the last write, so the writer had finished
    target: str = ""

    @classmethod
    def of(cls, status: os.stat_result, kind: str = FILE, target: str = "") -> Found:
        renamed = status.st_ctime_ns > status.st_mtime_ns
        return cls(kind, status.st_size, status.st_mtime_ns, status.st_ino, status.st_mode & 0o777, renamed, target)

    @property
    def stamp(self) -> tuple[int, int, int]:
        """Changes whenever a file's content does."""
        return self.size, self.modified, self.inode


class _TooMany(Exception):
    pass


class Scan:
    """A link within the folder, or to a folder of `data`, stays a link. Others are replaced by what they lead to."""

    def __init__(self, folder: Path, data: Path | None = None) -> None:
        self.root = os.path.realpath(folder)
        self._data = os.path.realpath(data) if data else None
        self.found: dict[str, Found] = {}
        self.temporary: list[str] = []
        self.problems: dict[str, str] = {}  # why a path cannot be saved
        try:
            self._walk(self.root, "", MOST_ENTRIES, (self.root,))
            if sum(each.kind == FILE for each in self.found.values()) > MOST_FILES:
                raise _TooMany
            if sum(len(ascii(path)) for path in self.found) > MOST_PATH_BYTES:
                raise _TooMany
        except _TooMany:
            reason = f"MODEL_DIR holds over {MOST_FILES:,} files, or too many long names; pack small files in archives"
            raise Failure(reason, retryable=False) from None

    def _walk(self, folder: str, prefix: str, limit: int, followed: tuple[str, ...]) -> None:
        try:
            names = os.listdir(folder)
        except FileNotFoundError:
            return
        except OSError as error:
            self.problems[prefix.rstrip("/")] = f"it cannot be read ({error.strerror})"
            return
        for name in names:
            path = sys.intern(prefix + name)  # one copy for all the tables that have this path
            if TEMPORARY.search(name):
                self.temporary.append(path)
            elif re.search("[\r\n\udc80-\udcff]", name) or len(path.encode()) > LONGEST_PATH:
                self.problems[path] = "a bucket cannot hold that name; rename it"
            else:
                self._add(os.path.join(folder, name), path, limit, followed)
            if len(self.found) > limit:
                raise _TooMany

    def _add(self, location: str, path: str, limit: int, followed: tuple[str, ...]) -> None:
        try:
            status = os.lstat(location)
            if stat.S_ISLNK(status.st_mode):
                self._add_link(location, path, status, followed)
        except FileNotFoundError:
            return
        except OSError as error:
            self.problems[path] = f"it cannot be read ({error.strerror})"
            return
        if stat.S_ISREG(status.st_mode):
            self.found[path] = Found.of(status)
        elif stat.S_ISDIR(status.st_mode):
            self._add_folder(location, path, status, limit, followed)

    def _add_folder(
        self, location: str, path: str, status: os.stat_result, limit: int, followed: tuple[str, ...]
    ) -> None:
        """Its time is read again after its files, so that it shows a deletion that began in between."""
        count = len(self.found)
        self.found[path] = Found.of(status, FOLDER)
        self._walk(location, path + "/", limit, followed)
        try:
            self.found[path] = Found.of(os.lstat(location), FOLDER)
        except (FileNotFoundError, NotADirectoryError):
            self._keep_first(count)

    def _keep_first(self, count: int) -> None:
        while len(self.found) > count:
            self.found.popitem()

    def _add_link(self, location: str, path: str, status: os.stat_result, followed: tuple[str, ...]) -> None:
        target, real = os.readlink(location), os.path.realpath(location)
        is_folder = os.path.isdir(real)
        if _is_within(real, self.root):
            target = self._relative(location, path, target, real)
        elif is_folder and any(_is_within(each, real) for each in followed):
            self.problems[path] = "it is a link to a folder that contains it, so only the link is saved"
        elif os.path.isfile(real) or (is_folder and not (self._data and _is_within(real, self._data))):
            count = len(self.found)
            try:
                self._add(real, path, count + MOST_OUTSIDE, (*followed, real))
                return
            except _TooMany:
                self._keep_first(count)
                self.problems[path] = f"it is a link to over {MOST_OUTSIDE:,} files, so only the link is saved"
        self.found[path] = Found.of(status, LINK, target)

    def _relative(self, location: str, path: str, target: str, real: str) -> str:
        """A link must still work when MODEL_DIR is at another path, as it is after `pull`."""
        parent = os.path.dirname(os.path.join(self.root, path))
        leaves_folder = os.path.normpath(os.path.join(os.path.dirname(path), target)).startswith("../")
        if os.path.dirname(location) == parent and not os.path.isabs(target) and not leaves_folder:
            return target
        named = os.path.join(os.path.dirname(location), target)
        next_in_chain = os.path.join(os.path.realpath(os.path.dirname(named)), os.path.basename(named))
        return os.path.relpath(next_in_chain if _is_within(next_in_chain, self.root) else real, parent)


def _is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")

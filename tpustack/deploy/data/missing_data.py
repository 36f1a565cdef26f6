"""Local data that a fresh checkout lacks: what git ignores, and what Git LFS has not fetched."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from tpustack.cloud.storage import Stored
from tpustack.deploy.code import file_tree
from tpustack.deploy.code.file_tree import File

_PLACEHOLDER = re.compile(r"(.*/)?(\.git\w+|\.keep|readme(\.\w+)?)", re.I)
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n.*^size (\d+)\r?$", re.M | re.S)
_LFS_POINTER_SIZES = range(120, 160)


def is_absent(top: Path) -> bool:
    """There is nothing, or only what keeps a folder in git."""
    return not top.exists() or (top.is_dir() and all(_PLACEHOLDER.fullmatch(file.name) for file in file_tree.walk(top)))


def left_behind(top: Path, files: list[File], uploaded: Mapping[str, Stored]) -> dict[str, str]:
    """The checksums of the `uploaded` files that git would not bring here. Any other that is gone was deleted."""
    here = {file.name: file for file in files}
    pointed_at = [name for name, file in here.items() if name in uploaded and lfs_size(file) == uploaded[name].size]
    ignored = _ignored(top, [name for name in uploaded if name not in here])
    return {name: md5 for name in (*pointed_at, *ignored) if (md5 := uploaded[name].md5)}


def lfs_pointers(files: Iterable[File]) -> list[str]:
    return [file.name for file in files if file.size in _LFS_POINTER_SIZES and lfs_size(file)]


def lfs_size(file: File) -> int | None:
    """The size of the content, if this file is only Git LFS's pointer to it."""
    match = _LFS_POINTER.match(file.path.read_bytes()) if file.size < 1024 else None
    return int(match[1]) if match else None


def _ignored(folder: Path, names: list[str]) -> list[str]:
    with contextlib.suppress(OSError):  # no git, or not a folder
        asked = b"\0".join(map(os.fsencode, names))
        done = subprocess.run(["git", "check-ignore", "-z", "--stdin"], cwd=folder, input=asked, capture_output=True)
        return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]
    return []

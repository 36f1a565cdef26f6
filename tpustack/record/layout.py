"""Puts the folders, links, modes and times of a snapshot on disk, for a restore and for `pull`.

A job can write its own manifest, so no path is trusted. Nothing is ever written through a link.
"""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

from tpustack.cloud.transfer import inside
from tpustack.record.snapshots import FOLDER, LINK, Saved, Tree

MOST_LINKS_IN_A_CHAIN = 40


def parents(path: str) -> list[str]:
    """`a/b/c` gives `a` and `a/b`."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def without_clashes(tree: Tree) -> Tree:
    """Leave out whatever is below a file or a link."""
    return {
        path: each
        for path, each in tree.items()
        if all(parent not in tree or tree[parent].kind == FOLDER for parent in parents(path))
    }


def resolved(tree: Tree, path: str) -> str:
    """The path without the links in it, as far as the tree knows them."""
    for _ in range(MOST_LINKS_IN_A_CHAIN):
        link = next((each for each in (*parents(path), path) if each in tree and tree[each].kind == LINK), None)
        if link is None:
            break
        path = posixpath.normpath(posixpath.join(posixpath.dirname(link), tree[link].target) + path[len(link) :])
    return path


def obstacle(folder: Path, target: Path) -> Path | None:
    """The link or file, if any, that is in the place of one of the folders above `target`."""
    for parent in reversed(target.relative_to(folder).parents):
        above = folder / parent
        if above != folder and (above.is_symlink() or above.is_file()):
            return above
    return None


def complete(folder: Path, tree: Tree, folder_bits: int = 0) -> None:
    """Call once the files are in place. `folder_bits` are added to the mode of every folder."""
    for kind in (FOLDER, LINK):
        for path, each in tree.items():
            if each.kind == kind:
                _create(folder, inside(folder, path), each)
    for path in sorted(tree, reverse=True):  # a folder comes after its contents, as it may become read-only
        _set_mode_and_time(folder, inside(folder, path), tree[path], folder_bits)


def _create(folder: Path, target: Path, saved: Saved) -> None:
    if obstacle(folder, target) or os.path.lexists(target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if saved.kind == FOLDER:
        target.mkdir()
    else:
        target.symlink_to(saved.target)


def _set_mode_and_time(folder: Path, target: Path, saved: Saved, folder_bits: int) -> None:
    if obstacle(folder, target) or not os.path.lexists(target):
        return
    if saved.modified is not None:
        os.utime(target, ns=(saved.modified, saved.modified), follow_symlinks=False)
    if saved.mode is not None and not target.is_symlink():
        target.chmod(saved.mode & 0o777 | (folder_bits if saved.kind == FOLDER else 0))

"""Brings a snapshot back, and protects what a persistent disk still has in MODEL_DIR."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from pathlib import Path
from typing import Callable

from tpustack.agent.host import put_aside
from tpustack.agent.prepare.staging import Download, fetch_all
from tpustack.agent.saving.scan import Folders
from tpustack.cloud import transfer
from tpustack.cloud.storage import NO_GENERATION, Store, Stored
from tpustack.record import layout
from tpustack.record.snapshots import FOLDER, WORK, Tree

BATCHES = 64


def model(store: Store, tree: Tree, folder: Path, report: Callable[[int, int], None]) -> None:
    """`folder` must not exist."""
    folder.mkdir(parents=True)
    _fetch(store, {key: each for key, each in tree.items() if not key.startswith(WORK)}, folder, report)


def work(
    store: Store, tree: Tree, folders: Folders, is_inherited: bool, report: Callable[[int, int], None]
) -> list[str]:
    """Puts the job's files over those of the code and of `setup`, unless another run wrote them. Returns those."""
    root, wanted, refused = Path(folders.work), {}, []
    for key in sorted(key for key in tree if key.startswith(WORK) and folders.is_output(key)):
        path = transfer.inside(root, key[len(WORK) :])
        is_folder = path.is_dir() and not path.is_symlink()
        if is_folder and tree[key].kind == FOLDER:
            continue
        if layout.obstacle(root, path) or (is_inherited and os.path.lexists(path)):
            refused.append(key)
            continue
        if os.path.lexists(path):
            shutil.rmtree(path) if is_folder else path.unlink()
        wanted[key[len(WORK) :]] = tree[key]
    _fetch(store, wanted, root, report)
    return refused


def _fetch(store: Store, tree: Tree, folder: Path, report: Callable[[int, int], None]) -> None:
    paths = sorted((path for path in tree if tree[path].is_file), key=lambda path: -tree[path].size)

    def fetch(batch: list[str], moved: Callable[[int], None]) -> None:
        for path in batch:
            item = Stored(tree[path].blob, tree[path].size, NO_GENERATION, tree[path].content_md5)
            transfer.download(store, item, transfer.inside(folder, path), moved)

    batches = [paths[start::BATCHES] for start in range(BATCHES)]
    downloads = [
        Download(folder, sum(tree[path].size for path in batch), "", functools.partial(fetch, batch))
        for batch in batches
    ]
    fetch_all(downloads, folder, report)
    layout.complete(folder, tree)


class LocalCopy:
    """A note beside MODEL_DIR says whether the bucket has all of it. On a persistent disk both outlive the machine."""

    SAVED, RESTORING = "saved", "restoring"

    def __init__(self, folder: Path) -> None:
        self.folder, self._note = folder, folder.with_suffix(".state")

    @property
    def state(self) -> str:
        return self._note.read_text() if self._note.exists() else ""

    @property
    def is_saved(self) -> bool:
        """`setup`, or the user after the run, may have written to the folder since it was saved."""
        if self.state != self.SAVED:
            return self.state == self.RESTORING
        saved_at = self._note.stat().st_mtime_ns
        paths = (Path(parent, name) for parent, _, names in os.walk(self.folder) for name in names)
        return all(path.lstat().st_ctime_ns <= saved_at for path in paths)

    def mark(self, state: str) -> None:
        with contextlib.suppress(OSError):  # on a full disk the folder stays marked as not saved
            self._note.write_text(state)

    def clear(self, tree: Tree) -> Path | None:
        """Make room for `tree`. Files that may be the only copy are moved aside, to the folder that is returned."""
        if self.folder.is_symlink():
            self.folder.unlink()
        if not self.folder.exists():
            return None
        saved = kept = False
        with contextlib.suppress(OSError):
            saved = self.is_saved
        self.folder.chmod(0o755)
        for parent, folders, files in os.walk(self.folder):
            for path in (Path(parent, name) for name in folders):
                with contextlib.suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(path.stat().st_mode | 0o700)
            for path in (Path(parent, name) for name in files):
                with contextlib.suppress(OSError):
                    if saved or self._is_in(tree, path):
                        path.unlink()
                kept = kept or (path.is_file() and not path.is_symlink())
        if not kept:
            shutil.rmtree(self.folder)
            return None
        return put_aside(self.folder)

    def _is_in(self, tree: Tree, path: Path) -> bool:
        saved = tree.get(path.relative_to(self.folder).as_posix())
        if not saved or not path.is_file() or path.stat().st_size != saved.size:
            return False
        with path.open("rb") as file:
            return transfer.md5_of(file, saved.size) == saved.content_md5

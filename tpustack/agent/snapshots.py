"""MODEL_DIR to the bucket and back.

A changed file is uploaded under a new name, and counts only once the manifest that lists it has been swapped in. So a
host may die at any point and leave the last snapshot whole. `model/` is a server-side copy of the latest one.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import stat
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Iterable, NamedTuple

from tpustack.agent.host import Failure
from tpustack.agent.staging import THREADS, Download, fetch_all
from tpustack.cloud import transfer
from tpustack.cloud.storage import NO_GENERATION, Conflict, Stored
from tpustack.record.buckets import RunFolder
from tpustack.record.codec import Unreadable
from tpustack.record.reports import Saved, Snapshots

MOST_FILES = 50_000
PASSES = 3
SETTLE_SECONDS = 0.5
# These only grow, so any beginning of one is a valid copy.
APPENDED = re.compile(r"\.(jsonl|log|csv|tsv|out)$|(^|/)events\.out\.tfevents\.[^/]*$")
UNFINISHED = re.compile(r"\.tmp$|\.orbax-checkpoint-tmp")


class Superseded(Exception):
    """A later attempt owns the snapshots."""


class Stamp(NamedTuple):
    size: int
    modified: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)


def scan(folder: Path) -> dict[str, Stamp]:
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not UNFINISHED.search(name)]
        for path in (Path(parent, name) for name in files if not UNFINISHED.search(name)):
            try:
                status = path.stat()
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                found[path.relative_to(folder).as_posix()] = Stamp.of(status)
        if len(found) > MOST_FILES:
            raise Failure(f"MODEL_DIR holds over {MOST_FILES:,} files; pack the small ones into archives", False)
    for name in found:
        if re.search("[\r\n\udc80-\udcff]", name) or len(name.encode()) > 800:
            raise Failure(f"a bucket cannot hold the name {name!r:.200} from MODEL_DIR; rename the file", False)
    return found


def restore(run: RunFolder, folder: Path, report: Callable[[int, int], None]) -> dict[str, Saved]:
    """Download the newest snapshot that is whole, and return its files."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    snapshots = run.snapshots.get_or_none()
    if snapshots is None or not snapshots.latest:
        return {}
    present = {item.name: item for prefix in (run.blobs, run.model) for item in run.store.objects(prefix)}
    for files in (snapshots.latest, snapshots.previous):
        if files and all(each.blob in present and present[each.blob].md5 == each.md5 for each in files.values()):
            break
    else:
        raise Failure(f"files are missing from the snapshots in {run.url}; start over with `retry --fresh`", False)
    targets = {transfer.inside(folder, path): present[saved.blob] for path, saved in files.items()}
    downloads = [
        Download(target, item.size, "", functools.partial(transfer.download, run.store, item, target))
        for target, item in targets.items()
    ]
    fetch_all(downloads, folder, report)
    return files


class Saver:
    """Worker 0's side. One thread at a time may call it."""

    def __init__(self, run: RunFolder, attempt: int, folder: Path) -> None:
        self.run, self.store, self.attempt, self.folder = run, run.store, attempt, folder
        self.manifest = Snapshots(attempt)
        self._uploaded: dict[str, tuple[Stamp, Saved]] = {}
        self._published: set[str] = set()
        self._behind = False  # `model/` may not match the manifest

    def take_over(self, fresh_from: int) -> None:
        """Put this attempt's number on the manifest, which shuts out any earlier attempt that is still writing."""
        earlier = self.run.snapshots.get_or_none() or Snapshots(0)
        self._published = {*earlier.latest, *earlier.previous}
        self._swap(
            lambda found: (
                Snapshots(self.attempt, found.latest, found.previous)
                if found and found.attempt >= fresh_from
                else Snapshots(self.attempt)
            )
        )
        self._behind = True

    def restored(self, files: dict[str, Saved]) -> None:
        """Files that came from this run's own snapshot need no upload."""
        stamps = scan(self.folder)
        self._uploaded = {
            path: (stamps[path], each) for path, each in files.items() if each.blob.startswith(self.run.blobs)
        }

    def save(self, settle: bool = True) -> bool:
        """Upload what has changed and complete a snapshot. Returns whether every file was caught at rest."""
        for _ in range(PASSES):
            stamps = scan(self.folder)
            changed = [path for path in stamps if path not in self._uploaded or self._uploaded[path][0] != stamps[path]]
            if changed and settle:
                time.sleep(SETTLE_SECONDS)
            with ThreadPoolExecutor(THREADS) as pool:
                whole = all(list(pool.map(self._upload, changed, [stamps[path] for path in changed])))
            if whole:
                break
        files = {path: self._uploaded[path][1] for path in stamps if path in self._uploaded}
        if not whole:  # what the job has deleted may be the only good copy of what it is still writing
            files = {**self.manifest.latest, **files}
        self._uploaded = {path: each for path, each in self._uploaded.items() if path in files}
        if files != self.manifest.latest:
            self._swap(lambda found: Snapshots(self.attempt, files, self.manifest.latest))
            self._behind = True
        return (not self._behind or self._publish()) and whole

    def finish(self) -> None:
        """After success: make sure that `model/` is complete, then let it stand as the only copy."""
        for _ in range(PASSES):
            self._behind = True
            if self.save(settle=False):
                break
        else:
            raise Failure("MODEL_DIR was still changing after the job had ended")
        files = {path: Saved(self.run.model + path, each.size, each.md5) for path, each in self.manifest.latest.items()}
        self._swap(lambda found: Snapshots(self.attempt, files, final=True))
        self._remove(self.store.objects(self.run.blobs))

    def _upload(self, path: str, stamp: Stamp) -> bool:
        appended = APPENDED.search(path)
        try:
            with (self.folder / path).open("rb") as file:
                before = Stamp.of(os.fstat(file.fileno()))
                if before != stamp and not appended:
                    return False
                name = f"{self.run.blobs}{self.attempt}-{uuid.uuid4().hex}"
                stored = transfer.upload(self.store, name, file, before.size)
                if not appended and Stamp.of(os.fstat(file.fileno())) != before:
                    self.store.delete(name)
                    return False
        except (FileNotFoundError, transfer.Damaged):
            return False
        self._uploaded[path] = (before, Saved(name, stored.size, stored.md5))
        return True

    def _swap(self, make: Callable[[Snapshots | None], Snapshots]) -> None:
        while True:
            try:
                found, generation = self.run.snapshots.read()
            except Unreadable:
                found, generation = None, (self.store.stat(self.run.snapshots.name) or _NOTHING).generation
            if found and found.attempt > self.attempt:
                raise Superseded
            manifest = make(found)
            try:
                self.run.snapshots.put(manifest, generation)
            except Conflict:
                continue
            self.manifest = manifest
            return

    def _publish(self) -> bool:
        """Copy the latest snapshot to `model/`, and drop what neither snapshot needs. False if a file was lost."""
        shown = {item.name[len(self.run.model) :]: item for item in self.store.objects(self.run.model)}
        blobs = {item.name: item for item in self.store.objects(self.run.blobs)}
        # Checked after the listings: whatever a later attempt writes is then at a generation that we do not touch.
        found = self.run.snapshots.get_or_none()
        if found and found.attempt > self.attempt:
            raise Superseded
        latest = self.manifest.latest
        lost = [
            path for path, each in latest.items() if each.blob not in blobs and each.blob.startswith(self.run.blobs)
        ]
        for path in lost:
            self._uploaded.pop(path, None)

        def copy(path: str) -> None:
            self.store.copy(latest[path].blob, self.run.model + path, shown.get(path, _NOTHING).generation)

        stale = [
            path for path, each in latest.items() if each.blob in blobs and shown.get(path, _NOTHING).md5 != each.md5
        ]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(copy, stale))
        needed = {each.blob for files in (latest, self.manifest.previous) for each in files.values()}
        self._remove(item for name, item in blobs.items() if name not in needed)
        self._remove(item for path, item in shown.items() if path in self._published and path not in latest)
        self._published, self._behind = set(latest), bool(lost)
        return not lost

    def _remove(self, items: Iterable[Stored]) -> None:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda item: self.store.delete(item.name, item.generation), items))


_NOTHING = Stored("", 0, NO_GENERATION, None)

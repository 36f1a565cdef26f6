"""One host's side: uploads the files that have changed, but never a half-written one in place of a whole one."""

from __future__ import annotations

import contextlib
import hashlib
import heapq
import os
import re
import resource
import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import IO, Callable, Container, Iterator

from tpustack.agent.saving import writers
from tpustack.agent.saving.merge import series
from tpustack.agent.saving.scan import TEMPORARY, Found, Scan
from tpustack.agent.saving.threads import for_each
from tpustack.agent.saving.writers import CLOCK_STEP, DOUBTFUL, TORN, UNWINDING_SECONDS, JobWatch, Look
from tpustack.cloud import transfer
from tpustack.cloud.api import ApiError
from tpustack.record.buckets import RunFolder
from tpustack.record.layout import parents
from tpustack.record.snapshots import DONE, FILE, FOLDER, GROWN, OPEN, RUNNING, STOPPED, HostChanges, Saved, Tree

SMALL = 64 << 10  # a file that grows is sent whole until it has this size
SAMPLE = 4096
MOST_HELD = 5000  # files that are open at once
SETTLED = 0.9  # seconds; a file that has waited for this long was also seen by an earlier round of passes
SLOW_CHECK = 20  # seconds; a log that must wait this long for its next check does not delay a shutdown
NOT_TEXT = re.compile(rb"[\x00-\x07\x0e-\x1a\x1c-\x1f]")


class Uploader:
    """`patience` is how long a file may stay open before it is taken for a stream, and not for a save in progress."""

    def __init__(self, run: RunFolder, prefix: str, folder: Path, watch: JobWatch, patience: float) -> None:
        self.store, self.prefix, self.folder = run.store, prefix, folder
        self.watch, self.patience = watch, patience
        self.number = 0
        self.base: Tree = {}  # what was restored
        self.tree: Tree = {}  # the last good copy of everything here
        self.unfinished: dict[str, float] = {}  # since when
        self.problems: dict[str, str] = {}
        self._inodes: dict[str, int] = {}
        self._emptied: dict[str, tuple[tuple[int, int, int], float]] = {}  # each one's stamp, and since when
        self._held: dict[str, IO[bytes]] = {}
        self._next_check: dict[str, float] = {}
        self._series: dict[str, Saved] = {}  # the newest whole file among those whose names differ only in numbers
        self._state = RUNNING

    def restored(self, base: Tree, scan: Scan, on_disk_already: bool = False) -> None:
        self.base, self.tree = base, {}
        for path, found in scan.found.items():
            if (saved := base.get(path)) and not (on_disk_already and saved.modified != found.modified):
                if saved.modified != found.modified or saved.mode != found.mode:
                    saved = base[path] = replace(saved, modified=found.modified, mode=found.mode)
                self.tree[path], self._inodes[path] = saved, found.inode

    def changed_files(self, scan: Scan) -> dict[str, Found]:
        return {path: found for path, found in scan.found.items() if found.kind == FILE and self._differs(path, found)}

    def save(self, take_scan: Callable[[], Scan], skipped: Container[str], state: str) -> Scan:
        """One pass over the folder. `state` is the job's."""
        started, self._state = time.time(), state
        scan = take_scan()
        changed = {path: found for path, found in self.changed_files(scan).items() if path not in skipped}
        self.number += 1
        self.problems = scan.problems
        self._series = self._newest_of_each_series(changed) if changed else self._series
        copies: Tree = {}
        with self._holding(changed):
            time.sleep(CLOCK_STEP if changed else 0)  # so that any further write changes the modification time
            look = writers.look(writers.all_processes()) if changed or scan.temporary else Look(started, {})
            for_each(lambda path: self._try(path, changed[path], look, copies), changed)
        if copies and not self.watch.undisturbed(started, look.at):
            copies = {}
        self._adopt(scan, copies)
        busy = {path for path in changed if path not in copies and path not in self.problems}
        busy -= self._next_check.keys() if state == RUNNING else set()
        busy.update(_opened_since(scan, look))
        self._emptied = {path: each for path, each in self._emptied.items() if path in busy}
        self.unfinished = {path: self.unfinished.get(path, started) for path in busy}
        return scan

    def changes(self, scan: Scan, rest: float) -> HostChanges:
        """A new folder is `recent` until it has had no change for `rest` seconds."""
        since = (time.time() - rest) * 1e9
        changed = {path: each for path, each in self.tree.items() if self.base.get(path) != each}
        fresh = (path for path, each in changed.items() if (each.modified or 0) > since and not each.grows)
        recent = {folder for path in fresh for folder in (*parents(path), path)}
        folders = [path for path, each in changed.items() if each.kind == FOLDER and path not in self.base]
        # An empty file that stays open is a log whose buffer has not been written yet.
        idle = {path for path, found in scan.found.items() if not found.size and found.modified < since}
        return HostChanges(
            self.number,
            changed=changed,
            deleted=sorted(self.base.keys() - self.tree.keys()),
            unfinished=sorted(self.unfinished.keys() - idle),
            recent=sorted(recent.intersection(folders)),
            renamed=sorted(path for path in folders if path in scan.found and scan.found[path].renamed),
        )

    def forget(self, is_lost: Callable[[Saved], bool]) -> bool:
        """Files whose objects are gone from the bucket are uploaded again."""
        lost = [path for path, each in self.tree.items() if each.is_file and is_lost(each)]
        for path in lost:
            del self.tree[path]
        return bool(lost)

    def _differs(self, path: str, found: Found) -> bool:
        saved = self.tree.get(path)
        return not saved or not saved.is_file or (saved.size, saved.modified, self._inodes.get(path)) != found.stamp

    def _newest_of_each_series(self, changed: dict[str, Found]) -> dict[str, Saved]:
        """One that the job has deleted by now still shows how large a complete file is."""
        wanted = set(map(series, changed))
        newest = {name: each for name, each in self._series.items() if name in wanted}
        for path, each in self.tree.items():
            name = series(path)
            is_newer = name not in newest or (each.modified or 0) >= (newest[name].modified or 0)
            if name in wanted and each.kind == FILE and is_newer:
                newest[name] = each
        return newest

    def _adopt(self, scan: Scan, copies: Tree) -> None:
        tree = {}
        for path, each in self.tree.items() if scan.problems else ():  # what cannot be read was not deleted
            if not scan.problems.keys().isdisjoint(["", *parents(path), path]):
                tree[path] = each
        for path, found in scan.found.items():
            saved = copies.get(path) or self.tree.get(path)
            if found.kind != FILE:
                made = Saved("", 0, None, found.mode, found.modified, found.kind, found.target)
                tree[path] = saved if saved and saved == made else made
            elif saved and saved.is_file:
                tree[path] = saved if saved.mode == found.mode else replace(saved, mode=found.mode)
            if path in copies:
                self._inodes[path] = found.inode
        self.tree = tree
        self._inodes = {path: inode for path, inode in self._inodes.items() if path in tree}

    @contextlib.contextmanager
    def _holding(self, changed: dict[str, Found]) -> Iterator[None]:
        """Open the newest files at once, so that a checkpoint is uploaded in full even if the job then deletes it."""
        room = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, MOST_HELD)
        try:
            for path in heapq.nlargest(room, changed, key=lambda path: changed[path].modified):
                with contextlib.suppress(OSError):
                    self._held[path] = (self.folder / path).open("rb", buffering=0)
            yield
        finally:
            while self._held:
                self._held.popitem()[1].close()

    def _try(self, path: str, found: Found, look: Look, copies: Tree) -> None:
        try:
            with self._held.pop(path, None) or (self.folder / path).open("rb", buffering=0) as file:
                if saved := self._copy(path, found, look, file):
                    copies[path] = replace(saved, mode=found.mode, modified=found.modified)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, transfer.Damaged):
            pass  # it has changed since the scan
        except OSError as error:
            self.problems[path] = f"it cannot be read ({error.strerror})"

    def _copy(self, path: str, found: Found, look: Look, file: IO[bytes]) -> Saved | None:
        now = Found.of(os.fstat(file.fileno()))
        if now.inode != found.inode:
            return None
        verdict = self.watch.verdict(found)
        is_open = found.inode in look.files or now.stamp != found.stamp or verdict == TORN
        earlier = self.tree.get(path)
        earlier = earlier if earlier and earlier.is_file else None
        if earlier and self._inodes.get(path) == found.inode and found.size > earlier.size > 0:
            wait = self._next_check.get(path, 0) - time.time()
            if (self._state == RUNNING and wait > 0) or (self._state == STOPPED and wait > SLOW_CHECK):
                return None
            if grown := self._copy_growth(path, file, earlier, found.size):
                # A log stays open to replacement after a kill, as the next attempt may start it again with `>`.
                still_open = earlier.kind == OPEN and (is_open or self._state == STOPPED)
                return replace(grown, kind=OPEN if still_open else GROWN)
        self._next_check.pop(path, None)
        if is_open:
            return self._copy_open(path, found, look, file, earlier)
        if self._may_be_in_truncation(path, found, earlier, file) or self._is_cut_short(path, found, earlier, verdict):
            return None
        saved = self._upload(file, found.size)
        if Found.of(os.fstat(file.fileno())).stamp == found.stamp:
            return saved
        return saved if self._only_grew(file, saved) else None

    def _copy_open(self, path: str, found: Found, look: Look, file: IO[bytes], earlier: Saved | None) -> Saved | None:
        """A log is worth having up to any point. A checkpoint is not."""
        if earlier and earlier.size and earlier.kind != OPEN:
            return None
        appending = look.files[found.inode].appending if found.inode in look.files else self.watch.was_appending(found)
        if not (appending or "tfevents" in path or (earlier and earlier.kind == OPEN)):
            if not earlier and series(path) in self._series:  # the next in a series of checkpoints
                return None
            waited = self._waited(path)
            if waited < self.patience and not _is_lines(file, found.size, may_end_mid_line=waited > SETTLED):
                return None
        saved = self._upload(file, found.size)
        unchanged = Found.of(os.fstat(file.fileno())).stamp == found.stamp
        return replace(saved, kind=OPEN) if unchanged or self._only_grew(file, saved) else None

    def _may_be_in_truncation(self, path: str, found: Found, earlier: Saved | None, file: IO[bytes]) -> bool:
        """While `open` truncates a file, it is empty, still has its old times, and is not among the open files yet."""
        if found.size or self._state == DONE:
            return False
        if not ((earlier and earlier.size) or path in self.unfinished or os.fstat(file.fileno()).st_blocks):
            return False
        stamp, since = self._emptied.get(path, (None, 0.0))
        if stamp != found.stamp:
            self._emptied[path] = (found.stamp, time.time())
            return True
        return self._state == STOPPED or time.time() - since < UNWINDING_SECONDS

    def _is_cut_short(self, path: str, found: Found, earlier: Saved | None, verdict: str) -> bool:
        """An exception closes a file in good order, so the only sign is that it is smaller than the last one."""
        if verdict == DOUBTFUL:
            whole = earlier or self._series.get(series(path))
            return whole is not None and whole.kind != OPEN and found.size < whole.size
        if self._state != RUNNING or found.renamed or not earlier or found.size >= earlier.size:
            return False
        job_may_be_failing = time.time() - found.modified / 1e9 < UNWINDING_SECONDS
        return job_may_be_failing and self._waited(path) <= SETTLED

    def _waited(self, path: str) -> float:
        return time.time() - self.unfinished.get(path, time.time())

    def _copy_growth(self, path: str, file: IO[bytes], earlier: Saved, size: int) -> Saved | None:
        """All of the old part is read again, as formats such as HDF5 both append and change earlier bytes."""
        started, whole, added = time.thread_time(), hashlib.md5(), hashlib.md5()
        self._next_check.pop(path, None)
        for block in transfer.blocks(file, 0, earlier.size):
            whole.update(block)
        if transfer.encoded(whole) != earlier.content_md5:
            return None
        if (took := time.thread_time() - started) > 0.05:  # so that this takes a tenth of a processor at most
            self._next_check[path] = time.time() + 10 * took
        for block in transfer.blocks(file, earlier.size, size):
            whole.update(block)
            added.update(block)
        if earlier.size > SMALL:
            part = transfer.upload(self.store, self._new_name(), file, size, earlier.size)
            if part.md5 != transfer.encoded(added):
                raise transfer.Damaged(f"{path} was rewritten")
            try:
                joined = self.store.compose([earlier.blob, part.name], self._new_name())
                return Saved(joined.name, size, None, joined_md5=transfer.encoded(whole))
            except ApiError as error:
                if error.status != 404:
                    raise
        saved = self._upload(file, size)
        if saved.md5 != transfer.encoded(whole):
            raise transfer.Damaged(f"{path} was rewritten")
        return saved

    def _upload(self, file: IO[bytes], size: int) -> Saved:
        stored = transfer.upload(self.store, self._new_name(), file, size)
        return Saved(stored.name, stored.size, stored.md5)

    @staticmethod
    def _only_grew(file: IO[bytes], saved: Saved) -> bool:
        return os.fstat(file.fileno()).st_size > saved.size and transfer.md5_of(file, saved.size) == saved.md5

    def _new_name(self) -> str:
        return f"{self.prefix}{self.number}-{uuid.uuid4().hex[:16]}"


def _is_lines(file: IO[bytes], size: int, may_end_mid_line: bool) -> bool:
    start = max(size - SAMPLE, 0)
    end = os.pread(file.fileno(), size - start, start)
    if NOT_TEXT.search(os.pread(file.fileno(), SAMPLE, 0) + end):
        return False
    return end.endswith(b"\n") or (may_end_mid_line and (b"\n" in end or b"\r" in end))


def _opened_since(scan: Scan, look: Look) -> set[str]:
    """Open files that the scan does not have, by the names that they will get."""
    inside = (each.path[len(scan.root) + 1 :] for each in look.files.values() if each.path.startswith(scan.root + "/"))
    missing = (path for path in inside if path not in scan.found)
    return {"/".join(TEMPORARY.sub("", name) for name in path.split("/")) for path in missing}

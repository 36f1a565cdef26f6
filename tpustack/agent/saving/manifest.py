"""Worker 0's side: the manifest, and `model/`, which is a server-side copy of the latest snapshot."""

from __future__ import annotations

import posixpath
import sys
import uuid
from dataclasses import replace
from typing import Callable, Sequence

from tpustack.agent.host import Failure
from tpustack.agent.saving import merge
from tpustack.agent.saving.threads import for_each
from tpustack.cloud.storage import NO_GENERATION, Conflict, Store
from tpustack.record.buckets import RunFolder
from tpustack.record.codec import Unreadable
from tpustack.record.snapshots import FILE, LINK, HostChanges, Saved, Snapshots, Tree

MOST_LINKS_IN_A_CHAIN = 40


class Superseded(Exception):
    """A later attempt owns the snapshots."""


class HostReports:
    """The changes that the hosts of a pod have published. Only those that are new are read again."""

    def __init__(self, run: RunFolder, attempt: int) -> None:
        self.run, self.attempt = run, attempt
        self._read: dict[int, tuple[int, HostChanges]] = {}

    def read(self, workers: Sequence[int] | None = None) -> dict[int, HostChanges]:
        def fetch(listed: tuple[int, int]) -> None:
            worker, generation = listed
            is_new = worker not in self._read or self._read[worker][0] != generation
            if is_new and (changes := self.run.host_changes(self.attempt, worker).get_or_none()):
                self._read[worker] = (generation, changes)

        listed = self.run.published_changes(self.attempt)
        for_each(fetch, (each for each in listed.items() if workers is None or each[0] in workers))
        return {worker: self._read[worker][1] for worker in sorted(self._read)}


class Manifest:
    """One thread at a time may call it."""

    def __init__(self, run: RunFolder, attempt: int, checkpoints: str) -> None:
        self.run, self.store, self.attempt, self.checkpoints = run, run.store, attempt, checkpoints
        self.tree: Tree = {}
        self._before: Tree = {}
        self._generation: int | None = None
        self._shown: dict[str, str] = {}  # the blob behind each path that a snapshot has put in `model/`
        self._generations: dict[str, int] = {}  # of those copies
        self._behind = True  # `model/` may not match the manifest

    def take_over(
        self, fresh_from: int, previous_from: int, resume_from: RunFolder | None, warn: Callable[[str], None]
    ) -> None:
        """Choose where this attempt starts. Its number on the manifest then shuts out earlier attempts."""
        while True:
            found = self._read()
            self._shown = dict.fromkeys([*found.tree(), *found.tree_before()] if found else [], "")
            tree: Tree = {}
            before: Tree = {}
            if found and found.attempt >= fresh_from:
                tree, before = _complete_snapshots(self.run, found, found.attempt < previous_from, warn)
            if resume_from and not tree and not (found and found.checkpoints == self.checkpoints):
                tree = self._start_from(resume_from, warn)
            try:
                self._put(self._with_own_blobs(tree), before)
                break
            except Conflict:
                continue
        listed = self.store.listing(self.run.checkpoints)
        _remove(self.store, {item.name: item.generation for item in listed if self._is_discarded(item.name)})

    def _is_discarded(self, name: str) -> bool:
        """The checkpoints from before a `retry --fresh`."""
        start, own = (each[len(self.run.checkpoints) :].partition("/")[0] for each in (name, self.checkpoints))
        return start.isdigit() and int(start) < int(own)

    def commit(self, tree: Tree, hosts: Sequence[HostChanges], final: bool = False) -> set[str]:
        """Make `tree` the latest snapshot. Returns the blobs that it needs and that are gone from the bucket."""
        if tree != self.tree:
            differing = (path for path in {*tree, *self.tree} if tree.get(path) != self.tree.get(path))
            entries = (tree.get(path) or self.tree[path] for path in differing)
            # The snapshot before the last is one with an older checkpoint, and not just with a shorter log.
            is_new = any(each.is_file and not each.grows for each in entries)
            self._swap(tree, self.tree if is_new else self._before)
            self._behind = True
        return self._publish(hosts) if self._behind or final else set()

    def finish(self) -> None:
        """After success `model/` is the only copy."""
        self._swap(self.tree, {}, final=True)
        for prefix in (self.run.blobs, self.run.pod_records, self.run.compile_cache):
            for_each(self.store.delete, (item.name for item in self.store.listing(prefix)))

    def _start_from(self, source: RunFolder, warn: Callable[[str], None]) -> Tree:
        found = source.snapshots.get_or_none() or Snapshots(0)
        tree = _complete_snapshots(source, found, False, warn)[0]
        tree.pop("result.json", None)
        names = [item.name for item in self.store.listing(found.checkpoints)] if found.checkpoints else []
        if not tree and not names:
            raise Failure(f"resumeFrom: {source.url} has saved nothing", retryable=False)
        for_each(lambda name: self.store.copy(name, self.checkpoints + name[len(found.checkpoints) :]), names)
        return tree

    def _with_own_blobs(self, tree: Tree) -> Tree:
        """Objects in `model/`, or in another run, can change or go, so the snapshot gets copies of them."""
        copied = dict(tree)

        def copy(path: str) -> None:
            name = f"{self.run.blobs}{self.attempt}-0-0-{uuid.uuid4().hex[:16]}"
            self.store.copy(tree[path].blob, name)
            copied[path] = replace(tree[path], blob=name)

        for_each(copy, (path for path, each in tree.items() if each.is_file and not self._is_own(each)))
        return copied

    def _is_own(self, saved: Saved) -> bool:
        return saved.blob.startswith(self.run.blobs)

    def _read(self) -> Snapshots | None:
        try:
            found, self._generation = self.run.snapshots.read()
        except Unreadable:
            item = self.store.stat(self.run.snapshots.name)
            found, self._generation = None, item.generation if item else NO_GENERATION
        if found and found.attempt > self.attempt:
            raise Superseded
        return found

    def _put(self, tree: Tree, before: Tree, final: bool = False) -> None:
        manifest = Snapshots.of(self.attempt, tree, before, self.checkpoints, final)
        content = manifest.dump(self.run.model if final else None)
        self._generation = self.store.write(self.run.snapshots.name, content, self._generation).generation
        self.tree, self._before = tree, before

    def _swap(self, tree: Tree, before: Tree, final: bool = False) -> None:
        while True:
            try:
                return self._put(tree, before, final)
            except Conflict:
                self._read()

    def _publish(self, hosts: Sequence[HostChanges]) -> set[str]:
        """Copy the latest snapshot to `model/`, and delete what is no longer needed."""
        files = {path: each.blob for path in self.tree if (each := _file_at(self.tree, path))}
        stale = {path for path, blob in files.items() if self._shown.get(path) != blob or path not in self._generations}
        replaced, deleted = self._compare_model(files, stale)
        checksums, garbage, lost = self._compare_blobs({files[path] for path in replaced}, hosts)
        # Checked after the listings: whatever a later attempt writes is then at a generation that we do not touch.
        manifest = self.store.stat(self.run.snapshots.name)
        if not manifest or manifest.generation != self._generation:
            self._swap(self.tree, self._before)

        def show(path: str) -> None:
            generation, checksum = replaced.get(path, (NO_GENERATION, None))
            if not checksum or checksum != checksums.get(files[path]):
                generation = self.store.copy(files[path], self.run.model + path, generation).generation
            self._generations[path] = generation

        for_each(show, (path for path in stale if files[path] not in lost))
        for_each(self.store.delete, garbage)
        _remove(self.store, deleted)
        for path in [path for path in self._generations if path not in files]:
            del self._generations[path]
        self._shown, self._behind = files, bool(lost)
        return lost

    def _compare_model(
        self, files: dict[str, str], stale: set[str]
    ) -> tuple[dict[str, tuple[int, str | None]], dict[str, int]]:
        """Adds to `stale` what the job has changed in `model/`. Returns the objects to replace and to delete."""
        unseen, replaced, deleted = set(files), {}, {}
        for item in self.store.listing(self.run.model):
            path = sys.intern(item.name[len(self.run.model) :])
            unseen.discard(path)
            if path in files and (path in stale or self._generations[path] != item.generation):
                stale.add(path)
                replaced[path] = (item.generation, item.crc32c)
            elif path not in files and path in self._shown:
                deleted[item.name] = item.generation
        stale.update(unseen)
        return replaced, deleted

    def _compare_blobs(
        self, wanted: set[str], hosts: Sequence[HostChanges]
    ) -> tuple[dict[str, str | None], list[str], set[str]]:
        """The checksums of `wanted`, the blobs that nothing needs, and those of the snapshot that are gone."""
        trees = (self.tree, self._before, *(host.changed for host in hosts))
        unseen = {each.blob for tree in trees for each in tree.values()}
        checksums: dict[str, str | None] = dict.fromkeys(wanted)
        garbage = []
        for item in self.store.listing(self.run.blobs):
            if item.name in checksums:
                checksums[item.name] = item.crc32c
            if item.name in unseen:
                unseen.remove(item.name)
            elif self._is_past(item.name, hosts):
                garbage.append(item.name)
        return checksums, garbage, {each.blob for each in self.tree.values() if each.is_file and each.blob in unseen}

    def _is_past(self, blob: str, hosts: Sequence[HostChanges]) -> bool:
        """False for what a host has uploaded and has not reported yet. A name is ATTEMPT-WORKER-PASS-RANDOM."""
        numbers = [int(part) for part in blob[len(self.run.blobs) :].split("-")[:-1] if part.isdigit()]
        if len(numbers) != 3 or numbers[0] != self.attempt:
            return not numbers or numbers[0] < self.attempt
        return numbers[1] >= len(hosts) or numbers[2] <= hosts[numbers[1]].number


def _remove(store: Store, generations: dict[str, int]) -> None:
    for_each(lambda name: store.delete(name, generations[name]), generations)


def _file_at(tree: Tree, path: str) -> Saved | None:
    """A bucket has no links, so `model/` shows a link to a file as a copy of that file."""
    for _ in range(MOST_LINKS_IN_A_CHAIN):
        saved = tree.get(path)
        if saved is None or saved.kind != LINK:
            return saved if saved and saved.is_file else None
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), saved.target))
    return None


def _complete_snapshots(
    run: RunFolder, found: Snapshots, skip_latest: bool, warn: Callable[[str], None]
) -> tuple[Tree, Tree]:
    """The newest snapshot whose objects are all there, and the one before it."""
    trees = [found.tree(), found.tree_before()]
    reports = {} if found.final else HostReports(run, found.attempt).read()
    if reports and (base := run.pod_base(found.attempt).get_or_none()):  # worker 0 may have died before it merged these
        hosts = [reports.get(worker, HostChanges()) for worker in range(max(max(reports) + 1, 2))]
        merged = merge.Gate(1, 1).choose(trees[0], merge.combined(base.tree(), hosts), hosts, 0)
        if any(each.kind == FILE and trees[0].get(path) != each for path, each in merged.items()):
            trees.insert(0, merged)
        else:
            trees[0] = merged
    if skip_latest and trees[1]:
        del trees[0]
    elif skip_latest:
        warn("There was no snapshot before the last, so `retry --previous` resumed from the last.")
    if not trees[0]:
        return {}, {}
    sizes = {item.name: item.size for prefix in (run.blobs, run.model) for item in run.store.listing(prefix)}
    whole = [tree for tree in trees if tree and all(sizes.get(e.blob) == e.size for e in tree.values() if e.is_file)]
    if not whole:
        raise Failure(f"files are missing from the snapshots in {run.url}; start over with `retry --fresh`", False)
    if whole[0] is not trees[0]:
        warn(f"Files are missing from the last snapshot in {run.url}, so the one before it was restored.")
    return whole[0], whole[1] if len(whole) > 1 else {}

"""One host's MODEL_DIR through one attempt: restored, saved while the job runs, and completed when it ends."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, ContextManager

from tpustack.agent.host import Failure
from tpustack.agent.saving import merge
from tpustack.agent.saving.manifest import HostReports, Manifest
from tpustack.agent.saving.notes import Notes
from tpustack.agent.saving.restore import LocalCopy, restore
from tpustack.agent.saving.scan import Scan
from tpustack.agent.saving.uploader import Uploader
from tpustack.agent.saving.writers import JobWatch
from tpustack.record.buckets import RunFolder
from tpustack.record.snapshots import DONE, RUNNING, STOPPED, HostChanges, Snapshots

PASSES = 3
LARGE = 1 << 20  # hosts agree on who uploads a file of this size; smaller ones are just sent by each


@dataclass(frozen=True)
class Setup:
    run: RunFolder
    attempt: int
    folder: Path
    worker: int = 0
    hosts: int = 1
    fresh_from: int = 0
    previous_from: int = 0
    resume_from: RunFolder | None = None
    data: Path | None = None
    interval: float = 20  # seconds between passes
    patience: float = 600


class Saver:
    """One thread at a time may call it.

    `pause` sleeps, and raises when the attempt is over. `waiting` surrounds each wait for the job of another host.
    """

    def __init__(
        self,
        setup: Setup,
        watch: JobWatch,
        notes: Notes,
        pause: Callable[[float], None],
        waiting: Callable[[], ContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        self.setup, self.run, self.notes, self.pause, self.waiting = setup, setup.run, notes, pause, waiting
        self.rest = max(setup.interval / 4, 0.5)
        prefix = f"{self.run.blobs}{setup.attempt}-{setup.worker}-"
        self.uploader = Uploader(self.run, prefix, setup.folder, watch, setup.patience)
        self.manifest = Manifest(self.run, setup.attempt, self.run.checkpoints_from(setup.fresh_from))
        self.gate = merge.Gate(setup.patience, self.rest)
        self.local = LocalCopy(setup.folder)
        self.changes = HostChanges()
        self.hosts = [HostChanges()] * setup.hosts  # as last read
        self._reports = HostReports(self.run, setup.attempt)
        self._claimed: set[str] = set()
        self._finished_here = f"finished {self.run.prefix} {setup.fresh_from} {setup.previous_from}"

    def take_over(self) -> None:
        setup = self.setup
        if setup.worker == 0:
            self.manifest.take_over(setup.fresh_from, setup.previous_from, setup.resume_from, self.notes.warn)
            if setup.hosts > 1:
                self.run.pod_base(setup.attempt).put(Snapshots.of(setup.attempt, self.manifest.tree, {}, ""))

    def restore(self, announce: Callable[[], None], report: Callable[[int, int], None]) -> None:
        tree = dict(self.manifest.tree)
        if self.setup.worker:
            while not (base := self.run.pod_base(self.setup.attempt).get_or_none()):
                self.pause(self.rest)
            tree = base.tree()
        is_newer_here = self.local.state == self._finished_here and self.setup.folder.exists()
        if is_newer_here:
            self.notes.say("MODEL_DIR is kept from the disk: the job had finished, and its upload had not")
        else:
            if aside := self.local.clear(tree):
                self.notes.warn(f"The disk had files that may not be in the bucket. They were moved to {aside}.")
            if tree:
                announce()
            self.local.mark(LocalCopy.SAVED)
            restore(self.run.store, tree, self.setup.folder, report)
        self.uploader.restored(tree, self._scan(), is_newer_here)

    def begin(self) -> None:
        """From here on, MODEL_DIR may hold the only copy of something."""
        self.local.mark("in use")

    def save(self) -> bool:
        """While the job runs. Returns whether anything has changed on this host."""
        before = self.uploader.tree
        self._upload(RUNNING)
        self.merge()
        return self.uploader.tree != before

    def save_last(self) -> None:
        """After the job has failed or was stopped."""
        if self.changes.state != DONE:
            self._upload(STOPPED)
        self.merge()
        self.notes.left_out([*self.uploader.unfinished, *self.gate.held])
        if not (self.uploader.problems or self.gate.held):
            self.local.mark(LocalCopy.SAVED)

    def upload_results(self) -> None:
        """After the job has succeeded on this host."""
        self.local.mark(self._finished_here)
        if self.setup.worker:
            present = {item.name for item in self.run.store.listing(self.uploader.prefix)}
            self.uploader.forget(lambda each: each.blob.startswith(self.uploader.prefix) and each.blob not in present)
        self._upload(DONE)

    def wait_for_others(self, after_merge: Callable[[], None]) -> None:
        if self.setup.worker or self.setup.hosts == 1:
            return
        with self.waiting():
            while True:
                are_done = self._others_are(DONE)
                after_merge()
                if are_done:
                    return
                self.pause(self.rest)

    def complete(self) -> None:
        """Make `model/` complete, after which the run has succeeded."""
        if self.setup.worker == 0:
            for _ in range(PASSES):
                self.hosts[0] = self.changes
                tree = merge.combined(self.uploader.base, self.hosts)
                lost = self.manifest.commit(tree, self.hosts, final=True)
                if not self._forget(lost):
                    break
                self._upload(DONE)
            if lost:
                raise Failure(f"files were deleted from {self.run.url}/snapshots while they were being saved")
            self.notes.overruled(merge.overruled(self.uploader.base, tree, self.hosts))
            self.manifest.finish()
        if not (self.uploader.problems or self.uploader.unfinished):
            self.local.mark(LocalCopy.SAVED)

    def merge_late_changes(self, deadline: float) -> None:
        """The other hosts of a pod may save after worker 0 has ended."""
        while not self._others_are(DONE, STOPPED) and time.time() < deadline:
            time.sleep(self.rest)

    def merge(self) -> None:
        if self.setup.worker:
            return
        reports = self._reports.read(range(1, self.setup.hosts)) if self.setup.hosts > 1 else {}
        self.hosts = [self.changes, *(reports.get(worker, HostChanges()) for worker in range(1, self.setup.hosts))]
        wanted = merge.combined(self.uploader.base, self.hosts)
        tree = self.gate.choose(self.manifest.tree, wanted, self.hosts, time.time())
        self._forget(self.manifest.commit(tree, self.hosts))
        self.notes.advice = next((host.advice for host in self.hosts if host.advice), "")

    def writer_of(self, path: str) -> int | None:
        """The worker whose copy of a file counts, if any has changed it."""
        has_written = (self._size_on(host, path) for host in self.hosts)
        return next((worker for worker, written in enumerate(has_written) if written), None)

    def _others_are(self, *states: str) -> bool:
        if self.setup.worker or self.setup.hosts == 1:
            return True
        self.merge()
        return all(host.state in states for host in self.hosts[1:])

    def _forget(self, lost: set[str]) -> bool:
        return bool(lost) and self.uploader.forget(lambda each: each.blob in lost)

    def _scan(self) -> Scan:
        return Scan(self.setup.folder, self.setup.data)

    def _upload(self, state: str) -> None:
        skipped = self._left_to_lower_workers(state) if self.setup.hosts > 1 else set()
        for _ in range(PASSES):
            started, waiting = time.time(), set(self.uploader.unfinished)
            scan = self.uploader.save(self._scan, skipped, state)
            # A further pass may catch a file between two saves, but what is uploaded must not wait for it.
            if state == STOPPED or self.uploader.unfinished.keys() <= waiting or time.time() > started + self.rest:
                break
            time.sleep(0.05)
        last_write = max((found.modified for found in scan.found.values()), default=0) / 1e9
        is_mid_save = state == RUNNING or self.uploader.watch.was_cut_off(last_write)
        changes = self.uploader.changes(scan, self.rest if is_mid_save else 0)
        self.notes.after_pass(self.uploader, scan, self.setup.hosts, state == DONE)
        self._publish(replace(changes, state=state, advice=self.notes.own_advice))

    def _left_to_lower_workers(self, state: str) -> set[str]:
        """Every host may have written the same checkpoint, and only one needs to upload it."""
        changed = self.uploader.changed_files(self._scan())
        large = {path: found.size for path, found in changed.items() if found.size >= LARGE}
        if not large:
            return set()
        if large.keys() - self.changes.changed.keys() - self._claimed:
            self._publish(replace(self.changes, claimed=large))
            time.sleep(min(self.rest, 1) if self.setup.worker else 0)
        self._claimed = set(large)
        owners = self._lower_owners(large)
        if state == DONE and owners:
            with self.waiting():
                while any(host.state != DONE for _, host in owners):  # a running host may yet delete its copy
                    self.pause(self.rest)
                    owners = self._lower_owners(large)
            self.notes.overruled(sorted({path for path, host in owners if self._size_on(host, path) != large[path]}))
        return {path for path, _ in owners}

    def _lower_owners(self, large: dict[str, int]) -> list[tuple[str, HostChanges]]:
        lower = self._reports.read(range(self.setup.worker)).values() if self.setup.worker else []
        return [(path, host) for host in lower for path in large if self._size_on(host, path)]

    def _publish(self, changes: HostChanges) -> None:
        if self.setup.hosts > 1 and replace(changes, number=0) != replace(self.changes, number=0):
            self.run.host_changes(self.setup.attempt, self.setup.worker).put(changes)
        self.changes = changes

    def _size_on(self, host: HostChanges, path: str) -> int:
        """0 if that host has not written the file."""
        saved = host.changed.get(path)
        is_new = saved and merge.has_new_content(self.uploader.base, path, saved)
        return host.claimed.get(path) or (saved.size if saved and is_new else 0)

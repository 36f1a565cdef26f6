"""One host's side: takes the files of a good moment, and keeps its last few moments for worker 0 to choose from."""

from __future__ import annotations

import contextlib
import time
from typing import NamedTuple

from tpustack.agent.job_processes import JobProcesses
from tpustack.agent.saving.activity import DATABASE, LOG, Activity, Spell, View
from tpustack.agent.saving.capture import Capture, Mask
from tpustack.agent.saving.scan import CLOCK_STEP, Found
from tpustack.agent.saving.uploader import Uploader
from tpustack.record.snapshots import OPEN, WORK, HostChanges, Moment, Tree

MOST_KEPT = 4
RUN_PER_PAUSE = 200  # seconds that the job runs, for each second that it is paused
SAVED_UP_SECONDS = 2  # of pauses that may come close together, so that one does not put off the next checkpoint
MEETING_SECONDS = 0.1  # the hosts of a pod stand still for this long before and after the agreed time


class Taken(NamedTuple):
    number: int
    spell: Spell


class Moments:
    def __init__(self, activity: Activity, uploader: Uploader, job: JobProcesses, base: Tree, mask: Mask) -> None:
        self._activity, self._uploader, self._job, self._mask = activity, uploader, job, mask
        uploader.restored(base, activity.view)
        self._base = base
        self.tree = {key: base[key] for key in base if key in activity.view.scan.found}  # that of the newest moment
        self._left_out = 0  # of that tree
        self.taken = [Taken(0, activity.view.spell)]
        self.changes: dict[int, HostChanges] = {}  # by number
        self.paused_seconds = 0.0
        self._is_overwritten = False  # the job has changed a file in place before its upload had ended
        self._may_pause_at = 0.0

    def take(self, patience: float, is_overdue: bool = False) -> bool:
        """While the job runs. It is paused only if its files do not hold still for as long as a capture takes."""
        if not is_overdue:
            with self._new_capture() as capture:
                view = self._activity.look(thorough=True)
                if not view.is_calm:
                    return False
                keys = self._uploader.outdated(view)
                self._uploader.flush_mappings(view, keys)
                time.sleep(CLOCK_STEP)  # so that any further write changes the file's time
                capture.add(view, keys, self._is_overwritten)
                after = self._activity.look()
                if after.spell is view.spell and _databases(after) == _databases(view):
                    return self._upload(view, keys, capture, view.spell)
                if after.spell is not view.spell and not view.is_restless:
                    return False
        return time.time() >= self._may_pause_at and self.take_paused(patience, is_overdue)

    def take_paused(self, patience: float, is_overdue: bool, meet_at: float = 0) -> bool:
        """The files are then as a power cut would leave them."""
        with self._new_capture() as capture:
            began = time.time()
            with self._job.paused():
                view = self._activity.look(thorough=True)
                is_on_time = view.at <= meet_at
                is_good = is_overdue or view.is_calm or (is_on_time and view.is_restless and not view.writing)
                keys = self._uploader.outdated(view) if is_good else []
                capture.add(view, keys, self._is_overwritten or not view.is_calm)
                time.sleep(max(0, max(view.at + CLOCK_STEP, meet_at + MEETING_SECONDS) - time.time()))
                spell = view.spell if view.is_calm and not is_on_time else Spell(view.at, time.time())
            took = time.time() - began
            self.paused_seconds += took
            earned_since = max(self._may_pause_at, began - RUN_PER_PAUSE * SAVED_UP_SECONDS)
            self._may_pause_at = min(earned_since + RUN_PER_PAUSE * took, time.time() + patience)
            return is_good and self._upload(view, keys, capture, spell, is_flushed=False)

    def take_last(self, view: View, spell: Spell | None) -> bool:
        """After the job's end. Without a spell, the files are kept for `pull`, but make no snapshot."""
        self._uploader.check_mappings()
        with self._new_capture() as capture:
            return self._upload(view, self._uploader.outdated(view), capture, spell, may_put_off=False)

    def take_logs(self, view: View) -> None:
        """While a save is under way, the newest moment still gets the newer logs."""
        logs = [key for key, kind in view.streams.items() if kind == LOG and self._has_place_for(key)]
        if keys := sorted(set(logs).intersection(self._uploader.outdated(view))):
            with self._new_capture() as capture:
                self._uploader.upload(view, keys, capture, is_flushed=True, may_put_off=True)
            now = self._uploader.tree(view, self.tree)
            newer = {key: now[key] for key in keys if key in now}
            self._add({**self.tree, **newer}, self.taken[-1].spell, self._left_out)

    def offered(self, used: float) -> list[Moment]:
        """Forgets those that ended before the latest snapshot."""
        self.taken = [each for each in self.taken[-MOST_KEPT:-1] if each.spell.until >= used] + self.taken[-1:]
        numbers = {self._uploader.number - 1, *(each.number for each in self.taken)}
        self.changes = {number: each for number, each in self.changes.items() if number in numbers}
        return [Moment(each.number, each.spell.since, each.spell.until) for each in self.taken]

    def _has_place_for(self, key: str) -> bool:
        """A log never takes the place of a finished file, since it may be the start of that file's next version."""
        if key in self.tree:
            return self.tree[key].kind == OPEN
        folder = key.rpartition("/")[0]
        return folder in ("", WORK.rstrip("/")) or folder in self.tree or folder not in self._activity.view.scan.found

    def _new_capture(self) -> contextlib.closing[Capture]:
        return contextlib.closing(Capture(self._activity.folders, self._mask))

    def _upload(
        self,
        view: View,
        keys: list[str],
        capture: Capture,
        spell: Spell | None,
        is_flushed: bool = True,
        may_put_off: bool = True,
    ) -> bool:
        if not self._uploader.upload(view, keys, capture, is_flushed, may_put_off):
            self._is_overwritten = True
            return False
        self._add(self._uploader.tree(view, self.tree), spell, view.scan.left_out)
        return True

    def _add(self, tree: Tree, spell: Spell | None, left_out: int) -> None:
        number, self._uploader.number = self._uploader.number, self._uploader.number + 1
        changed = {key: each for key, each in tree.items() if self._base.get(key) != each}
        self.changes[number] = HostChanges(changed, sorted(self._base.keys() - tree.keys()), left_out)
        if spell:
            self.taken = [*(each for each in self.taken if each.spell is not spell), Taken(number, spell)]
            self.tree, self._left_out = tree, left_out


def _databases(view: View) -> dict[str, Found]:
    return {key: view.scan.found[key] for key, kind in view.streams.items() if kind == DATABASE}

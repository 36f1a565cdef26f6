"""Ends the job at a good moment, and tells whether it left a save half done."""

from __future__ import annotations

import signal
import threading
import time
from typing import Callable

from tpustack.agent.job_processes import JobProcesses, read
from tpustack.agent.saving.activity import Activity, View
from tpustack.agent.saving.scan import CLOCK_STEP, Found
from tpustack.agent.saving.writers import Writers
from tpustack.record.snapshots import FILE, Tree

DYING_SECONDS = 0.5  # a process closes its files up to this long before we learn that the job has ended
LINGER_SECONDS = 15  # for a side process to end, or to finish starting
LAST_SECONDS = 10  # a process that is older when the script ends has run beside the work
SLACK_BYTES = 64
BUSY = 0.2  # of a processor


class Ending:
    """The shell's thread tells it what happens to the job. It is asked only after that."""

    def __init__(self, processes: JobProcesses, writers: Writers, activity: Activity) -> None:
        self.processes, self._writers, self._activity = processes, writers, activity
        self._polled_at = self._alive_at = 0.0
        self.background = ""  # a command that was still at work when the job had exited with 0
        self.signalled: View | None = None
        self.last = activity.view  # the files when the job ended
        self._open_at_signal: dict[str, Found] = {}
        self._open_all_along: set[str] = set()
        self._code, self._was_killed = 0, False

    def poll(self) -> None:
        """The job was alive at some time since the last call."""
        self._alive_at, self._polled_at = self._polled_at, time.time()
        self._writers.poll()

    def terminate(self, waited: float) -> None:
        """Call it again and again. SIGTERM waits a little for a save that is under way.

        The job is paused, so that it opens no file between the look and the signal.
        """
        may_wait = not self.signalled and waited < 2 * self._activity.quiet
        if self.processes.is_answering() or (may_wait and not self._activity.look().is_calm):
            return
        with self.processes.paused():
            view = self._activity.look()
            if view.is_calm or not may_wait:
                self.signalled = self.signalled or view
                self._open_at_signal.update({key: view.scan.found[key] for key in view.writing})
                self._open_all_along |= self._activity.open_since(view, view.at - self._activity.quiet)
                time.sleep(CLOCK_STEP)  # so that what is written after the signal has a later time
                self.processes.ask_to_end()

    def linger(self, wait: Callable[[float], None], stop: threading.Event) -> None:
        """After an exit with 0. A process is at work if it is busy, or if the script did nothing after starting it."""
        ended_at, is_busy = time.time(), True
        suspects: list[int] = []
        while is_busy and time.time() < ended_at + LINGER_SECONDS and not stop.is_set():
            began, before = time.time(), self.processes.living()
            while self.processes.is_alive() and time.time() < began + 2:
                wait(0.05)
            if not (living := self.processes.living()):
                return
            spent = {each: living[each].seconds - before[each].seconds if each in before else 0 for each in living}
            view = self._activity.look()
            writing = view.writing - self._activity.open_since(view, ended_at - LAST_SECONDS)
            is_saving = writing or self._activity.changed_at > began
            is_busy = bool(is_saving) or sum(spent.values()) > 2 * BUSY
            oldest = time.time() - max(self._activity.changed_at - 0.1, ended_at - LAST_SECONDS)
            last = [process for process, each in self.processes.waiting().items() if each.age < oldest]
            suspects = sorted(living, key=lambda each: -spent[each]) if is_busy else last
        if suspects:
            self.background = read(suspects[0], "cmdline").replace(b"\0", b" ").decode(errors="replace").strip() or "?"

    def ended(self, code: int | None) -> None:
        """Kills what is left. `code` is None if the job did not end in time."""
        with self.processes.paused():
            self.last = self._activity.look(thorough=True)
            self._code, self._was_killed = code or 0, code is None
            self.processes.kill()

    @property
    def saved_on_request(self) -> bool:
        return bool(self.signalled and self.last.spell is not self.signalled.spell)

    @property
    def has_crashed(self) -> bool:
        number = -self._code if self._code < 0 else self._code - 128  # the second is how bash reports a signal
        return self._was_killed or (0 < number < signal.NSIG and not (self.signalled and number == signal.SIGTERM))

    def left_whole_files(self, saved: Tree) -> bool:
        """`saved` is the last snapshot. An exception closes a half-written file normally, so its size must tell."""
        view, found = self.last, self.last.scan.found
        if view.writing:
            return False
        if self.has_crashed:
            return self._alive_at > max(view.spell.since, self._activity.changed_at + DYING_SECONDS)
        if self.signalled and not self.saved_on_request:
            return self.signalled.is_calm
        recent = [key for key in view.recent if key in found and found[key].kind == FILE]
        if self.signalled:
            cut = {key: each for key, each in self._open_at_signal.items() if key in found and key not in view.streams}
            new = (key for key in recent if key not in self._open_at_signal)
            if any(found[key].changed > self.signalled.at * 1e9 for key in new):  # the job has made a save of its own
                cut = {key: each for key, each in cut.items() if key not in self._open_all_along}
            if any(found[key] == each for key, each in cut.items()):
                return False
            return all(
                self._looks_finished(key, saved)
                for key in [*cut, *(key for key in recent if self._has_shrunk(key, saved))]
            )
        return not self._code or all(self._looks_finished(key, saved) for key in recent if self._is_risky(key, saved))

    def _has_shrunk(self, key: str, saved: Tree) -> bool:
        """By more than two saves of one model differ."""
        is_smaller = key in saved and self.last.scan.found[key].size < 0.99 * saved[key].size - SLACK_BYTES
        return is_smaller and not self._activity.is_text(key)

    def _is_risky(self, key: str, saved: Tree) -> bool:
        """Whether the failure may have come while this file was written."""
        how = self.last.opened.get(self.last.scan.found[key].inode)
        took_time = how is not None and how.seen > max(how.since, self.last.at - self._activity.quiet)
        return self._has_shrunk(key, saved) or (took_time and not self._activity.is_text(key))

    def _looks_finished(self, key: str, saved: Tree) -> bool:
        """It is as large as its last version, or the job went on to write another file."""
        found = self.last.scan.found
        others = (each for other, each in found.items() if each.kind == FILE and other not in self.last.streams)
        went_on = any(each.changed > found[key].changed for each in others)
        return went_on or (key in saved and not self._has_shrunk(key, saved))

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
BUSY = 0.2  # of a processor


class Ending:
    """The shell's thread tells it what happens to the job. It is asked only after that."""

    def __init__(self, processes: JobProcesses, writers: Writers, activity: Activity) -> None:
        self.processes, self.poll, self._activity = processes, writers.poll, activity
        self.background = ""  # a command that was still at work when the job had exited with 0
        self.signalled: View | None = None
        self.last = activity.view  # the files when the job ended
        self._open_at_signal: dict[str, Found] = {}
        self._code, self._was_killed = 0, False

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
                time.sleep(CLOCK_STEP)  # so that what is written after the signal has a later time
                self.processes.ask_to_end()

    def linger(self, wait: Callable[[float], None], stop: threading.Event) -> None:
        """After an exit with 0. A server, a monitor or a bare `sleep` may be ended, but not the work itself."""
        deadline = time.time() + LINGER_SECONDS
        while (before := self.processes.living()) and time.time() < deadline and not stop.is_set():
            began = time.time()
            while self.processes.is_alive() and time.time() < began + 2:
                wait(0.05)
            living, view = self.processes.living(), self._activity.look()
            spent = {each: living[each].seconds - before[each].seconds for each in living.keys() & before.keys()}
            is_working = sum(spent.values()) > 2 * BUSY or view.writing or self._activity.changed_at > began
            has_results = any(each.kind == FILE and key not in view.streams for key, each in view.scan.found.items())
            suspects = [each for each in living if is_working or (not has_results and _may_work_later(each))]
            command = read(max(suspects, key=lambda each: spent.get(each, 0)), "cmdline") if suspects else b""
            self.background = command.replace(b"\0", b" ").decode(errors="replace").strip()
            if not is_working:
                return
        self.background = self.background if self.processes.is_alive() else ""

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
            return view.is_calm and view.at - self._activity.changed_at > DYING_SECONDS
        if self.signalled and not self.saved_on_request:
            return self.signalled.is_calm
        if self.signalled:
            cut = {key: each for key, each in self._open_at_signal.items() if key in found and key not in view.streams}
            return all(found[key] != each and self._looks_finished(key, saved) for key, each in cut.items())
        recent = [key for key in view.recent if key in found and found[key].kind == FILE]
        return not self._code or all(self._looks_finished(key, saved) for key in recent if self._is_risky(key, saved))

    def _is_risky(self, key: str, saved: Tree) -> bool:
        """Whether the failure may have come while this file was written."""
        how = self.last.opened.get(self.last.scan.found[key].inode)
        took_time = how is not None and how.seen > max(how.since, self.last.at - self._activity.quiet)
        return (took_time or key in saved) and not self._activity.is_text(key)

    def _looks_finished(self, key: str, saved: Tree) -> bool:
        """It is as large as its last version, or the job went on to write another file."""
        found = self.last.scan.found
        others = (each for other, each in found.items() if each.kind == FILE and other not in self.last.streams)
        went_on = any(each.changed > found[key].changed for each in others)
        return went_on or (key in saved and found[key].size >= saved[key].size)


def _may_work_later(process: int) -> bool:
    """False for a bare `sleep`, and for a server, which waits for a connection."""
    rows = [line.split() for table in ("net/tcp", "net/tcp6") for line in read(process, table).splitlines()[1:]]
    listening = {b"ino:\t" + row[9] for row in rows if row[3] == b"0A"}
    own = {line for number in range(64) for line in read(process, f"fdinfo/{number}").splitlines()}
    return read(process, "comm").strip() != b"sleep" and listening.isdisjoint(own)

"""A host's log: kept in bounded memory, cleared of secrets and escape codes, and sent to the bucket in parts."""

from __future__ import annotations

import collections
import re
import threading
import time

from tpustack.agent.report.secrets import Secrets
from tpustack.formatting import ESCAPE
from tpustack.record.buckets import WorkerFolder

PART_BYTES = 256 << 10  # the current part is rewritten until it is this long
FLUSH_BYTES = 1 << 20  # of more than this between two flushes, only the end is kept
TOTAL_BYTES = 256 << 20  # past this, each flush keeps only TRICKLE_BYTES
TRICKLE_BYTES = 8 << 10
LINE_BYTES = 64 << 10
TAIL_LINES, TAIL_WIDTH = 20, 300
ESCAPE_BYTES = 64  # held back from a long line, as it may end in half a colour code
_ESCAPE = re.compile(ESCAPE.encode())
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r\x1b")) + b"\x7f"
MOST_WARNINGS, WARNING_WIDTH = 12, 600
_JOB_WARNING = re.compile(rb"\ntpustack warning: +(\S.*)")


class Log:
    def __init__(self, folder: WorkerFolder) -> None:
        self._folder = folder
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self.secrets = Secrets()
        self._unfinished = b""  # held back, as it may end in half a secret
        self._bar = b""  # the latest line that ended in a carriage return
        self._pending = bytearray()
        self._dropped = self._total = self._number = 0
        self._part, self._unsent = b"", False
        self._tail: collections.deque[str] = collections.deque(maxlen=TAIL_LINES)
        self.progress_at = time.time()
        self.warnings: list[str] = []

    def hide(self, secret: str) -> None:
        self.secrets.add(_plain(secret.encode()).decode())

    def touch(self) -> None:
        self.progress_at = time.time()

    def say(self, message: str) -> None:
        with self._lock:
            self._keep(self._cleared(f"[tpustack] {message}\n".encode(errors="replace")))

    def warn(self, sentence: str) -> None:
        """Once in the log, and in the run's status."""
        if self._add_warning(self._cleared(sentence.encode(errors="replace"))):
            self.say(f"warning: {self.warnings[-1]}")

    def _add_warning(self, cleared: bytes) -> bool:
        sentence = cleared.decode(errors="replace")[:WARNING_WIDTH]
        is_new = sentence not in self.warnings and len(self.warnings) < MOST_WARNINGS
        if is_new:
            self.warnings.append(sentence)
        return is_new

    def begin(self, step: str) -> None:
        """The last lines that a status shows are those of the step that failed."""
        self.say(step)
        self.touch()
        with self._lock:
            self._tail.clear()

    def feed(self, output: bytes) -> None:
        self.touch()
        with self._lock:
            text = self._unfinished + output
            end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1  # a last \r may be half of \r\n
            text, self._unfinished = self._cleared(text[:end]), text[end:]
            if len(self._unfinished) > LINE_BYTES:
                cleared, hold = self._cleared(self._unfinished), ESCAPE_BYTES + self.secrets.longest
                text, self._unfinished = text + cleared[:-hold] + b"\n", cleared[-hold:]
            if b"\r" in text:  # a progress bar: keep only its last state
                lines = text.replace(b"\r\n", b"\n").split(b"\n")
                self._bar = lines.pop().rstrip(b"\r").rpartition(b"\r")[2]
                text = b"".join(line.rpartition(b"\r")[2] + b"\n" for line in lines)
            elif text:
                self._bar = b""
            for sentence in _JOB_WARNING.findall(b"\n" + text):
                self._add_warning(sentence)
            self._keep(text)

    def end_line(self) -> None:
        if self._unfinished:
            self.feed(b"\n")

    def tail(self) -> list[str]:
        with self._lock:
            return list(self._tail)

    def flush(self) -> None:
        with self._flushing:
            self._send()  # a part that failed last time, before it can grow any more
            with self._lock:
                if self._bar:
                    self._keep(self._bar + b"\n")
                if self._dropped:
                    self._part += f"[tpustack] {self._dropped:,} bytes of output were left out here\n".encode()
                self._part += self._pending
                self._total += len(self._pending)
                self._unsent = bool(self._pending)
                self._pending, self._dropped, self._bar = bytearray(), 0, b""
            self._send()

    def _send(self) -> None:
        if self._unsent:
            self._folder.store.write(self._folder.log(self._number), self._part)
            self._unsent = False
            if len(self._part) >= PART_BYTES:
                self._part, self._number = b"", self._number + 1

    def _cleared(self, text: bytes) -> bytes:
        """Escape codes go first, since a colour code within a secret would hide it from the search."""
        return self.secrets.in_bytes(_plain(text))

    def _keep(self, lines: bytes) -> None:
        lines = lines.replace(b"\x1b", b"")
        last = lines.rstrip(b"\n").rsplit(b"\n", TAIL_LINES)[-TAIL_LINES:]
        self._tail.extend(line[:TAIL_WIDTH].decode(errors="replace") for line in last if line.strip())
        self._pending += lines
        excess = len(self._pending) - (FLUSH_BYTES if self._total < TOTAL_BYTES else TRICKLE_BYTES)
        if excess > 0:
            del self._pending[:excess]
            self._dropped += excess


def _plain(text: bytes) -> bytes:
    return _ESCAPE.sub(b"", text).translate(None, _CONTROLS)

"""Progress of long transfers, as an occasional line."""

import threading
import time
from collections.abc import Callable

from rich import filesize

Say = Callable[[str], None]
EVERY_SECONDS = 2


def format_size(count: float) -> str:
    return filesize.decimal(int(count))


class Progress:
    def __init__(self, say: Say, doing: str, total: int | None) -> None:
        self._say, self._doing, self._total = say, doing, total
        self._done, self._said_at, self._lock = 0, time.monotonic(), threading.Lock()

    def __call__(self, count: int) -> None:
        with self._lock:
            self._done += count
            if time.monotonic() - self._said_at > EVERY_SECONDS:
                self._said_at = time.monotonic()
                self._say(f"{self._doing}: {self._so_far()}")

    def _so_far(self) -> str:
        if not self._total:
            return format_size(self._done)
        return f"{format_size(min(self._done, self._total))} of {format_size(self._total)}"

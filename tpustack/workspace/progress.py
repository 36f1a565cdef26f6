"""Progress of long transfers, as an occasional line."""

import threading
import time
from collections.abc import Callable

Say = Callable[[str], None]
EVERY_SECONDS = 2


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


class Progress:
    def __init__(self, say: Say, doing: str, total: int) -> None:
        self._say, self._doing, self._total = say, doing, total
        self._done, self._said_at, self._lock = 0, time.monotonic(), threading.Lock()

    def __call__(self, count: int) -> None:
        with self._lock:
            self._done += count
            if time.monotonic() - self._said_at > EVERY_SECONDS:
                self._said_at = time.monotonic()
                self._say(f"{self._doing}: {size(min(self._done, self._total))} of {size(self._total)}")

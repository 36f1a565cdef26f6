"""Progress lines for long work."""

import sys
import time


class Progress:
    """Prints at most one line in each interval, and none for work that ends within the first."""

    def __init__(self, seconds: float = 20) -> None:
        self.seconds = seconds
        self.printed_at = time.monotonic()

    def report(self, message: str) -> None:
        if time.monotonic() - self.printed_at > self.seconds:
            self.printed_at = time.monotonic()
            print(message, file=sys.stderr, flush=True)  # `check` and `decode` keep standard output for results

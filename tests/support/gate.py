"""Lets a test tell a job when to go on. A rehearsed host sees none of the test's files, but shares its loopback."""

import socket


class Gate:
    """Closed at first. `wait` is a line of bash for the job; `is_open` is a condition."""

    def __init__(self):
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.is_open = f"(: </dev/tcp/127.0.0.1/{self._socket.getsockname()[1]}) 2>/dev/null"
        self.wait = f"until {self.is_open}; do sleep 0.2; done"

    def open(self):
        self._socket.listen(128)

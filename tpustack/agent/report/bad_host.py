"""Failures that another machine may not have, and the evidence that would be deleted with this one."""

from __future__ import annotations

import contextlib

from tpustack.agent.host import Failure, under_root
from tpustack.agent.report.log import Log

LIBTPU_LOGS = "/tmp/tpu_logs"
TAIL_BYTES = 4000


class BadHost(Failure):
    """The host does not work. The supervisor tries another machine, without counting against maxRestarts."""


def copy_libtpu_log(log: Log) -> None:
    """Add the end of libtpu's most serious log to the host's own. The short names are links to the newest files."""
    for level in ("ERROR", "WARNING", "INFO"):
        path = under_root(LIBTPU_LOGS) / f"tpu_driver.{level}"
        with contextlib.suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - TAIL_BYTES))
            tail = file.read(TAIL_BYTES)
            log.say(f"the end of {LIBTPU_LOGS}/{path.name}:")
            log.feed(tail.rstrip() + b"\n")
            return

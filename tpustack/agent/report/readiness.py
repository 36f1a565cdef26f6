"""Hosts can boot while their TPU is still being created, and Google may replace one before it is ready."""

from __future__ import annotations

import contextlib
import time

from tpustack.agent.host import Host
from tpustack.cloud.api import ApiError
from tpustack.record.assignment import Assignment
from tpustack.record.attempt import Attempt, Phase
from tpustack.record.buckets import Record
from tpustack.record.reports import PREPARING, Heartbeat

PATIENCE_TICKS = 5


def wait_until_ready(record: Record[Assignment], heartbeat: Record[Heartbeat], attempt: Attempt, host: Host) -> None:
    """Return once the supervisor has seen the machine up. From then on it is billed, and all its limits apply.

    The assignment of an attempt that waits changes at every tick. If it does not, the supervisor is down, and the job
    goes ahead under the backstop alone. The heartbeats tell a supervisor that cannot see the machine that it is there.
    """
    if attempt.phase is not Phase.WAITING:
        return
    last, changed_at = None, time.time()
    while time.time() - changed_at < PATIENCE_TICKS * host.tick:
        with contextlib.suppress(ApiError):
            now = time.time()
            heartbeat.put(Heartbeat(now, PREPARING, "waiting for the machine to be ready", now))
        time.sleep(host.beat)
        with contextlib.suppress(ApiError):
            assignment = record.get_or_none()
            if assignment and assignment.ends_the_wait_of(attempt):
                return
            if assignment != last:
                last, changed_at = assignment, time.time()

"""Hosts can boot while their TPU is still being created, and Google may replace one before it is ready."""

from __future__ import annotations

import contextlib
import time

from tpustack.agent.host import Host
from tpustack.cloud.api import ApiError
from tpustack.record.attempt import Attempt, Phase
from tpustack.record.buckets import RunFolder
from tpustack.record.reports import PREPARING, Heartbeat

PATIENCE_TICKS = 5


def wait_until_ready(run: RunFolder, attempt: Attempt, host: Host) -> None:
    """Return once the supervisor has seen the machine up. From then on it is billed, and all its limits apply.

    The status of a run that waits changes at every tick. If it does not, the supervisor is down, and the job goes
    ahead under the backstop alone. The heartbeats tell a supervisor that cannot see the machine that it is there.
    """
    heartbeat = run.worker(attempt.number, host.worker).heartbeat
    waited, changed_at = None, time.time()
    while attempt.phase is Phase.WAITING and time.time() - changed_at < PATIENCE_TICKS * host.tick:
        with contextlib.suppress(ApiError):
            now = time.time()
            heartbeat.put(Heartbeat(now, PREPARING, "waiting for the machine to be ready", now, since=host.started_at))
        time.sleep(host.beat)
        with contextlib.suppress(ApiError):
            status = run.status.get_or_none()
            if status and len(status.history.attempts) >= attempt.number:
                attempt = status.history.attempts[attempt.number - 1]
                if status.history.waited != waited:
                    waited, changed_at = status.history.waited, time.time()

"""The Cloud Run function's entry point. Cloud Scheduler calls it each minute."""

from __future__ import annotations

import os

from tpustack.cloud import metadata
from tpustack.supervisor.tick import Supervisor
from tpustack.supervisor.timeouts import Timeouts


def tick(request: object) -> dict[str, bool]:
    api = metadata.attached_api(tries=2)  # the next tick is the retry
    supervisor = Supervisor(api, os.environ["CONTROL_BUCKET"], Timeouts(metadata.tick_seconds()))
    return {"at_rest": supervisor.tick()}

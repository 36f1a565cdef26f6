"""Asking the supervisor for a tick now, so that a person need not wait for the next minute."""

import contextlib

from tpustack.cloud.api import ApiError
from tpustack.spec.experiment import Experiment
from tpustack.workspace.connection import Connection


def wake_supervisor(stack: Experiment, connection: Connection) -> None:
    """If this is refused, the next scheduled tick does the same work."""
    job = f"projects/{stack.project}/locations/{stack.control_region}/jobs/{stack.names.base}-tick"
    with contextlib.suppress(ApiError):
        connection.api.call("POST", "cloudscheduler", f"/v1/{job}:run", body={})

"""Deletes a stack's disk at `destroy`, but only when a host has said that all its files are also elsewhere."""

import time

from tpustack.record.buckets import Results
from tpustack.workspace.connection import Connection


def is_spare(results: Results, stack: str, was_blank: bool) -> bool:
    """The last host that had the disk decides. One that was lost has said nothing, so the disk stays."""
    statuses = results.statuses(stack) if results.store.describe() else []
    attempts = [(status.id, attempt) for status in statuses for attempt in status.history.attempts]
    for run_id, attempt in sorted(attempts, key=lambda each: -each[1].lease.opened_at):
        host = results.run(run_id).worker(attempt.number, 0)
        claim = host.claim.get_or_none()
        if claim.has_disk if claim else attempt.started:
            record = host.exit.get_or_none()
            return bool(record and record.disk_is_spare)
    return was_blank


def delete(connection: Connection, path: str) -> None:
    """Returns once it is gone, so that the next `up` does not take it over."""
    api, address, deadline = connection.api, f"/compute/v1/{path}", time.time() + connection.timeouts.delete
    if api.find("compute", address):
        api.call("DELETE", "compute", address)
    while api.find("compute", address):
        if time.time() > deadline:
            raise TimeoutError(f"The disk {path} is still there. Run `pulumi destroy` again later.")
        time.sleep(connection.timeouts.poll)

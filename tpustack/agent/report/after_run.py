"""What a host reports while `keepAlive` holds its machine: its last use, its NAT traffic, and its disk."""

from __future__ import annotations

import os
import time
from dataclasses import replace

from tpustack.agent import contract, logins
from tpustack.agent.host import Host
from tpustack.agent.report import disk, gauges
from tpustack.agent.report.nat_meter import NatMeter
from tpustack.agent.report.usage import is_busy
from tpustack.cloud.api import Api
from tpustack.cloud.storage import Store
from tpustack.record.buckets import Results
from tpustack.record.ledger import Ledger
from tpustack.record.plan import Request


class AfterRun:
    """It adds to the attempt's last heartbeat, whose other fields stay as the job left them."""

    def __init__(self, api: Api, host: Host, ledger: Ledger, request: Request) -> None:
        number = len(ledger.runs[request.id].attempts)
        own = Results(Store(api, ledger.bucket)).run(request.id).worker(number, host.worker)
        self._host, self._heartbeat, self._exit = host, own.heartbeat, own.exit
        self._may_be_spare = host.has_disk
        self._kind, self._env = contract.device_kind(request), {**os.environ, **request.job.env}
        self._nat = NatMeter(api, print) if ledger.limits and ledger.limits.nat_price else None
        self._interval, self._due_at = host.beat, time.time() + host.beat
        self._reported_bytes = self._count_bytes()  # the meter counts from its first reading

    def report_if_due(self) -> None:
        """Raises ApiError."""
        now = time.time()
        if now < self._due_at:
            return
        self._due_at = now + self._interval
        self._watch_disk()
        is_in_use = logins.note_use(is_busy(gauges.devices(self._kind, self._env)))
        new_bytes = self._count_bytes() - self._reported_bytes
        if (is_in_use or new_bytes) and (last := self._heartbeat.get_or_none()):
            used_at = now if is_in_use else last.used_at
            self._heartbeat.put(replace(last, used_at=used_at, nat_bytes=last.nat_bytes + new_bytes))
            self._reported_bytes += new_bytes

    def _watch_disk(self) -> None:
        """The user may write to a disk that the attempt has called spare."""
        if self._may_be_spare and not disk.is_spare(self._host):
            if (record := self._exit.get_or_none()) and record.disk_is_spare:
                self._exit.put(replace(record, disk_is_spare=False))
            self._may_be_spare = False

    def _count_bytes(self) -> int:
        if self._nat is None:
            return 0
        self._nat.sample()
        return self._nat.bytes

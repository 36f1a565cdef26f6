"""Samples a host's usage while its job runs."""

from __future__ import annotations

import contextlib
import shutil
import time
from typing import Mapping

from tpustack.agent import logins
from tpustack.agent.host import Host
from tpustack.agent.report import gauges
from tpustack.cloud.api import ApiError
from tpustack.record.buckets import Record
from tpustack.record.reports import Usage, UsageHistory

IDLE_BELOW_PERCENT = 0.5
MOST_POINTS = 1000


def is_busy(devices: gauges.Devices) -> bool:
    return max(devices.duty_cycles, default=0) >= IDLE_BELOW_PERCENT


class Sampler:
    def __init__(self, host: Host, kind: str, env: Mapping[str, str], history: Record[UsageHistory]) -> None:
        self._host, self._kind, self._env, self._history = host, kind, env, history
        self.latest: Usage | None = None
        self.idle_seconds = 0.0
        self._idle_since: float | None = None
        self._started_at, self._saved_at, self._ticks = time.time(), 0.0, gauges.cpu_ticks()
        self._points: list[tuple[float, dict[str, float]]] = []
        self._samples, self._stride = 0, 1

    def sample(self) -> None:
        devices, now = gauges.devices(self._kind, self._env), time.time()
        is_idle = bool(devices.duty_cycles) and not is_busy(devices)
        logins.note_use(is_busy(devices))
        self._idle_since = (self._idle_since or now) if is_idle else None
        self.idle_seconds = now - (self._idle_since or now)
        self.latest = self._usage(devices)
        self._keep(now - self._started_at, self.latest)
        if now - self._saved_at >= self._host.tick:
            self.save()

    def save(self) -> None:
        points = list(self._points)
        if self._host.worker or not points:
            return
        names = dict.fromkeys(name for _, shares in points for name in shares)
        series = {name: [shares.get(name) for _, shares in points] for name in names}
        with contextlib.suppress(ApiError):
            self._history.put(UsageHistory([round(seconds, 1) for seconds, _ in points], series))
            self._saved_at = time.time()

    def _usage(self, devices: gauges.Devices) -> Usage:
        earlier, self._ticks = self._ticks, gauges.cpu_ticks()
        busy, total = (new - old for new, old in zip(self._ticks, earlier))
        duty_cycles, disk = devices.duty_cycles, shutil.disk_usage(self._host.storage)
        memory_used, memory_total = gauges.memory()
        return Usage(
            duty_cycle_percent=round(sum(duty_cycles) / len(duty_cycles), 1) if duty_cycles else None,
            accelerator_memory_bytes=int(sum(devices.memory_used)) if devices.memory_used else None,
            accelerator_memory_total_bytes=int(sum(devices.memory_total)) or None,
            cpu_percent=round(100 * busy / total, 1) if total > 0 else None,
            memory_bytes=memory_used,
            memory_total_bytes=memory_total,
            disk_bytes=disk.used,
            disk_total_bytes=disk.used + disk.free,  # without the blocks that only root may use
        )

    def _keep(self, seconds: float, usage: Usage) -> None:
        """A long run keeps every second point, then every fourth, and so on."""
        if self._samples % self._stride == 0:
            self._points.append((seconds, usage.percentages()))
        self._samples += 1
        if len(self._points) > MOST_POINTS:
            self._points, self._stride = self._points[::2], 2 * self._stride

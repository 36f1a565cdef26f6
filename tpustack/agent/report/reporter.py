"""Heartbeats, and what hosts of one pod need to know of each other."""

from __future__ import annotations

import contextlib
import json
import math
import threading
import time
from pathlib import Path
from typing import Any, Callable

from tpustack.agent.host import POLL_SECONDS, Host
from tpustack.agent.report.log import Log
from tpustack.agent.report.nat_meter import NatMeter
from tpustack.agent.report.usage import Sampler
from tpustack.cloud.api import ApiError
from tpustack.record.buckets import WorkerFolder
from tpustack.record.reports import FINISHING, PREPARING, WORKING, Heartbeat, Kept

METRICS_TAIL_BYTES = 64 << 10
MOST_METRICS = 40
COUNTERS = ("step", "total_steps", "steps_per_second")  # these are calculated with, so they must be numbers


class Reporter:
    def __init__(self, host: Host, workers: list[WorkerFolder], log: Log) -> None:
        self.host, self.workers, self.log = host, workers, log
        self.phase, self.doing, self.started = PREPARING, "booting", False
        self.failed_at: float | None = None
        self.advice = ""
        self.kept: Kept | None = None
        self.metrics_worker = host.worker  # the host that writes metrics.jsonl; only worker 0's metrics are shown
        self.sampler: Sampler | None = None  # from the job's start
        self.nat: NatMeter | None = None  # None for a host that has an external address
        self._first_step: tuple[float, float] | None = None
        self._lock = threading.Lock()

    def step(self, doing: str, phase: str | None = None) -> None:
        self.doing, self.phase = doing, phase or self.phase
        self.started |= phase == WORKING
        self.log.begin(doing)

    def beat(self) -> None:
        """A beat that fails is made up for by the next."""
        with self._lock, contextlib.suppress(ApiError):
            now = time.time()
            progress_at = now if self.phase == FINISHING else self.log.progress_at
            metrics = self._metrics(now) if self.started else {}
            beat = Heartbeat(
                at=now,
                phase=self.phase,
                doing=self.doing,
                progress_at=progress_at,
                started=self.started,
                failed_at=self.failed_at,
                metrics=metrics,
                tail=self.log.tail(),
                warnings=list(self.log.warnings),
                advice=self.advice,
                kept=self.kept,
                usage=self.sampler.latest if self.sampler else None,
                idle_seconds=self.sampler.idle_seconds if self.sampler and self.phase == WORKING else 0.0,
                nat_bytes=self.nat.bytes if self.nat else 0,
            )
            self.workers[self.host.worker].heartbeat.put(beat)
            self.log.flush()

    def meet(self, pause: Callable[[float], None]) -> None:
        """Wait until every host is ready. jax.distributed waits only five minutes, and installs can differ by more."""
        self.beat()
        for worker in self._others().values():
            while not (beat := _heartbeat(worker)) or beat.phase == PREPARING:
                pause(POLL_SECONDS / 2)

    def blame(self, pause: Callable[[float], None]) -> tuple[int | None, bool]:
        """After a failure here: the host that went silent, if any, and whether another failed first."""
        assert self.failed_at
        unheard, deadline = self._others(), time.time() + max(self.host.tick, 8)
        while unheard and time.time() < deadline:
            for index, worker in list(unheard.items()):
                beat = _heartbeat(worker)
                if beat and beat.failed_at and beat.failed_at < self.failed_at:
                    return None, True
                with contextlib.suppress(ApiError):
                    if (beat and beat.at > self.failed_at) or worker.exit.get_or_none():
                        del unheard[index]
            pause(self.host.beat / 4)
        return min(unheard, default=None), False

    def _others(self) -> dict[int, WorkerFolder]:
        return {index: worker for index, worker in enumerate(self.workers) if index != self.host.worker}

    def _metrics(self, now: float) -> dict[str, Any]:
        if self.metrics_worker != self.host.worker and (beat := _heartbeat(self.workers[self.metrics_worker])):
            return beat.metrics
        metrics = latest_metrics(self.host.model / "metrics.jsonl")
        if "step" in metrics and "steps_per_second" not in metrics:
            if not self._first_step or metrics["step"] < self._first_step[1]:
                self._first_step = (now, metrics["step"])
            if metrics["step"] > self._first_step[1]:
                metrics["steps_per_second"] = (metrics["step"] - self._first_step[1]) / (now - self._first_step[0])
        return metrics


def _heartbeat(worker: WorkerFolder) -> Heartbeat | None:
    try:
        return worker.heartbeat.get_or_none()
    except ApiError:
        return None


def latest_metrics(path: Path) -> dict[str, Any]:
    """The last value of each number in the file's last lines. NaN and the infinities become text."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - METRICS_TAIL_BYTES))
            lines = file.read(METRICS_TAIL_BYTES).splitlines()[-10:]
    except OSError:
        return {}
    found: dict[str, Any] = {}
    for line in lines:
        with contextlib.suppress(ValueError, AttributeError, OverflowError):
            for name, value in json.loads(line).items():
                if type(value) in (int, float) and abs(value) < 1e300:
                    found[name[:80]] = value
                elif type(value) is float and not math.isfinite(value) and name not in COUNTERS:
                    found[name[:80]] = json.dumps(value)
    return dict(list(found.items())[:MOST_METRICS])

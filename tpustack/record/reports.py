"""What a host says of itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

PREPARING, READY, WORKING, FINISHING = "preparing", "ready", "working", "finishing"
CANCELLED = "cancelled"  # an exit's outcome: another host, or the supervisor, ended the attempt
NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # how JSON holds these numbers


@dataclass(frozen=True)
class Claim:
    """Written once, so an agent that finds one knows that its host was restarted."""

    token: str


@dataclass(frozen=True)
class Heartbeat:
    at: float
    phase: str
    doing: str
    progress_at: float  # the last new log line, metric or file
    started: bool = False
    failed_at: float | None = None
    metrics: dict[str, Any] = field(default_factory=dict)  # numbers, and the texts in NOT_FINITE
    tail: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    advice: str = ""  # the likely cause, if the attempt stalls or fails
    since: float | None = None  # when this host's agent started


@dataclass(frozen=True)
class Exit:
    at: float
    outcome: str  # SUCCEEDED, FAILED, INTERRUPTED or CANCELLED
    reason: str = ""
    retryable: bool = True
    tail: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    bad_host: bool = False  # the host's devices or metadata failed, and not the job
    idle: bool = False  # the host has nothing more to write, and can take another attempt

"""What the ledger knows about a stack's candidates, and about files that have left the home region."""

from __future__ import annotations

from dataclasses import dataclass, field

from tpustack.record.plan import HOME


@dataclass(frozen=True)
class Cooling:
    """A candidate's last answer. Until its time is over, the other candidates come first."""

    answer: str
    at: float
    until: float
    permanent: bool = False
    short_lives: int = 0  # its machines in a row that were lost within minutes


@dataclass(frozen=True)
class RunFiles:
    """Where a run's snapshots and checkpoints are, and what it costs to copy them."""

    bucket: str = HOME  # holds the current ones
    copies: list[str] = field(default_factory=list)  # other regions' buckets that may hold older ones
    egress_cost: float = 0.0
    size: int = 0  # the bytes that a region without any of them would need
    measured_after: int = 0  # the attempt after which `size` was measured
    quotes: dict[str, float] = field(default_factory=dict)  # by bucket, the USD for what it still lacks
    finished: bool = False  # the job has succeeded, and the results are not at home yet
    progress: str = ""  # of the copy that is under way, or why it fails
    failing_since: float | None = None  # since when that copy has made no progress
    paused_until: dict[str, float] = field(default_factory=dict)  # by bucket, after a copy to it has failed


@dataclass(frozen=True)
class InputSize:
    """What it costs to copy the code, an input or the run that `resumeFrom` names."""

    size: int
    plan_generation: int  # a later plan may have other data at the same address
    quotes: dict[str, float] = field(default_factory=dict)  # by bucket, the USD for what it still lacks


@dataclass(frozen=True)
class PartialCopy:
    """Where Cloud Storage continues the copy of a large object."""

    token: str
    done: int


def copied_input(bucket: str, name: str) -> str:
    """The name of an input's object in another region's bucket."""
    return f"inputs/{bucket}/{name}"

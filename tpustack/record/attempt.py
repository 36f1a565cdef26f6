"""One try at a run, and the lease of the machine that it runs on."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from tpustack.record.candidate import NO_CANDIDATE, Candidate

NO_CAPACITY, NO_QUOTA, NOT_OFFERED, NOT_ALLOWED = "no capacity", "no quota", "not offered", "not allowed"
TEMPORARY = "temporary"


@dataclass(frozen=True)
class Refusal:
    """Why the cloud made no machine."""

    message: str
    permanent: bool  # waiting will not help
    cause: str = ""


class LeasePhase(enum.Enum):
    REQUESTED = "requested"  # the machine has not been up yet
    BILLING = "billing"
    STOPPED = "stopped"  # it is lost or being deleted, and no longer billed
    RELEASED = "released"  # it is known to be gone, or another attempt has it


@dataclass
class Lease:
    """One attempt's time with a machine, from the request to the deletion, or from one hand-over to the next.

    It is billed from `unbilled_to` to `billed_to`.
    """

    slot: str
    epoch: str
    hourly: float
    opened_at: float
    unbilled_to: float
    grant: str = ""
    chips: int = 0

    # The candidate. It changes while requests are refused.
    candidate: Candidate = NO_CANDIDATE
    kind: str = ""
    bucket: str = ""
    chosen_at: float = 0.0
    shape: str = ""
    script: str = ""
    slices: int = 1

    # The last request
    by_pulumi: bool = False
    requested_at: float | None = None
    operation: str | None = None
    refusal: Refusal | None = None
    seen: bool = False  # it has shown in a listing
    in_queue: bool = False  # when last seen, it was waiting for capacity

    # The bill
    booted_at: float | None = None
    up_at: float | None = None  # the last time that the machine was known to be up
    billed_to: float | None = None
    repriced: float = 0.0  # USD: what the time before a change of price cost more, or less, than at `hourly`
    stopped: bool = False

    # Hand-overs
    reused: bool = False  # the machine came from another attempt
    reusable: bool = False
    offered_at: float | None = None  # since when a run has waited for this attempt's hosts to finish
    handed_over: bool = False

    # The end
    hold_until: float | None = None  # keepAlive
    deleted_at: float | None = None  # when a delete was accepted, or the backstop fired
    delete_error: str = ""
    delete_refused_at: float | None = None  # the first of the refusals in a row
    released: bool = False

    @property
    def phase(self) -> LeasePhase:
        if self.released:
            return LeasePhase.RELEASED
        if self.booted_at is None:
            return LeasePhase.REQUESTED
        return LeasePhase.STOPPED if self.stopped else LeasePhase.BILLING

    @property
    def accelerator(self) -> str:
        return self.candidate.accelerator

    @property
    def size(self) -> str:
        """For people."""
        return self.accelerator + f" in {self.slices} slices" * (self.slices > 1)

    @property
    def zone(self) -> str:
        return self.candidate.zone

    @property
    def is_answered(self) -> bool:
        """False while the last request may still bring a machine that has not been seen."""
        refused = self.refusal is not None and self.refusal.cause != TEMPORARY
        return refused or self.seen or self.booted_at is not None

    @property
    def seconds(self) -> float:
        return 0.0 if self.booted_at is None else self._span

    @property
    def seconds_in_doubt(self) -> float:
        """For how long the machine may have been up without our knowing. This is not charged."""
        return self._span if self.booted_at is None else 0.0

    @property
    def cost(self) -> float:
        return self.seconds * self.hourly / 3600 + self.repriced

    @property
    def _span(self) -> float:
        return 0.0 if self.billed_to is None else max(0.0, self.billed_to - self.unbilled_to)


class Phase(enum.Enum):
    WAITING = "waiting"  # for the machine to be up
    PREPARING = "preparing"  # the hosts boot, install and check their devices
    WORKING = "working"  # the job has started
    HOLDING = "holding"  # it has ended, and keepAlive holds the machine
    OFFERED = "offered"  # it has ended, and another run gets the machine once the hosts have saved their files
    RELEASING = "releasing"  # it has ended, and the machine is to be deleted
    COLLECTING = "collecting"  # the machine is gone, but its hosts' last reports could not be read yet
    DONE = "done"


@dataclass
class Attempt:
    number: int
    lease: Lease
    heard: list[float | None]  # for each host, the time of its last heartbeat
    started: bool = False
    ended_at: float | None = None
    outcome: str | None = None
    reason: str = ""
    reports_unread: bool = False
    awaits_copy: bool = False  # the job may not start until its files are in the lease's bucket
    idle_seconds: float = 0.0  # for how long all its accelerators are known to have done no work
    nat_cost: float = 0.0  # USD, for what its hosts have exchanged with the internet

    @property
    def phase(self) -> Phase:
        if self.ended_at is None:
            if self.lease.booted_at is None:
                return Phase.WAITING
            return Phase.WORKING if self.started else Phase.PREPARING
        if not self.lease.released and self.lease.offered_at is not None:
            return Phase.OFFERED
        if not self.lease.released:
            return Phase.RELEASING if self.lease.hold_until is None else Phase.HOLDING
        return Phase.COLLECTING if self.reports_unread else Phase.DONE

    @property
    def open(self) -> bool:
        return self.ended_at is None

    @property
    def wants_machine(self) -> bool:
        return self.open or self.phase in (Phase.HOLDING, Phase.OFFERED)

    @property
    def hosts(self) -> int:
        return len(self.heard)

    def shows_copy_for(self, awaiting: Attempt) -> bool:
        """An old status can show the same attempt with an earlier candidate, which needed no copy."""
        return (self.number, self.lease.bucket) == (awaiting.number, awaiting.lease.bucket) and not self.awaits_copy

"""One way to rent a run's machine. It goes unchanged from the stack file to the driver and the lease."""

from __future__ import annotations

from dataclasses import dataclass

ON_DEMAND, SPOT, FLEX_START, RESERVED = "on-demand", "spot", "flex-start", "reserved"
TPU_API, COMPUTE_API = "tpu", "compute"


@dataclass(frozen=True)
class Candidate:
    accelerator: str  # the name of one slice, such as v5e-16
    zone: str
    provisioning: str
    api: str

    @property
    def name(self) -> str:
        """For people, and as a key in JSON."""
        return f"{self.accelerator} {self.provisioning} {self.zone}"

    def __str__(self) -> str:
        return self.name


NO_CANDIDATE = Candidate("", "", "", "")  # of a lease whose record does not say what was rented

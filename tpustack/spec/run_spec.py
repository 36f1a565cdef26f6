"""One run of a stack: its settings, and the machine that follows from them."""

import math
from dataclasses import dataclass, field

from tpustack.spec import sweep
from tpustack.spec.builtins import Builtin
from tpustack.spec.catalog import prices, runtimes
from tpustack.spec.catalog.accelerators import COMPUTE_API, TPU_API, Accelerator
from tpustack.spec.names import region_of
from tpustack.spec.settings import FLEX_START, ON_DEMAND, RESERVED, SPOT, Settings

REHEARSAL_ZONE = "us-central1-b"
BOOT_DISK_GB = 100
SYSTEM_GB = 25  # of a boot disk, for the image and the job's environment


def zone_of(settings: Settings) -> str:
    return settings.zone or REHEARSAL_ZONE


def provisioning_of(settings: Settings) -> str:
    """Of one candidate."""
    if settings.provisioning == (FLEX_START,):
        return FLEX_START
    return SPOT if settings.spot else RESERVED if settings.reserved else ON_DEMAND


def api_of(settings: Settings, accelerator: Accelerator) -> str:
    return (settings.api or accelerator.generation.apis[0]) if accelerator.generation else COMPUTE_API


def image_of(settings: Settings, accelerator: Accelerator, tensorflow: str | None) -> str:
    """Raises ValueError, about the TensorFlow version."""
    on_compute = accelerator.generation and api_of(settings, accelerator) == COMPUTE_API
    return (runtimes.compute_image if on_compute else runtimes.image)(accelerator, tensorflow)


def framework_of(settings: Settings) -> str | None:
    """None where only the job's own requirements can tell."""
    if settings.tf_version:
        return "tensorflow"
    return settings.framework or ("jax" if settings.workload else None)


@dataclass(frozen=True)
class RunSpec:
    settings: Settings  # the stack's, with this run's swept values and its first candidate in them
    values: sweep.Values = field(default_factory=dict)
    stands_for: str | None = None  # the pod that a rehearsal replaced with a smaller one
    others: tuple[
        "RunSpec", ...
    ] = ()  # its other candidates; the runs of a sweep share them, so their params are not its
    stage: str = ""

    @property
    def candidates(self) -> tuple["RunSpec", ...]:
        return (self, *self.others)

    def by_accelerator(self) -> list["RunSpec"]:
        """The first candidate for each accelerator."""
        found: dict[str, RunSpec] = {}
        for each in self.candidates:
            found.setdefault(each.accelerator.name, each)
        return list(found.values())

    @property
    def candidate(self) -> str:
        return f"{self.accelerator.name} {self.provisioning} {self.zone}"

    @property
    def provisioning(self) -> str:
        return provisioning_of(self.settings)

    @property
    def grant(self) -> str:
        """The name of the line of `trc` that it would draw on."""
        return f"{self.accelerator.family} {self.provisioning} {self.zone}"

    @property
    def accelerator(self) -> Accelerator:
        assert self.settings.accelerator, "a valid stack with a job has an accelerator"
        return self.settings.accelerator.times(self.settings.slices)

    @property
    def api(self) -> str:
        return api_of(self.settings, self.accelerator)

    @property
    def machine_type(self) -> str:
        """As its API names it."""
        accelerator = self.accelerator
        return accelerator.api_name if self.api == TPU_API else self.settings.machine_type or accelerator.machine_type

    @property
    def needs_allowlist(self) -> bool:
        return self.accelerator.family == "tpu7x" and self.provisioning in (SPOT, FLEX_START)

    @property
    def has_assumed_price(self) -> bool:
        """Whether the catalogue lacks its TPU's price in its region."""
        known = prices.CHIP_HOUR.get(self.accelerator.family, {self.region: 0})
        is_listed = self.region in known or self.provisioning == FLEX_START
        return not (is_listed or self.settings.trc or self.settings.hourly_price is not None)

    @property
    def may_wait(self) -> bool:
        """Whether Google holds its request until there is capacity."""
        is_group = self.api == COMPUTE_API and self.accelerator.hosts > 1
        return self.settings.queued or self.provisioning == FLEX_START or self.settings.slices > 1 or is_group

    @property
    def zone(self) -> str:
        return zone_of(self.settings)

    @property
    def region(self) -> str:
        return region_of(self.zone)

    @property
    def framework(self) -> str | None:
        return framework_of(self.settings)

    @property
    def image(self) -> str:
        return self.settings.runtime_version or image_of(self.settings, self.accelerator, self.settings.tf_version)

    @property
    def builtin(self) -> Builtin | None:
        if not self.settings.workload:
            return None
        return Builtin(self.settings.workload, self.accelerator, self.framework or "jax", bool(self.stands_for))

    @property
    def writes_disk(self) -> bool:
        """A disk that several hosts have at once is read-only for all."""
        shared_by_runs = bool(self.settings.sweep) and self.settings.max_parallel > 1
        return self.accelerator.hosts == 1 and not shared_by_runs

    @property
    def room_for_data(self) -> float:
        """In bytes. An existing disk's is only known on the machine, which checks again."""
        disk = self.settings.disk
        if disk and self.writes_disk:
            return disk.size_gb * 2**30 * 0.97 if disk.size_gb else math.inf
        boot_disk_gb = self.settings.boot_disk_gb or BOOT_DISK_GB
        return max(boot_disk_gb - SYSTEM_GB, 1) * 2**30

    @property
    def list_price(self) -> float:
        if self.provisioning == FLEX_START:
            return prices.flex_start_hourly(self.accelerator)
        return prices.hourly(self.accelerator, self.region, self.settings.machine_type)

    @property
    def price(self) -> float:
        """What an hour of its machine counts for."""
        if self.settings.trc:
            return 0.0
        return self.list_price if self.settings.hourly_price is None else self.settings.hourly_price

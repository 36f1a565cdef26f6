"""What the user asked for. Pulumi writes it; the supervisor and the agent carry it out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from tpustack.record.environment import Environment
from tpustack.record.messages import Notify

NODE, QUEUED, INSTANCE = "node", "queued", "instance"  # the kinds of the first release, for programs that name them
CONTROL_KEY, SLOT_KEY = "tpustack-control", "tpustack-slot"  # in a machine's metadata
HOME = ""  # stands for the results bucket, where the bucket of another region could be named


@dataclass(frozen=True)
class StageLimits:
    """The limits that a stage may set for its own runs."""

    max_duration: float
    max_wait: float
    max_restarts: int
    stall_timeout: float | None
    idle_timeout: float | None = None


@dataclass(frozen=True)
class Limits:
    """Times are seconds and money is USD. None means no limit."""

    max_duration: float
    max_cost: float | None
    max_wait: float
    max_restarts: int
    stall_timeout: float | None
    keep_alive: float
    max_parallel: int | None = None
    reserve: float = 0.0  # the part of max_cost that is kept for a sweep's machines to be deleted in
    chips: dict[str, int] = field(default_factory=dict)  # the most at once, by the name of their grant
    ends_at: float | None = None  # shortly before that grant expires
    max_egress: float | None = None  # None: runs stay in the home region
    egress_prices: dict[str, dict[str, float]] = field(default_factory=dict)  # for a GiB, from one bucket to another
    reuse_machines: bool = False
    stages: dict[str, StageLimits] = field(default_factory=dict)
    idle_timeout: float | None = None

    def of_stage(self, stage: str) -> Limits:
        return replace(self, **vars(self.stages[stage])) if stage in self.stages else self


@dataclass(frozen=True)
class Slot:
    """A fixed machine name. A second machine in it is refused by the cloud itself."""

    kind: str  # that of a driver in machines/
    project: str
    zone: str
    name: str
    backstop: str  # the full name of the Scheduler job that deletes this slot's machine

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """Two slots that agree in this hold the same machine."""
        return self.kind, self.project, self.zone, self.name


@dataclass(frozen=True)
class Machine:
    """One of a run's candidates."""

    accelerator: str
    hosts: int
    hourly: float  # at the on-demand price, which is what limits are counted in
    body: dict[str, Any]  # the Node or Instance, as the REST API takes it
    kind: str | None = None  # of the slots that can hold it; None: any
    grant: str = ""
    chips: int = 0
    zone: str = ""  # empty: that of its slot
    provisioning: str = ""
    bucket: str = HOME  # where its hosts read and write bulk data
    shape: str = ""  # a digest of what is rented, and where
    script: str = ""  # a digest of the startup script, which names the agent
    slices: int = 1

    @property
    def candidate(self) -> str:
        return f"{self.accelerator} {self.provisioning} {self.zone}"


@dataclass(frozen=True)
class Input:
    name: str  # empty for the unnamed one
    url: str  # gs:// or https://
    stream: bool = False
    sha256: str | None = None
    size: int | None = None  # of an https:// file, if its server said


@dataclass(frozen=True)
class Job:
    run: str
    code: str | None  # the archive's name in the results bucket
    device_kind: str
    device_count: int
    python: str | None = None
    framework: str | None = None
    framework_version: str | None = None
    locks: list[str] = field(default_factory=list)  # a built-in's requirements files, within the code
    packages: list[str] = field(default_factory=list)
    setup: str | None = None
    apt: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)  # variable -> the secret version's full name
    params: dict[str, Any] = field(default_factory=dict)
    inputs: list[Input] = field(default_factory=list)
    resume_from: str | None = None  # a run in the same bucket
    environment: Environment = field(default_factory=Environment)


@dataclass(frozen=True)
class Request:
    id: str
    job: Job
    machine: Machine
    rehearsal: bool = False
    others: list[Machine] = field(default_factory=list)  # the candidates after `machine`, in order
    jobs: dict[str, Job] = field(default_factory=dict)  # for their other accelerators, without `params`
    input_bytes: int = 0  # the code and the data that another region needs
    stage: str = ""
    after: list[str] = field(default_factory=list)  # the runs of the earlier stages

    @property
    def machines(self) -> list[Machine]:
        return [self.machine, *self.others]

    def machine_for(self, candidate: str) -> Machine:
        return next((each for each in self.others if each.candidate == candidate), self.machine)

    def without_others(self) -> Request:
        """As it is kept with the results."""
        return replace(self, others=[])

    def on(self, machine: Machine) -> Request:
        """The request with only that candidate."""
        job = replace(self.jobs.get(machine.accelerator, self.job), params=self.job.params)
        return Request(self.id, job, machine, self.rehearsal)


@dataclass(frozen=True)
class Variant:
    """A run of a sweep, as what sets it apart from another. A whole request has several kilobytes."""

    id: str
    like: int  # a place in the plan's `runs`
    params: dict[str, Any]


@dataclass(frozen=True)
class LedgerSeed:
    """What a ledger starts from. The plan has a copy, so that the supervisor can rebuild a ledger that is lost."""

    stack: str
    bucket: str
    slots: list[Slot]


@dataclass(frozen=True)
class Plan:
    epoch: str  # the Guard that this plan belongs to
    limits: Limits
    runs: list[Request]
    pulumi_launches: bool  # whether a run's first machine is Pulumi's to create
    variants: list[Variant] = field(default_factory=list)  # if there are any, `runs` are only their patterns
    seed: LedgerSeed | None = None
    supervisor_url: str = ""  # a host calls it when it is done, and need not wait for the next tick
    notify: Notify | None = None

    @classmethod
    def of(cls, epoch: str, limits: Limits, requests: list[Request], pulumi_launches: bool) -> Plan:
        if len(requests) == 1:
            return cls(epoch, limits, requests, pulumi_launches)
        patterns: list[Request] = []
        variants = []
        for request in requests:
            pattern = replace(request, id="", job=replace(request.job, params={}))
            if pattern not in patterns:
                patterns.append(pattern)
            variants.append(Variant(request.id, patterns.index(pattern), request.job.params))
        shared = {
            name: value
            for name, value in requests[0].job.params.items()
            if all(name in each.params and repr(each.params[name]) == repr(value) for each in variants)  # 1 is not 1.0
        }
        return cls(
            epoch,
            limits,
            [replace(each, job=replace(each.job, params=shared)) for each in patterns],
            pulumi_launches,
            [replace(each, params={n: v for n, v in each.params.items() if n not in shared}) for each in variants],
        )

    def requests(self) -> dict[str, Request]:
        """By id, in the order in which they are to start."""

        def whole(variant: Variant) -> Request:
            pattern = self.runs[variant.like]
            job = replace(pattern.job, params={**pattern.job.params, **variant.params})
            return replace(pattern, id=variant.id, job=job)

        return {request.id: request for request in [whole(each) for each in self.variants] or self.runs}


@dataclass(frozen=True)
class Index:
    """A stack's current runs. It is kept with the results, so that commands still find them after `destroy`."""

    runs: list[str]
    swept: list[str] = field(default_factory=list)  # the names in `sweep`
    values: list[list[Any]] = field(default_factory=list)  # theirs, for each run
    control: str = ""  # the control bucket, which the stack file no longer tells once its region was edited
    stages: list[str] = field(default_factory=list)  # each run's, if the stack has stages

    def runs_of(self, stage: str) -> list[str]:
        """A stack without stages has one, whose name is empty."""
        return [run for run, own in zip(self.runs, self.stages or [""] * len(self.runs)) if own == stage]

    def values_by_run(self) -> dict[str, dict[str, Any]]:
        return {run: dict(zip(self.swept, values)) for run, values in zip(self.runs, self.values)}


@dataclass(frozen=True)
class Command:
    action: str  # "stop" or "retry"
    run: str
    at: float
    endings: int  # how often the run had ended when the user asked, so that a repeated command acts once
    fresh: bool = False
    others: dict[str, int] = field(default_factory=dict)  # more runs, each with its `endings`
    previous: bool = False

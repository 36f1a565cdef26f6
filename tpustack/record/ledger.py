"""What has happened. The supervisor and the Guard write the ledger; a run's status is its public copy."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Iterable

from tpustack.record import codec
from tpustack.record.attempt import Attempt, Phase
from tpustack.record.lease import Lease
from tpustack.record.messages import Message, Notify
from tpustack.record.places import Cooling, InputSize, PartialCopy, RunFiles
from tpustack.record.plan import Index, LedgerSeed, Limits, Place, Plan, Request, Slot
from tpustack.record.reports import Usage
from tpustack.record.search import Readings, Search
from tpustack.record.spending import MonthStart, Spending, Use, month_of
from tpustack.record.ticket import LIMITS_OF_THE_POOL, Ticket, Turns

WAITING, STARTING, RUNNING, RECOVERING = "waiting", "starting", "running", "recovering"
SUCCEEDED, FAILED, STALLED, LIMIT, STOPPED = "succeeded", "failed", "stalled", "limit", "stopped"
PRUNED = "pruned"  # ended early by `search`
FAILURES = frozenset({FAILED, STALLED, LIMIT, STOPPED})
ENDED = FAILURES | {SUCCEEDED, PRUNED}
INTERRUPTED = "interrupted"  # an attempt's outcome, never a run's state
_AT_HOME = RunFiles()


@dataclass
class Run:
    id: str
    state: str = WAITING
    reason: str = ""
    advice: str = ""
    tail: list[str] = field(default_factory=list)  # the last lines of the host that ended it
    attempts: list[Attempt] = field(default_factory=list)
    waited: float = 0.0
    failures: int = 0  # the job's own, which count against maxRestarts
    bad_hosts: int = 0  # machines in a row that failed before the job started
    refusals: int = 0  # permanent refusals in a row
    endings: int = 0
    fresh_from: int = 0  # snapshots of earlier attempts than this are not restored
    previous_from: int = 0  # this attempt resumes from the snapshot before the last
    resumes_on_up: bool = False
    limit: str = ""  # the setting that ended it, if its state is LIMIT or its search's metric never appeared
    warnings: list[str] = field(default_factory=list)
    likely_cause: str = ""  # from the hosts; it replaces the general advice if the run ends badly
    metrics: dict[str, float] = field(default_factory=dict)  # the last that worker 0 reported
    not_finite: dict[str, str] = field(default_factory=dict)  # the metrics that JSON cannot hold as numbers
    result: str | None = None  # the text of result.json, if the run has succeeded and it is short
    saved_nothing: bool = False  # it has succeeded without a file
    tracked_files: RunFiles | None = None  # None unless the run may change its region
    stage: str = ""
    awaited_stage: str = ""  # the earlier stage that has to succeed first
    held_up: bool = False  # that stage has ended badly, so nothing happens until the user acts
    usage: Usage | None = None  # the last that worker 0 reported
    search: Search | None = None  # its request's, so that a reader of the status can rank it
    readings: Readings | None = None
    is_spared: bool = False  # the user has continued it after it was pruned
    best_runs: dict[str, str] = field(default_factory=dict)  # by earlier stage with a search, the run that it reads
    owner: str = ""
    created_at: float | None = None
    ended_at: float | None = None  # the last time that it ended
    values: dict[str, Any] = field(default_factory=dict)  # its own, in the sweep that it was created for
    ticket: Ticket | None = None  # of a run that was submitted to a pool
    month_start: MonthStart | None = None  # of such a run

    @classmethod
    def of(cls, request: Request, created_at: float, values: dict[str, Any] | None = None) -> Run:
        """A new run. Its command, parameters and commit stay in its request, as they can be long."""
        owner = request.provenance.owner if request.provenance else ""
        return cls(request.id, stage=request.stage, owner=owner, created_at=created_at, values=values or {})

    @property
    def submission(self) -> str:
        return self.ticket.submission if self.ticket else ""

    def limits_within(self, stack: Limits) -> Limits:
        return self.ticket.limits.within(stack) if self.ticket and self.ticket.limits else stack.of_stage(self.stage)

    @property
    def is_paused(self) -> bool:
        """It has reached a limit of its pool, and goes on by itself when that is raised or the month turns."""
        return self.ticket is not None and self.state == LIMIT and self.limit in LIMITS_OF_THE_POOL

    @property
    def use(self) -> Use:
        return Use(self.cost, sum(each.lease.seconds * max(each.lease.chips, 1) for each in self.attempts))

    @property
    def certain_use(self) -> Use:
        """Without what is presumed of a machine that cannot be seen, which a later look may take back."""
        leases = [each.lease for each in self.attempts]
        presumed_cost = sum(each.cost - each.counted_cost for each in leases)
        return Use(self.cost - presumed_cost, sum(each.counted_seconds * max(each.chips, 1) for each in leases))

    @property
    def files(self) -> RunFiles:
        return self.tracked_files or _AT_HOME

    def note_files(self, **changes: Any) -> None:
        self.tracked_files = replace(self.files, **changes)

    @property
    def seconds(self) -> float:
        return sum(attempt.lease.seconds for attempt in self.attempts)

    @property
    def cost(self) -> float:
        return sum(attempt.lease.cost + attempt.nat_cost for attempt in self.attempts)

    @property
    def current(self) -> Attempt | None:
        """The attempt that may still have a machine."""
        return self.attempts[-1] if self.attempts and not self.attempts[-1].lease.released else None

    @property
    def open_attempt(self) -> Attempt | None:
        """The attempt that has not ended. It has a machine, or a slot in which to ask for one."""
        return attempt if (attempt := self.current) and attempt.open else None

    @property
    def phase(self) -> Phase | None:
        """That of the last attempt."""
        return self.attempts[-1].phase if self.attempts else None

    @property
    def is_over(self) -> bool:
        """It has ended, and nothing more will happen to its machine or its files."""
        is_at_home = not (self.files.bucket or self.files.copies or self.files.finished)
        return self.state in ENDED and self.phase in (None, Phase.DONE) and is_at_home

    @property
    def began_at(self) -> float:
        """When its first attempt was opened, or the first after `retry --fresh`. Its files are all newer."""
        own = [attempt for attempt in self.attempts if attempt.number >= self.fresh_from] or self.attempts
        return own[0].lease.opened_at if own else 0.0

    @property
    def has_started(self) -> bool:
        """Whether the job has ever been started, which shows that its set-up works."""
        return any(attempt.started for attempt in self.attempts)

    @property
    def has_own_work(self) -> bool:
        """Whether the job has been started, and `retry --fresh` has not discarded that since."""
        return any(attempt.started and attempt.number >= self.fresh_from for attempt in self.attempts)


@dataclass(frozen=True)
class LastJob:
    at: float
    submission: str


@dataclass(frozen=True)
class Past:
    """The sums over the runs that have left the ledger. Each one's history is in its status."""

    runs: int = 0
    seconds: float = 0.0
    cost: float = 0.0
    egress_cost: float = 0.0
    spending: Spending = field(default_factory=Spending)
    last_jobs: dict[str, LastJob] = field(default_factory=dict)  # by owner, of the submitted runs among them

    def plus(self, run: Run) -> Past:
        egress_cost, spending = self.egress_cost + run.files.egress_cost, self.spending
        if start := run.month_start:
            spending = spending.plus(start.month, run.owner, run.use.minus(start.used))
        last_jobs, known = self.last_jobs, self.last_jobs.get(run.owner)
        if run.ticket and not (known and known.at > (run.created_at or 0)):
            last_jobs = {**last_jobs, run.owner: LastJob(run.created_at or 0, run.submission)}
        return Past(self.runs + 1, self.seconds + run.seconds, self.cost + run.cost, egress_cost, spending, last_jobs)

    def minus(self, run: Run) -> Past:
        """A job can write its own status, so no sum may fall below zero."""
        left = (self.seconds - run.seconds, self.cost - run.cost, self.egress_cost - run.files.egress_cost)
        (seconds, cost, egress_cost), spending = (max(each, 0.0) for each in left), self.spending
        if start := run.month_start:
            spending = spending.minus(start.month, run.owner, run.use.minus(start.used))
        return Past(max(self.runs - 1, 0), seconds, cost, egress_cost, spending, self.last_jobs)

    def spending_with(self, runs: Iterable[Run], now: float) -> dict[str, Use]:
        """By owner, what the submitted runs have used this month."""
        month = month_of(now)
        found = self.spending.of_month(month)
        for run in runs:
            if run.month_start and run.month_start.month == month:
                found[run.owner] = found.get(run.owner, Use()).plus(run.use.minus(run.month_start.used))
        return found


@dataclass
class Ledger:
    stack: str
    epoch: str
    bucket: str
    slots: list[Slot]
    runs: dict[str, Run] = field(default_factory=dict)
    past: Past = Past()
    limits: Limits | None = None  # the plan's, kept so that they hold while the plan cannot be read
    format: int = codec.FORMAT  # that it had when it was read; with 1, an earlier release's supervisor is in charge
    is_rebuilt: bool = False  # by a tick, which could only take the epoch of the plan that it found
    closed: bool = False
    retired: bool = False  # the statuses now belong to the next ledger, which may be in another region
    ticked_at: float | None = None
    plan_generation: int = 0  # of the last plan that a tick acted on
    plan_seen_at: float | None = None
    trouble: str = ""  # what the last tick could not see
    arming_trouble: str = ""
    delete_trouble: str = ""  # about machines that no lease knows of
    obeyed: list[str] = field(default_factory=list)
    index: Index | None = None  # the plan's, kept like its limits

    home: Place | None = None  # where an empty slot rests
    kinds: list[str] = field(default_factory=list)  # of all the machines that its plans have named
    zones: list[str] = field(default_factory=list)  # of those machines
    uses: list[str] = field(default_factory=list)  # as in its seed

    # Only for a pool
    pool: str = ""  # the start of its runs' ids
    turns: Turns | None = None

    # Only for a stack with `notify`
    notify: Notify | None = None  # the plan's, kept like its limits
    outbox: list[Message] = field(default_factory=list)
    told: dict[str, float] = field(default_factory=dict)  # when each thing was last said that must not be repeated
    webhook_trouble: str = ""

    # Only for a stack that has several candidates
    cooling: dict[str, Cooling] = field(default_factory=dict)  # by candidate
    stocked: list[str] = field(default_factory=list)  # the other regions' buckets in use
    inputs: dict[str, InputSize] = field(default_factory=dict)  # by name
    unpriced_since: float | None = None  # since when some files have been waiting to be measured
    listing_trouble: str = ""  # why they could not be
    copying_turn: str = ""  # one tick at a time copies between regions; this changes as a turn begins or ends
    copying_until: float = 0.0
    copied_at: float = 0.0  # the last time that a turn got anything done
    partial_copies: dict[str, PartialCopy] = field(default_factory=dict)

    @property
    def seed(self) -> LedgerSeed:
        return LedgerSeed(self.stack, self.bucket, self.slots, self.kinds, self.uses)

    @property
    def has_several_places(self) -> bool:
        """Whether a slot may have moved, and so may have left a machine behind."""
        return len(self.kinds) > 1 or len(self.zones) > 1

    def note_places(self, kinds: Iterable[str], zones: Iterable[str]) -> None:
        self.kinds = sorted({*self.kinds, *kinds, *(slot.kind for slot in self.slots)})
        self.zones = sorted({*self.zones, *zones, *(slot.zone for slot in self.slots)})

    def take_seed(self, seed: LedgerSeed) -> None:
        """Gain its slots and their backstops. A slot that is there already stays in its place."""
        places = {slot.name: slot.place for slot in self.slots}
        declared = [slot.at(places.get(slot.name, slot.place)) for slot in seed.slots]
        self.slots = list({slot.name: slot for slot in (*self.slots, *declared)}.values())
        self.home, self.uses = seed.slots[0].place, seed.uses
        self.note_places(seed.kinds, [self.home.zone])

    def follows(self, plan: Plan) -> bool:
        """Whether its supervisor starts that plan's runs. If not, an `up` or a `destroy` did not finish."""
        return not self.closed and (plan.epoch, plan.format) == (self.epoch, self.format)

    @property
    def spans_regions(self) -> bool:
        return bool(self.stocked or (self.limits and self.limits.max_egress))

    @property
    def egress_cost(self) -> float:
        return self.past.egress_cost + sum(run.files.egress_cost for run in self.runs.values())

    @property
    def cost(self) -> float:
        return self.past.cost + sum(run.cost for run in self.runs.values())

    def spending(self, now: float) -> dict[str, Use]:
        return self.past.spending_with(self.runs.values(), now)

    def holders(self) -> dict[str, tuple[Run, Attempt]]:
        """By slot, the attempts that may still have a machine."""
        return {attempt.lease.slot: (run, attempt) for run in self.runs.values() if (attempt := run.current)}

    def last_leases(self) -> dict[str, Lease]:
        """By slot, the newest lease of this Guard that is also its run's last."""
        leases = [run.attempts[-1].lease for run in self.runs.values() if run.attempts]
        leases.sort(key=lambda lease: lease.opened_at)
        return {lease.slot: lease for lease in leases if lease.epoch == self.epoch}

    def holder(self, slot: str) -> tuple[Run, Attempt] | None:
        return self.holders().get(slot)


@dataclass(frozen=True)
class Board:
    """The public copy of a ledger's runs in one object, so that a thousand of them take one read."""

    runs: dict[str, Run] = field(default_factory=dict)
    behind: list[str] = field(default_factory=list)  # runs whose own status has yet to be written
    index: Index | None = None  # which of them the stack file names
    past: Past = Past()

    def spending(self, now: float) -> dict[str, Use]:
        return self.past.spending_with(self.runs.values(), now)


@dataclass(frozen=True)
class BoardIndex:
    """The board, for a reader that does not need its runs."""

    index: Index | None = None


@dataclass(frozen=True)
class Status:
    id: str
    stack: str
    state: str
    reason: str
    advice: str
    attempts: int
    machine_seconds: float
    cost: float
    history: Run  # seeds the next ledger, which is how limits survive `destroy`

    @classmethod
    def of(cls, stack: str, run: Run) -> Status:
        seconds, cost = round(run.seconds, 1), round(run.cost, 4)
        return cls(run.id, stack, run.state, run.reason, run.advice, len(run.attempts), seconds, cost, run)

    @property
    def settled(self) -> bool:
        """The run has ended or is held up, and its machine is gone or held on purpose."""
        is_over = self.state in ENDED or self.history.held_up
        return is_over and self.history.phase not in (Phase.RELEASING, Phase.OFFERED)

"""Which deployed runs hold paid work that a new plan would give up. Nothing here makes a call."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tpustack.record.attempt import Attempt
from tpustack.record.ledger import ENDED, FAILED, LIMIT, STALLED, SUCCEEDED, Run
from tpustack.record.plan import Request

FREE_SECONDS, FREE_DOLLARS = 15 * 60, 10.0  # up to this much, an edit simply starts a new run


@dataclass(frozen=True)
class Work:
    """A deployed run, and what it has done."""

    request: Request
    run: Run
    has_saved: bool = False
    gets_more_room: bool = False  # a limit has ended it, and this `up` raises that limit
    continues: "Work | None" = None  # the run that `onChange: resume` started it from

    @property
    def id(self) -> str:
        return self.request.id

    def lineage(self) -> Iterator["Work"]:
        """This run, and then those that it continues."""
        work: Work | None = self
        while work:
            yield work
            work = work.continues

    @property
    def last_saved(self) -> "Work | None":
        return next((each for each in self.lineage() if each.has_saved), None)

    @property
    def is_unfinished(self) -> bool:
        """Whether it is live, or could be resumed and the user has not stopped it."""
        if self.run.state == FAILED:  # an edit is the usual answer to that, and without files it loses nothing
            return self.last_saved is not None
        return self.run.state not in ENDED or self.run.state in (STALLED, LIMIT) or self.run.resumes_on_up


@dataclass(frozen=True)
class Loss:
    work: Work
    seconds: float
    dollars: float


def at_stake(deployed: Sequence[Work], wanted: Sequence[Request]) -> list[Loss]:
    """`deployed` are the runs of one stage, or of a stack without stages."""
    staying = {request.id for request in wanted}
    continued = {request.job.resume_from for request in wanted}
    is_replaced = not any(each.id in staying for each in deployed)
    has_more_to_do = any(each.request.stage or each.is_unfinished for each in deployed)
    losses = [
        _loss(each, continued)
        for each in deployed
        if each.id not in staying and each.id not in continued
        if each.is_unfinished or (each.run.state == SUCCEEDED and is_replaced and has_more_to_do)
    ]
    losses = [each for each in losses if each.seconds or each.dollars]
    is_long = any(each.seconds > FREE_SECONDS for each in losses)
    is_costly = sum(each.dollars for each in losses) > FREE_DOLLARS
    # `status` has promised that a run resumes when its limit is raised, so then its size does not matter.
    is_promised = any(each.work.gets_more_room for each in losses)
    return losses if is_long or is_costly or is_promised else []


def _loss(work: Work, continued: Collection[str | None]) -> Loss:
    seconds = dollars = 0.0
    for each in work.lineage():
        if each.id in continued:
            break
        for attempt in each.run.attempts:
            share = _share_before_the_end(attempt)
            seconds, dollars = seconds + share * attempt.lease.seconds, dollars + share * attempt.lease.cost
    return Loss(work, seconds, dollars)


def _share_before_the_end(attempt: Attempt) -> float:
    """The time of `keepAlive` is paid for, but it is no work."""
    lease = attempt.lease
    if attempt.ended_at is None or not lease.seconds:
        return 1.0
    since_the_boot = attempt.ended_at - (lease.booted_at or attempt.ended_at)
    less_the_rest = lease.seconds - (lease.watched_at - attempt.ended_at)
    return min(max(since_the_boot, less_the_rest, 0) / lease.seconds, 1.0)  # either is too small after a blind spell

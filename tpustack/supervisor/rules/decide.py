"""The supervisor's rules. Nothing here reads a clock or makes a call: a tick is a function of what it observed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from tpustack.machines.driver import UNKNOWN
from tpustack.record.attempt import Phase
from tpustack.record.ledger import ENDED, INTERRUPTED, LIMIT, Ledger, Run
from tpustack.record.plan import Command, Limits, Plan, Request
from tpustack.record.ticket import LIMITS_OF_THE_POOL
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor.notify import outbox
from tpustack.supervisor.notify.news import MessageWriter
from tpustack.supervisor.observation import Observation
from tpustack.supervisor.regions.egress import Egress
from tpustack.supervisor.regions.outcome import follow_moves
from tpustack.supervisor.rules import allowances, commands, past, search, submissions, transitions
from tpustack.supervisor.rules.budget import Budget
from tpustack.supervisor.rules.follow import Follower
from tpustack.supervisor.rules.stages import follow_stages
from tpustack.supervisor.rules.verdict import Verdict
from tpustack.supervisor.slots.actions import Actions, SlotManager
from tpustack.supervisor.slots.candidates import Chooser
from tpustack.supervisor.slots.placement import Placement
from tpustack.supervisor.slots.turns import Queue

SHOWN_TROUBLES = 3
_NOTHING_ALLOWED = Limits(max_duration=0, max_cost=None, max_wait=0, max_restarts=0, stall_timeout=None, keep_alive=0)


@dataclass(frozen=True)
class Decision:
    ledger: Ledger
    actions: Actions  # what to do once that ledger has been stored
    requests: dict[str, Request] = field(default_factory=dict)  # the plan's, or those that a pool has admitted
    finished: dict[str, int] = field(default_factory=dict)  # the submissions to delete, each with its generation


def decide(before: Ledger, seen: Observation, timeouts: Timeouts) -> Decision:
    """Edits none of its arguments."""
    now = max(seen.now, before.ticked_at or 0)
    elapsed = now - (before.ticked_at or now)
    if elapsed > timeouts.silence:  # an outage of the supervisor is not waiting
        elapsed = timeouts.tick
    before = past.with_returning(before, seen.returning or {})
    ledger = replace(before, runs={run.id: transitions.editable(run) for run in before.runs.values()})
    ledger.slots, ledger.cooling = list(before.slots), dict(before.cooling)
    plan = _take_plan(ledger, seen, now)
    requests = plan.requests() if plan else {}
    if ledger.pool and seen.returning is not None:
        requests = submissions.take_in(ledger, seen.queue, plan.pool if plan else None, now)
    placement = Placement(ledger, now, timeouts)
    seen = replace(seen, slots=placement.as_far_as_known(seen.slots))

    follower = Follower(ledger, seen, timeouts, now, elapsed)
    follower.claim_late_machines()
    for run in ledger.runs.values():
        if run.current:
            follower.follow(run, requests.get(run.id))
        elif run.phase is Phase.COLLECTING:
            follower.collect(run)

    allowances.follow_month(ledger, before, now)
    budget = _budget(ledger, plan, requests, now, timeouts)
    retries = submissions.retries(seen.queue)
    _admit(ledger, requests, budget, retries)
    if plan or ledger.closed:  # a plan that cannot be read ends nothing
        _dismiss(ledger, requests, now)
    elif seen.commands is not None and now - (ledger.plan_seen_at or now) > timeouts.boot:
        _dismiss_waiting(ledger, now)
    if seen.commands is not None and seen.returning is not None:
        commands.obey(ledger, {**seen.commands, **retries}, now, knows_plan=plan is not None)
    if ledger.spans_regions and (plan or ledger.closed):
        follow_moves(ledger, requests, now, elapsed, timeouts)
    if ledger.limits:
        for run in ledger.runs.values():
            _enforce(run, budget, requests, ledger)
    if seen.returning is not None:  # or else the runs may not have the plan's search yet
        search.follow(ledger, seen.slots, now)
    affordable = _keep_to_the_grant(ledger, requests, budget)
    follow_stages(ledger, requests)

    queue = Queue(ledger, affordable, now, timeouts) if plan and plan.pool else None
    actions = SlotManager(
        ledger,
        seen.slots,
        queue.in_order() if queue else affordable,
        budget,
        timeouts,
        elapsed,
        pulumi_launches=bool(plan and plan.pulumi_launches),
        chooser=Chooser(ledger, Egress(ledger, requests), now),
        placement=placement,
        actions=Actions(strays=seen.strays or []),
        queue=queue,
    ).manage()
    unseen = [view.machine.detail for view in seen.slots.values() if view.machine.state == UNKNOWN]
    ledger.trouble = "; ".join(list(dict.fromkeys(unseen + seen.troubles))[:SHOWN_TROUBLES])
    ledger.ticked_at = now
    if ledger.notify:
        outbox.add(ledger, MessageWriter(before, ledger, requests, now, timeouts).gather(), now)
    else:
        ledger.outbox, ledger.webhook_trouble = [], ""
    past.let_go(ledger, before, seen.published, timeouts)
    return Decision(ledger, actions, requests, submissions.finished(ledger, seen.queue) if queue else {})


def _take_plan(ledger: Ledger, seen: Observation, now: float) -> Plan | None:
    """Its limits hold at once. Its runs wait until it is known which of them have been here before."""
    plan = seen.plan
    if plan is None or ledger.closed:
        return None
    ledger.limits, ledger.notify, ledger.plan_seen_at = plan.limits, plan.notify, now
    ledger.pool = plan.pool.prefix if plan.pool else ""
    if seen.returning is None:
        return None
    ledger.plan_generation, ledger.index = seen.plan_generation, plan.index
    places = {machine.place for machine in plan.machines}
    ledger.note_places((place.kind for place in places), (place.zone for place in places))
    return plan


def _budget(ledger: Ledger, plan: Plan | None, requests: dict[str, Request], now: float, timeouts: Timeouts) -> Budget:
    limits, holders = ledger.limits or _NOTHING_ALLOWED, ledger.holders().values()
    leases = [attempt.lease for _, attempt in holders]
    prices = [lease.hourly for lease in leases] + [each.hourly for each in (plan.machines if plan else ())]
    granted = [run.id for run, attempt in holders if attempt.lease.grant]
    granted += (each.id for each in requests.values() if limits.chips and any(one.grant for one in each.machines))
    at_once = min(len(ledger.slots), limits.max_parallel or len(ledger.slots))
    return Budget(
        limits=limits,
        now=now,
        spent=ledger.cost,
        hourly=max(prices, default=0) * max(at_once, len(leases)),
        in_doubt=sum(lease.seconds_in_doubt * lease.hourly for lease in leases) / 3600,
        allowances=allowances.of_runs(ledger, requests, now, timeouts),
        granted=frozenset(granted),
    )


def _admit(ledger: Ledger, requests: dict[str, Request], budget: Budget, retries: dict[str, Command]) -> None:
    """Start the runs that the plan names. A limit that is raised by a retry is left to that retry."""
    retried = submissions.endings_named(command for name, command in retries.items() if name not in ledger.obeyed)
    values = ledger.index.values_by_run() if ledger.index and requests.keys() - ledger.runs.keys() else {}
    for run_id, request in requests.items():
        if run_id not in ledger.runs:
            ledger.runs[run_id] = Run.of(request, budget.now, values.get(run_id))
        run = ledger.runs[run_id]
        search.take(run, request.search)
        if run.resumes_on_up:
            transitions.reopen(run, "resumed by `pulumi up`")
        elif run.state == LIMIT and not run.files.finished and (run_id, run.endings) not in retried:
            reached = budget.exceeded(run)
            if reached is None or (run.is_paused and reached.setting not in LIMITS_OF_THE_POOL):
                transitions.reopen(run, "the budget has room again" if run.is_paused else "its limit was raised")


def _dismiss(ledger: Ledger, requests: dict[str, Request], now: float) -> None:
    """End the runs that the plan does not name."""
    for run in ledger.runs.values():
        if run.id not in requests:
            transitions.end_hold(run)
            if run.state not in ENDED:
                has_left = run.ticket and run.held_up and not ledger.closed
                transitions.end(run, transitions.LEFT_THE_QUEUE if has_left else transitions.BY_STACK, now)


def _dismiss_waiting(ledger: Ledger, now: float) -> None:
    """An `up` or a `destroy` has died and left no plan, so nothing can be asked for or copied. Other runs go on."""
    for run in ledger.runs.values():
        can_go_on = run.phase in (Phase.PREPARING, Phase.WORKING) and not run.attempts[-1].awaits_copy
        if run.state not in ENDED and not can_go_on and not run.files.finished:
            transitions.end(run, transitions.BY_STACK, now)


def _keep_to_the_grant(ledger: Ledger, requests: dict[str, Request], budget: Budget) -> dict[str, Request]:
    """A run that a grant could take goes on there when its money is spent. Returns what each run can afford."""
    affordable = dict(requests)
    for run in (ledger.runs[run_id] for run_id in sorted(budget.granted & requests.keys())):
        if budget.dollars_for(run) > 0:
            continue
        free = [each for each in requests[run.id].machines if each.grant]
        affordable[run.id] = replace(requests[run.id], machines=free) if free else requests[run.id]
        if run.current and not run.current.lease.grant:
            transitions.end_hold(run)
            if run.current.open:
                transitions.recover(run, Verdict(INTERRUPTED, "the money for paid machines is spent"), budget.now)
    return affordable


def _enforce(run: Run, budget: Budget, requests: dict[str, Request], ledger: Ledger) -> None:
    held_until = run.current.lease.hold_until if run.current else None
    if run.state in ENDED and held_until is None:
        return
    reached = budget.exceeded(run)
    if held_until is not None and (reached or budget.now >= held_until):
        transitions.end_hold(run)
    if reached and run.state not in ENDED and not run.files.finished:
        reason = f"{reached.sentence} ({reached.setting})"
        if reached.setting == "maxWait" and run.reason:
            reason += f"; {run.reason}"
        advice = reached.advice
        if reached.setting == "maxWait" and run.id in requests:
            egress = Egress(ledger, requests)
            if barred := [each for each in requests[run.id].machines if not egress.allows(run, each.bucket)]:
                reason += f"; {barred[0].candidate.zone} was not tried, as maxEgress cannot pay for the copy"
                advice = "Raise `maxEgress` and run `pulumi up`. Then `tpustack retry`."
            elif obstacle := max(egress.obstacle(run, each.bucket) for each in requests[run.id].machines):
                reason += f"; another region was not tried, because {obstacle}"
        transitions.end(run, Verdict(LIMIT, reason, advice), budget.now, reached.setting)

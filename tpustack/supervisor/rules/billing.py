"""What a lease has cost. Only timestamps are stored, so a tick that runs twice charges once.

A machine is billed from the last moment at which it was known not to be up, to the first at which it is known to be
down. When the supervisor could not watch it, its hosts' reports and the backstop narrow that time.
"""

from __future__ import annotations

from tpustack.machines.driver import CREATING, IN_QUEUE, LOST, UNKNOWN, UP
from tpustack.machines.fleet import DRIVERS
from tpustack.record.attempt import Attempt, Lease
from tpustack.record.ledger import INTERRUPTED
from tpustack.record.plan import Machine, Slot
from tpustack.record.timeouts import Timeouts
from tpustack.supervisor.observe import Reports, SlotView

MOST_NAT_BYTES = 2**60  # a job can write any number into its heartbeat


def charge_nat(attempt: Attempt, reports: Reports, price: float) -> None:
    """`price` is for a GiB. The sum never falls, although a heartbeat may go missing."""
    counts = [min(max(beat.nat_bytes, 0), MOST_NAT_BYTES) for beat in reports.heartbeats if beat]
    attempt.nat_cost = max(attempt.nat_cost, sum(counts) / 2**30 * price)


def reprice(lease: Lease, machine: Machine) -> None:
    """The time so far keeps its price, and the rest gets the plan's."""
    lease.repriced += lease.seconds * (lease.hourly - machine.hourly) / 3600
    lease.hourly, lease.grant, lease.chips = machine.hourly, machine.grant, machine.chips


def charge(lease: Lease, slot: Slot, view: SlotView, now: float, timeouts: Timeouts) -> None:
    state = view.machine.state
    if lease.booted_at is None:
        booted = _has_booted(lease, slot, view, now, timeouts)
        if booted is None:
            lease.billed_to = now  # in doubt
            _note_backstop(lease, view, lease.unbilled_to, now)
            return
        if not booted:
            lease.unbilled_to, lease.billed_to, lease.deleted_at = now, None, None
            return
        _start_bill(lease, view.reports, now, timeouts)
    elif not lease.repriced and (boot := _earliest_boot(view.reports, timeouts)) <= lease.booted_at:
        lease.unbilled_to = max(lease.unbilled_to, boot)  # its hosts had not yet reported when it was first seen
        lease.up_at = lease.up_at and max(lease.up_at, boot)

    # A machine that restarts goes through its first states again.
    if state in (UP, CREATING, IN_QUEUE) or view.machine.is_partly_up:
        lease.up_at = lease.billed_to = now
        lease.stopped, lease.deleted_at = False, None
        return
    if not lease.stopped:
        last_seen = lease.up_at or lease.billed_to or lease.unbilled_to  # the first release stored no `up_at`
        _note_backstop(lease, view, last_seen, now)
        lease.up_at = min(max(last_seen, _last_report(view.reports)), now)
        lease.stopped, lease.billed_to = state != UNKNOWN, now
    _narrow(lease, view.reports, timeouts)


def settle(lease: Lease, reports: Reports, timeouts: Timeouts) -> None:
    """Correct the bill of a machine that went while its hosts' reports could not be read."""
    if lease.booted_at is None and lease.billed_to is not None:
        if _reported(lease, reports) or _was_on_its_way(lease):
            _start_bill(lease, reports, lease.billed_to, timeouts)
        else:
            lease.billed_to = None
    lease.stopped = True
    _narrow(lease, reports, timeouts)


def _start_bill(lease: Lease, reports: Reports | None, now: float, timeouts: Timeouts) -> None:
    lease.booted_at = now
    lease.unbilled_to = lease.up_at = max(lease.unbilled_to, min(_earliest_boot(reports, timeouts), now))


def _narrow(lease: Lease, reports: Reports | None, timeouts: Timeouts) -> None:
    """End the bill earlier, if there is evidence that the machine went down before the supervisor noticed."""
    if lease.billed_to is None or reports is None:
        return
    alive_at = max(lease.up_at or lease.unbilled_to, _last_report(reports))
    goes_down_whole = not lease.kind or DRIVERS[lease.kind].goes_down_whole
    if lease.stopped and goes_down_whole and _went_down_mid_job(reports):
        lease.billed_to = min(lease.billed_to, alive_at + timeouts.tick)
    elif lease.deleted_at is not None and alive_at <= lease.deleted_at + timeouts.tick:
        lease.billed_to = min(lease.billed_to, lease.deleted_at + timeouts.tick)


def _has_booted(lease: Lease, slot: Slot, view: SlotView, now: float, timeouts: Timeouts) -> bool | None:
    """None while that cannot be told."""
    machine, operation = view.machine, view.operation
    if machine.state in (UP, IN_QUEUE, CREATING):  # hosts may run before their machine is up, but are not billed
        return machine.state == UP
    if machine.refusal or lease.refusal or (operation and operation.refusal):
        return False
    if machine.state == LOST or _reported(lease, view.reports):
        return True
    if machine.state == UNKNOWN:
        return None
    if operation and (not operation.done or DRIVERS[slot.kind].create_ends_with_machine):
        return operation.done
    if now - lease.unbilled_to <= timeouts.handover:  # too short a time for it to come and go unseen
        return False
    return None if view.reports is None else _was_on_its_way(lease)


def _was_on_its_way(lease: Lease) -> bool:
    """For a machine that is gone, and whose hosts never reported: it counts, unless it was last seen in the queue or
    nothing shows that it was ever asked for."""
    return not lease.in_queue and (lease.seen or lease.operation is not None)


def _reported(lease: Lease, reports: Reports | None) -> bool:
    return _last_report(reports) >= (lease.requested_at or lease.opened_at)


def _note_backstop(lease: Lease, view: SlotView, since: float, now: float) -> None:
    fires_at = view.backstop.fires_at
    if lease.deleted_at is None and fires_at and since < fires_at < now:
        lease.deleted_at = fires_at


def _earliest_boot(reports: Reports | None, timeouts: Timeouts) -> float:
    starts = [beat.since for beat in reports.heartbeats if beat and beat.since] if reports else []
    return min(starts, default=0) - 2 * timeouts.tick  # the agent starts a little after its host


def _last_report(reports: Reports | None) -> float:
    return max((each.at for each in (*reports.heartbeats, *reports.exits) if each), default=0) if reports else 0


def _went_down_mid_job(reports: Reports) -> bool:
    """A host stops reporting when its job ends, so only one that was cut off tells when the machine went."""
    hosts = zip(reports.heartbeats, reports.exits, strict=True)
    return any(beat and (exit is None or exit.outcome == INTERRUPTED) for beat, exit in hosts)

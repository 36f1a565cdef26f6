"""What a deployed stack's user must know: what puts money at risk, and messages that were not sent."""

import time

from tpustack.formatting import format_duration
from tpustack.machines.fleet import delete_command
from tpustack.record.lease import Lease, LeasePhase
from tpustack.record.ledger import Ledger
from tpustack.record.timeouts import Timeouts
from tpustack.spec.experiment import WEBHOOK_VARIABLE

SHOWN_MACHINES = 3


def refused_delete(lease: Lease) -> str:
    cost = f"It costs ${lease.hourly:,.2f} an hour" + (" once it is up" if lease.booted_at is None else "")
    if lease.phase is LeasePhase.STOPPED:
        cost = "It has stopped, and is not billed"
    return f"The machine {lease.slot} cannot be deleted: {lease.delete_error}. {cost}."


def ledger_warnings(ledger: Ledger | None, timeouts: Timeouts) -> list[str]:
    return [*_of_machines(ledger), *_of_supervisor(ledger, timeouts), *of_webhook(ledger)] if ledger else []


def of_webhook(ledger: Ledger) -> list[str]:
    then = "It is tried again later" if ledger.outbox else "It was given up"
    is_rehearsal = ledger.notify and ledger.notify.rehearsal
    advice = f"Check the URL in {WEBHOOK_VARIABLE if is_rehearsal else 'the secret that notify.webhook names'}."
    return [f"A message was not sent: {ledger.webhook_trouble}. {then}. {advice}"] if ledger.webhook_trouble else []


def _of_machines(ledger: Ledger) -> list[str]:
    leases = {slot: attempt.lease for slot, (_, attempt) in ledger.holders().items() if attempt.lease.delete_error}
    stuck = [slot for slot in ledger.slots if slot.name in leases]
    found = [
        f"{refused_delete(leases[slot.name])} tpustack keeps trying. To delete it by hand: {delete_command(slot)}"
        for slot in stuck[:SHOWN_MACHINES]
    ]
    if len(stuck) > SHOWN_MACHINES:
        hourly = sum(lease.hourly for lease in leases.values())
        found.append(f"In all, {len(stuck)} machines cannot be deleted, at up to ${hourly:,.2f} an hour.")
    if ledger.delete_trouble:
        found.append(f"A machine that belongs to no run cannot be deleted: {ledger.delete_trouble}.")
    return found


def _of_supervisor(ledger: Ledger, timeouts: Timeouts) -> list[str]:
    if not ledger.ticked_at or not ledger.holders():
        return []
    silent = time.time() - ledger.ticked_at
    if silent >= timeouts.silence:
        return [
            f"The supervisor has not ticked for {format_duration(silent)}, so the status is out of date. "
            "`pulumi up --refresh` restores it. Until then, the backstop deletes the machine at its deadline, "
            "and `tpustack stop` does it now."
        ]
    return [f"Warning: {ledger.arming_trouble}."] if ledger.arming_trouble else []

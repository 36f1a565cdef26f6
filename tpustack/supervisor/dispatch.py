"""Which run gets which slot next, within `maxParallel` and the grant's chips."""

from __future__ import annotations

import collections

from tpustack.machines.driver import ABSENT
from tpustack.record.attempt import Phase
from tpustack.record.ledger import ENDED, Ledger, Run
from tpustack.record.plan import Request, Slot
from tpustack.supervisor.observe import SlotView


def dispatch(ledger: Ledger, requests: dict[str, Request], views: dict[str, SlotView]) -> dict[str, Run]:
    """By slot. One whose last machine is still going gets a run too, so that its backstop is ready in time.

    A machine counts against the limits until it is gone.
    """
    limits, holders = ledger.limits, ledger.holders()
    if limits is None:
        return {}
    room = (limits.max_parallel or len(ledger.slots)) - len(holders)
    chips = collections.Counter(limits.chips)
    for _, attempt in holders.values():
        chips[attempt.lease.grant] -= attempt.lease.chips
    free = {
        slot.name: slot for slot in ledger.slots if slot.name not in holders or not holders[slot.name][1].wants_machine
    }
    chosen: dict[str, Run] = {}

    def give(slot: Slot, run: Run) -> bool:
        nonlocal room
        machine, going = requests[run.id].machine, holders.get(slot.name)
        freed_chips = going[1].lease.chips if going and going[1].lease.grant == machine.grant else 0
        more_chips = machine.chips - freed_chips
        if machine.kind not in (None, slot.kind) or room < (0 if going else 1):
            return False
        if machine.grant in limits.chips and more_chips > chips[machine.grant]:
            return False
        room -= 0 if going else 1
        chips[machine.grant] -= max(more_chips, 0)
        chosen[free.pop(slot.name).name] = run
        return True

    planned = [ledger.runs[run_id] for run_id in requests]
    queue = [run for run in planned if run.state not in ENDED and run.phase is not Phase.COLLECTING]
    # A run that has lost its machine goes first, and back to its slot, whose backstop is already set for it.
    for run in queue:
        if run.attempts and run.attempts[-1].lease.slot in free:
            slot = free[run.attempts[-1].lease.slot]
            if run.current or slot.name not in holders:
                give(slot, run)
    placed = {run.id for run in chosen.values()}
    queue = sorted((run for run in queue if not run.current and run.id not in placed), key=lambda run: not run.attempts)
    for slot in sorted(
        free.values(), key=lambda slot: slot.name in holders or views[slot.name].machine.state != ABSENT
    ):
        if room > 0 or (room == 0 and slot.name in holders):
            for index, run in enumerate(queue):
                if give(slot, run):
                    del queue[index]
                    break
    return chosen

"""A stack whose supervisor is of an earlier release, and so reads only format 1.

That supervisor and its agents finish their runs alone. Nothing that they read is written in a later format, unless
the supervisor has stopped working.
"""

import json

from tpustack.cloud.storage import Conflict
from tpustack.record import codec
from tpustack.record.buckets import SWAP_TRIES, Record, Results
from tpustack.record.ledger import ENDED, Ledger, Run
from tpustack.record.timeouts import Timeouts


def wrote(ledger: Ledger | None) -> bool:
    return ledger is not None and ledger.format != codec.FORMAT


def is_in_charge(ledger: Ledger | None, now: float, timeouts: Timeouts) -> bool:
    """Whether such a supervisor still ticks."""
    return ledger is not None and wrote(ledger) and now - (ledger.ticked_at or 0) < timeouts.silence


def live_runs(ledger: Ledger) -> list[Run]:
    """Those that have a machine, or may get one without the user's help."""
    return [run for run in ledger.runs.values() if run.current or (run.state not in ENDED and not run.held_up)]


def is_at_rest(ledger: Ledger, results: Results) -> bool:
    """Whether its supervisor has nothing left to end, copy, send or publish."""
    if live_runs(ledger) or ledger.stocked or ledger.outbox:
        return False
    return all(each.history == ledger.runs.get(each.id, each.history) for each in results.statuses(ledger.stack))


def set_flag(record: Record[Ledger], flag: str) -> None:
    """Sets `closed` or `retired`, and leaves the rest of the ledger as it is stored."""
    for _ in range(SWAP_TRIES):
        content, generation = record.store.read(record.name)
        if content is None:
            return
        try:
            record.store.write(record.name, json.dumps({**json.loads(content), flag: True}).encode(), generation)
        except Conflict:
            continue
        return
    raise Conflict(record.name)

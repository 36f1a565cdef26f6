"""The Guard's inputs in Pulumi's state, and the one rule for when it is replaced.

Replacing the Guard deletes every machine, so that happens only when something that machines use is about to go. A
machine whose own settings have changed is the supervisor's to replace.
"""

import json
from typing import Any

from tpustack.record import codec, migrate
from tpustack.record.plan import LedgerSeed, Slot

Inputs = dict[str, Any]
CLOSED = "closed"


def inputs_of(seed: LedgerSeed, control: str, local: bool, is_closed: bool = False) -> Inputs:
    """`is_closed` says that a delete of the present Guard began and did not finish, so its ledger starts no run."""
    return {
        "local": local,
        "stack": seed.stack,
        "control": control,
        "bucket": seed.bucket,
        "slots": json.dumps(seed.slots, default=vars),
        "kinds": json.dumps(seed.kinds),
        "uses": json.dumps(seed.uses),
        CLOSED: is_closed,
    }


def seed_of(inputs: Inputs) -> LedgerSeed:
    inputs = migrate.guard_inputs(inputs)
    slots = [codec.build(Slot, slot) for slot in json.loads(inputs["slots"])]
    return LedgerSeed(inputs["stack"], inputs["bucket"], slots, json.loads(inputs["kinds"]), json.loads(inputs["uses"]))


def going(olds: Inputs, news: Inputs) -> list[str]:
    """The buckets, networks and disks that the machines may be using, and that the stack no longer has."""
    before, after = ([each["control"], each["bucket"], *seed_of(each).uses] for each in (olds, news))
    return [name for name in before if name not in after]


def replacing(olds: Inputs, news: Inputs) -> list[str]:
    """The inputs because of which the Guard is replaced."""
    if news[CLOSED]:
        return [CLOSED]
    return [key for key in changed(olds, news) if key in ("control", "bucket", "uses")] if going(olds, news) else []


def changed(olds: Inputs, news: Inputs) -> list[str]:
    return [key for key in news if key not in ("__provider", CLOSED) and olds.get(key) != news[key]]

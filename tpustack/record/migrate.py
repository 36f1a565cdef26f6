"""Turns what earlier releases stored, which is format 1, into format 2. No other module knows an old shape.

There is one function for each kind of record that has changed, under the name of its class. It takes the old JSON
object and returns the new one. `codec.load` calls it wherever that kind occurs, for a holder before the records in
it. Keys that are left over are dropped, and missing ones take their defaults.
"""

from __future__ import annotations

from typing import Any, Callable, Dict

Document = Dict[str, Any]

# The shape of these has not changed, so they are still written as format 1. That is how `stop` reaches a supervisor
# of an earlier release.
STILL_FORMAT_1 = frozenset({"Command"})


def _job(old: Document) -> Document:
    return {**old, "environment": old.get("environment") or {}}


def _attempt(old: Document) -> Document:
    """The lease's fields were among the attempt's own."""
    return {**old, "lease": old}


def _refusal(old: Document) -> Document:
    return {**old, "permanent": old["lasting"]}


FROM_FORMAT_1: dict[str, Callable[[Document], Document]] = {
    "Job": _job,
    "Attempt": _attempt,
    "Refusal": _refusal,
}

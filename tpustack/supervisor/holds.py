"""Keeps a job from deleting or replacing the files of a run that is over.

All of a stack's jobs have one account, so IAM cannot tell its runs apart. A hold on an object stops anyone, until it is
released. A run that goes on again loses its holds, as its job must be able to replace its own checkpoints.
"""

from __future__ import annotations

import itertools
import logging
from functools import partial

from tpustack.cloud import parallel
from tpustack.cloud.api import TRANSIENT, ApiError
from tpustack.record.buckets import Results
from tpustack.record.ledger import ENDED, Run

log = logging.getLogger(__name__)
MOST_OBJECTS = 2500  # in a tick; the rest follow in the next


def is_held(run: Run) -> bool:
    """Whether the run is over: neither a machine nor a copy from another region writes to its folder."""
    return run.state in ENDED and not run.current and not run.files.bucket


def needs_a_look(run: Run, published: Run | None) -> bool:
    """For a run that has changed. A live one is looked at in each new state, in case a slow tick has held its files."""
    if not run.attempts:
        return False
    return is_held(run) or published is None or published.state != run.state


def update(results: Results, runs: list[Run]) -> set[str]:
    """Place or release the holds on these runs' objects. Returns the runs that the next tick has to go on with."""
    if not runs:
        return set()
    share = max(MOST_OBJECTS // len(runs), 1)
    found = parallel.each(partial(_wrong_objects, results, share), runs)
    unfinished = {run.id for run, names in zip(runs, found, strict=True) if names is None or len(names) == share}
    changes = [(run, name) for run, names in zip(runs, found, strict=True) for name in names or ()]
    errors = parallel.each(lambda change: _change(results, *change), changes)
    failures = [(run, error) for (run, _), error in zip(changes, errors, strict=True) if error]
    if failures:
        log.warning("%d holds cannot be changed: %s", len(failures), failures[0][1])
    passing = {run.id for run, error in failures if error.status in TRANSIENT}
    refused = {run.id for run, error in failures if error.status not in TRANSIENT}  # some buckets have no holds
    return (unfinished | passing) - refused


def _wrong_objects(results: Results, most: int, run: Run) -> list[str] | None:
    """None if they cannot be listed just now. The request is never held, as `pulumi up` may replace it."""
    folder, wanted = results.run(run.id), is_held(run)
    try:
        items = results.store.listing(folder.prefix)
        names = (item.name for item in items if item.held != wanted and item.name != folder.request.name)
        return list(itertools.islice(names, most))
    except ApiError as error:
        log.warning("cannot list %s: %s", folder.url, error)
        return None if error.status in TRANSIENT else []


def _change(results: Results, run: Run, name: str) -> ApiError | None:
    try:
        results.store.hold(name, is_held(run))
    except ApiError as error:
        return error
    return None

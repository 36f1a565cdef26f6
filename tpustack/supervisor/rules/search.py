"""Ends the runs of a search that are not worth their machine. Edits the decision's own copy of the ledger."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from tpustack.record import ranking
from tpustack.record.attempt import Phase
from tpustack.record.ledger import ENDED, FAILED, SUCCEEDED, Ledger, Run
from tpustack.record.reports import FINISHING
from tpustack.record.search import METRIC_SETTING, MOST_NAMES, MOST_RUNGS, Readings, Search
from tpustack.supervisor.observation import SlotView
from tpustack.supervisor.rules import pruning, transitions
from tpustack.supervisor.rules.verdict import Verdict

NAME_WIDTH = 80
WITHOUT_METRIC = "Correct `search.metric` or the job, and run `pulumi up`. If other runs report it: `tpustack retry`."


def hear(run: Run, reported: Readings) -> None:
    """A job can write its own heartbeat, so only a few plain values get into the ledger."""
    if run.search is None or reported.metric != run.search.metric:
        return
    known = ranking.readings_of(run) or Readings(reported.metric)
    plain = {step: value for step, value in reported.rungs.items() if _is_step(step) and ranking.is_value(value)}
    rungs = dict(itertools.islice((known.rungs | plain).items(), MOST_RUNGS))
    last = reported.last if ranking.is_value(reported.last) else known.last
    names = [name[:NAME_WIDTH] for name in reported.names[:MOST_NAMES]] if last is None else []
    run.readings = Readings(reported.metric, rungs, last, names)


def _is_step(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 30


def follow(ledger: Ledger, views: dict[str, SlotView], now: float) -> None:
    """It goes by the ledger alone, so a search holds while there is no plan, as the limits do."""
    groups: dict[str, tuple[Search, list[Run]]] = {}
    for run in filter(None, map(ledger.runs.get, ledger.index.runs if ledger.index else ())):
        if search := run.search:
            groups.setdefault(search.group, (search, []))[1].append(run)
    for search, runs in groups.values():
        live = [run for run in runs if run.state not in ENDED and not _may_have_finished(run, views)]
        if live and (lack := _lack_of_metric(search, runs, now)):
            for run in live:
                transitions.end(run, lack, now, METRIC_SETTING)
        elif live and search.first_step is not None:
            for run, verdict in pruning.verdicts(search, runs, live):
                transitions.end(run, verdict, now)


def take(run: Run, search: Search | None) -> None:
    """A run that an earlier rule has ended is judged again, as one is that ended at a limit."""
    if run.search is not search and ranking.is_judged_again(run, search):
        transitions.reopen(run, "`search` was changed")
    run.search = search


def _may_have_finished(run: Run, views: dict[str, SlotView]) -> bool:
    """Ending such a run would save nothing, and could cut off the upload of its results.

    A host that is done tells nothing of the others: on some pods, only worker 0 runs the job.
    """
    if run.phase is not Phase.WORKING:
        return run.phase is Phase.COLLECTING or run.files.finished
    reports = views[run.attempts[-1].lease.slot].reports
    if reports is None:
        return True
    hosts = zip(reports.heartbeats, reports.exits, strict=True)
    return any(beat and beat.phase == FINISHING and not exit for beat, exit in hosts)


def _lack_of_metric(search: Search, runs: Collection[Run], now: float) -> Verdict | None:
    """It counts only as a run ends, so `retry` can overrule it. Steps tell nothing, as the metric may count epochs."""
    for run in (each for each in runs if each.ended_at == now):
        is_out_of_time = run.limit == "maxDuration" and search.first_step is not None
        readings = ranking.readings_of(run)
        if readings and (run.state == SUCCEEDED or is_out_of_time) and not ranking.has_its_metric(runs):
            reason = f"run {run.id} had not reported {search.metric} by its end, and {readings.what_appeared()}"
            return Verdict(FAILED, f"{reason} ({METRIC_SETTING})", WITHOUT_METRIC)
    return None

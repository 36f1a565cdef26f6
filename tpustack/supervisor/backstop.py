"""The Scheduler jobs that delete a slot's machine at its deadline even if the supervisor is broken.

A cron line cannot say "from this minute on", so there are two jobs. One fires from the deadline until midnight (UTC),
and the other every hour from then until the end of the month. Scheduler's own retries are of no use here: they would
also follow a 404, and could then hit the slot's next machine.
"""

from __future__ import annotations

import calendar
import math
import re
import time
from dataclasses import dataclass
from typing import Any

from tpustack.cloud.api import Api, ApiError
from tpustack.machines.fleet import delete_url
from tpustack.record.plan import Slot

DAY = 86400
FURTHEST = 300 * DAY  # a cron line has no year
UNARMED = "0 0 1 1 *"  # what Pulumi declares; it is not in a form that `moment` reads
_FIRST = re.compile(r"(\d+(?=-59 )|59)(?:-59)? (\d+(?=-23 )|23)(?:-23)? (\d+(?=-31 )|31)(?:-31)? (\d+) \*")


@dataclass(frozen=True)
class Backstop:
    """A slot's jobs as they were read."""

    fires_at: float | None = None  # None: it is not armed, or could not be read
    repeat: str = ""  # the second job's schedule
    trouble: str = ""
    target: str | None = None  # the URL that they delete; empty if they disagree, and None if it is not known

    def points_at(self, slot: Slot) -> bool:
        return self.target in (None, delete_url(slot))

    @property
    def armed_for(self) -> float | None:
        """The deadline, if both jobs agree on it."""
        if self.trouble or self.fires_at is None or self.repeat != repeat_schedule(self.fires_at):
            return None
        return self.fires_at


def slot_with_backstop(kind: str, project: str, zone: str, name: str, region: str) -> Slot:
    """The slot keeps its jobs wherever it goes, and the supervisor changes their address."""
    return Slot(kind, project, zone, name, f"projects/{project}/locations/{region}/jobs/{name}-backstop")


def jobs_of(slot: Slot) -> tuple[str, str]:
    return slot.backstop, repeat_job(slot)


def repeat_job(slot: Slot) -> str:
    return f"{slot.backstop}-repeat"


def round_up(when: float) -> float:
    return math.ceil(when / 60) * 60


def schedule(when: float) -> str:
    at = time.gmtime(when)
    return f"{_range(at.tm_min, 59)} {_range(at.tm_hour, 23)} {_range(at.tm_mday, 31)} {at.tm_mon} *"


def repeat_schedule(when: float) -> str:
    next_day = time.gmtime(when + DAY)
    return f"0 * {_range(next_day.tm_mday, 31)} {next_day.tm_mon} *"


def _range(first: int, last: int) -> str:
    """Scheduler's docs do not say whether a range may have equal ends."""
    return str(last) if first == last else f"{first}-{last}"


def moment(line: str, now: float) -> float | None:
    """The time that `schedule` was given, or None for any other line."""
    match = _FIRST.fullmatch(line)
    if not match:
        return None
    minute, hour, day, month = map(int, match.groups())
    year = time.gmtime(now).tm_year
    times = (calendar.timegm((each, month, day, hour, minute, 0)) for each in (year + 1, year, year - 1))
    return next(when for when in times if when <= now + FURTHEST + DAY)


def read(api: Api, slots: list[Slot], now: float) -> dict[str, Backstop]:
    """By slot. A stack's jobs are in one region, so one listing reads them all."""
    collection = slots[0].backstop.rpartition("/")[0]
    listed = api.pages("cloudscheduler", f"/v1/{collection}", "jobs", {"pageSize": 500})
    jobs = {_short(job["name"]): job for job in listed}
    return {slot.name: _backstop(slot, jobs, now) for slot in slots}


def _backstop(slot: Slot, jobs: dict[str, Any], now: float) -> Backstop:
    for name in map(_short, jobs_of(slot)):
        if name not in jobs:
            return Backstop(trouble=f"the Scheduler job {name} does not exist")
        if jobs[name].get("state") != "ENABLED":
            return Backstop(trouble=f"the Scheduler job {name} is {jobs[name].get('state', 'not enabled')}")
    first, repeat = (jobs[_short(name)] for name in jobs_of(slot))
    targets = {job.get("httpTarget", {}).get("uri") for job in (first, repeat)}
    target = targets.pop() if len(targets) == 1 else ""
    return Backstop(moment(first.get("schedule", ""), now), repeat.get("schedule", ""), target=target)


def _short(name: str) -> str:
    return name.rpartition("/")[2]


def arm(api: Api, slot: Slot, when: float, current: Backstop) -> None:
    target = {} if current.points_at(slot) else {"httpTarget": {"uri": delete_url(slot)}}
    mask = "schedule,httpTarget.uri" if target else "schedule"
    wanted = {slot.backstop: schedule(when)}
    if target or current.repeat != repeat_schedule(when):
        wanted[repeat_job(slot)] = repeat_schedule(when)
    for job, line in wanted.items():
        api.call("PATCH", "cloudscheduler", f"/v1/{job}", {"updateMask": mask}, {"schedule": line, **target})


def pause(api: Api, slot: Slot) -> None:
    """For jobs that others replace. Nobody moves their deadline any more, so they would delete each later machine."""
    for job in jobs_of(slot):
        try:
            api.call("POST", "cloudscheduler", f"/v1/{job}:pause", body={})
        except ApiError as error:
            if error.status not in (400, 404):  # it is paused already, or gone
                raise

import calendar
import itertools
from datetime import UTC, datetime

import pytest
from cronsim import CronSim
from hypothesis import given, settings
from hypothesis import strategies as st

from tpustack.rehearsal.project.scheduler import is_due
from tpustack.supervisor import backstop


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(1_790_000_000, 2_000_000_000), st.integers(1, backstop.FURTHEST), st.floats(0, 1))
def test_a_schedule_is_read_back_exactly_and_never_fires_early(now, ahead, share):
    when = backstop.round_up(now + ahead)
    line = backstop.schedule(when)
    assert backstop.moment(line, now) == when
    assert is_due(line, when)
    assert not is_due(line, now + (when - 1 - now) * share)


def test_the_schedule_that_pulumi_declares_is_not_an_armed_one():
    assert backstop.moment(backstop.UNARMED, 1_798_000_000) is None


@pytest.mark.parametrize(
    "deadline", [(1, 10, 23, 50), (1, 10, 14, 30), (1, 31, 23, 59), (12, 31, 23, 58), (2, 28, 0, 0)]
)
def test_the_two_jobs_fire_at_least_hourly_for_three_days_and_never_before_the_deadline(deadline):
    when = calendar.timegm((2027, *deadline, 0))
    start = datetime.fromtimestamp(when - 290 * backstop.DAY, UTC)
    firings = []
    for line in (backstop.schedule(when), backstop.repeat_schedule(when)):
        times = (each.timestamp() for each in CronSim(line, start))
        firings += itertools.takewhile(lambda at: at <= when + 3 * backstop.DAY, times)
    firings.sort()
    assert firings[0] == when
    assert max(later - earlier for earlier, later in itertools.pairwise([*firings, when + 3 * backstop.DAY])) <= 3600


def test_no_range_has_equal_ends_and_the_releases_lines_are_still_read():
    when = calendar.timegm((2027, 1, 31, 23, 59, 0))
    assert backstop.schedule(when) == "59 23 31 1 *"
    assert backstop.moment("59-59 23-23 31-31 1 *", when - 60) == when

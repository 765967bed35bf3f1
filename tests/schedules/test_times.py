from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadybeat.schedules import Timetable
from steadybeat.schedules.times import Times
from steadybeat.schedules.wallclock import to_instant, to_moment
from tests.support.clock import at

SCHEDULES = ["30 2 * * *", "0,10,15,45 1-3 * * *", "*/25 * * * *", "0 0 L * *", "every 47m", "every 1 month"]
CLOCK_CHANGES = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("Australia/Lord_Howe", "2026-10-04"),
    ("America/Santiago", "2026-04-05"),
]
LIMITS = [{}, {"between": ("22:10", "02:40")}, {"only_on": ("sunday",)}, {"spread": timedelta(hours=1)}]


@pytest.mark.parametrize("schedule", SCHEDULES)
@settings(max_examples=25)
@given(st.sampled_from(CLOCK_CHANGES), st.sampled_from(LIMITS), st.integers(-3000, 200), st.integers(0, 5000))
def test_times_are_the_slots(schedule, change, limits, offset, minutes):
    timetable = Timetable.build(schedule, timezone=change[0], seed="job", **limits)
    after = at(change[1]) + timedelta(minutes=offset)
    until = after + timedelta(minutes=minutes)
    anchor = at(change[1]) - timedelta(days=31)
    found = timetable.times(to_moment(after) + 1, to_moment(until) + 1, anchor)
    assert list(map(to_instant, found)) == list(timetable.slots(after, until, anchor))


@given(st.lists(st.integers(0, 30)), st.integers(0, 30), st.integers(0, 30))
def test_ranges_lose_no_moment(moments, start, end):
    assert list(Times.of(moments).between(start, end)) == sorted(each for each in moments if start <= each < end)

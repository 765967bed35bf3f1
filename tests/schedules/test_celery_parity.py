"""Schedules taken over from django-celery-beat fire when Celery would have fired them."""

import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from celery import Celery
from celery.schedules import ParseException, crontab, solar
from hypothesis import given, settings
from hypothesis import strategies as st

from steadybeat import preview
from steadybeat.schedules import ScheduleError, Timetable
from steadybeat.schedules.cron.dialects import parse_celery_cron

app = Celery(set_as_current=False)
thorough = settings(max_examples=150)


def fields(low, high, *names):
    value = st.sampled_from([*names, *map(str, range(low, high + 1))])
    span = st.just("*") | st.builds("{}-{}".format, value, value)
    item = value | span | st.builds("{}/{}".format, span, st.integers(1, 9))
    return st.lists(item, min_size=1, max_size=2).map(",".join)


@thorough
@given(
    st.tuples(
        fields(0, 59),
        fields(0, 23),
        fields(1, 28),
        fields(1, 12, "Jan", "july"),
        fields(0, 6, "monday", "FRI"),
    ),
    st.datetimes(datetime(2026, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC)),
)
def test_crontab_gives_celerys_values_and_next_time(row, after):
    minute, hour, day, month, weekday = row
    after = after.replace(microsecond=0)
    theirs = crontab(minute, hour, weekday, day, month, nowfun=lambda: after, app=app)
    ours = parse_celery_cron(" ".join(row))
    assert [set(values) for values in (ours.minutes, ours.hours, ours.days.days, ours.months, ours.days.weekdays)] == [
        theirs.minute,
        theirs.hour,
        theirs.day_of_month,
        theirs.month_of_year,
        theirs.day_of_week,
    ]
    assert preview(f"celery {' '.join(row)}", after=after, count=1) == [after + theirs.remaining_estimate(after)]


@pytest.mark.parametrize("weekday", ["thurs", "mon/2", "1-3-5", "*/2/3", "feb", "1/2", "7", "*/0", "1-", "1,", "*/"])
def test_odd_field_is_read_or_refused_as_celery_does(weekday):
    try:
        expected = crontab(day_of_week=weekday, app=app).day_of_week
    except (ValueError, ParseException):
        with pytest.raises(ScheduleError, match="day of week"):
            Timetable.build(f"celery * * * * {weekday}")
    else:
        assert set(parse_celery_cron(f"* * * * {weekday}").days.weekdays) == expected


@pytest.mark.parametrize("event", sorted(solar._all_events))
def test_solar_event_is_celerys(event):
    pytest.importorskip("ephem")
    if solar._horizons[event] == "18":
        pytest.skip("Celery 5.5 has the wrong sign for this event")
    for latitude, longitude in (52.52, 13.4), (-36.85, 174.76), (21.3, -157.8), (69.65, 18.96):
        for month in 1, 3, 6, 12:
            after = datetime(2027, month, 10, 7, tzinfo=UTC)
            theirs = solar(event, latitude, longitude, nowfun=lambda after=after: after, app=app)
            [ours] = preview(f"solar {event} {latitude} {longitude}", after=after, count=1)
            try:
                wait = theirs.remaining_estimate(after)
            except TypeError:  # Celery 5.5 fails so on a polar day or night.
                continue
            assert abs(ours - after - wait) < timedelta(seconds=1.5)


def test_sunrise_comes_once_a_day_and_waits_out_the_polar_night():
    pytest.importorskip("ephem")
    timetable = Timetable.build("solar sunrise 69.65 18.96")
    start = datetime(2027, 1, 1, tzinfo=UTC)
    until = datetime(2028, 2, 1, tzinfo=UTC)
    slots = list(timetable.slots(start, until, start))
    gaps = [later - earlier for earlier, later in pairwise(slots)]
    assert min(gaps) > timedelta(hours=22)
    assert sum(gap > timedelta(days=30) for gap in gaps) == 2
    assert timetable.stretch(slots[0], until, start) == (len(slots), slots[-1], slots[-2])


def test_solar_without_ephem_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ephem", None)
    with pytest.raises(ScheduleError, match="pip install ephem"):
        Timetable.build("solar sunset 1 2")

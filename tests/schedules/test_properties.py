from calendar import monthrange
from datetime import UTC, datetime, time, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo, available_timezones

from hypothesis import given, settings
from hypothesis import strategies as st

from steadybeat.schedules import ScheduleError, Timetable

thorough = settings(max_examples=150)

CLOCK_CHANGES = [
    ("America/New_York", "2027-03-14 07:00"),
    ("America/New_York", "2026-11-01 06:00"),
    ("Australia/Lord_Howe", "2027-04-03 15:00"),
    ("Australia/Lord_Howe", "2027-10-02 15:30"),
    ("America/Santiago", "2024-04-07 03:00"),  # Back from midnight.
    ("America/Santiago", "2024-09-08 04:00"),  # No midnight.
    ("America/St_Johns", "2010-11-07 02:31"),  # Back across midnight.
    ("Pacific/Apia", "2011-12-30 10:00"),  # A whole day skipped.
    ("UTC", "2028-02-29 00:00"),
]


@st.composite
def near_a_clock_change(draw):
    zone, change = draw(st.sampled_from(CLOCK_CHANGES))
    before = draw(st.timedeltas(timedelta(hours=-2), timedelta(hours=30)))
    return zone, datetime.fromisoformat(change).replace(tzinfo=UTC) - before


anywhere = st.tuples(
    st.sampled_from(sorted(available_timezones() - {"localtime", "Factory"})),
    st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1), timezones=st.just(UTC)),
)
crons = st.builds(
    "{} {} {} {}".format,
    st.sampled_from(["0", "0", "15,45"]),
    st.sampled_from(["0", "30", "*/20", "0,30", "50-10/10"]),
    st.sampled_from(["*", "*/2", "0", "1", "2", "2,3", "23-3"]),
    st.sampled_from(["* * ?", "* * ?", "? * SUN", "L * ?", "1W * ?", "? * 1#1"]),
)
schedules = crons | st.sampled_from(["every 17m", "every 1h", "every 1d", "every month"])
windows = st.sampled_from([("01:30", "02:30"), ("22:00", "01:15"), ("00:00", "03:00"), ("23:30", "00:00")])

DAY_RULES = {
    ("weekdays",): lambda day: day.weekday() < 5,
    ("sat", "sun"): lambda day: day.weekday() >= 5,
    ("day 31",): lambda day: day.day == monthrange(day.year, day.month)[1],
    ("business days", "friday"): lambda day: day.weekday() == 4,
    ("first business day",): lambda day: day.weekday() < 5 if day.day == 1 else day.day < 4 and not day.weekday(),
    (): lambda day: True,
}


@thorough
@given(schedules, anywhere | near_a_clock_change())
def test_next_slot_is_strictly_later_in_every_zone(schedule, place):
    zone, after = place
    timetable = Timetable.build(schedule, timezone=zone)
    slots = [slot.astimezone(UTC) for slot in timetable.upcoming(after, 6)]
    assert len(slots) == 6
    for earlier, later in pairwise([after, *slots]):
        assert earlier < later
        assert timetable.next_after(earlier + (later - earlier) // 3, after) == later


@thorough
@given(
    schedules,
    near_a_clock_change(),
    st.none() | windows,
    st.sampled_from(list(DAY_RULES)),
    st.sampled_from([None, timedelta(hours=2)]),
    st.timedeltas(timedelta(0), timedelta(days=4)) | st.just(timedelta(days=70)),
)
def test_stretch_equals_visiting_every_slot(schedule, place, between, only_on, spread, outage):
    zone, anchor = place
    end = str(anchor.date() + timedelta(days=100))
    timetable = Timetable.build(schedule, timezone=zone, between=between, only_on=only_on, spread=spread, end=end)
    if first := timetable.first(anchor, anchor):
        slots = [first, *islice(timetable.slots(first, first + outage, anchor), 500)]
        until = slots[-1] if len(slots) > 500 else first + outage
        assert timetable.stretch(first, until, anchor) == (len(slots), slots[-1], [None, *slots][-2])


@thorough
@given(schedules, near_a_clock_change(), st.none() | windows, st.sampled_from(list(DAY_RULES)))
def test_constraints_equal_filtering_every_slot(schedule, place, between, only_on):
    zone, after = place
    until = after + timedelta(days=4)

    def allowed(slot):
        local = slot.astimezone(ZoneInfo(zone))
        if not DAY_RULES[only_on](local.date()):
            return False
        if between is None:
            return True
        start, end = map(time.fromisoformat, between)
        return start <= local.time() < end if start < end else not end <= local.time() < start

    every_slot = list(Timetable.build(schedule, timezone=zone).slots(after, until, after))
    timetable = Timetable.build(schedule, timezone=zone, between=between, only_on=only_on, end=until.isoformat())
    expected = list(filter(allowed, every_slot))
    assert list(timetable.slots(after, until, after)) == expected
    assert [slot for slot in every_slot if timetable.allows(slot, after)] == expected


@thorough
@given(
    st.sampled_from(["", "every", "delay", "at", "celery", "solar", "0 0 0", "0 0"]),
    st.lists(st.text("*?/,-#LW0179.:smé²", min_size=1, max_size=4) | st.just("*"), max_size=5),
)
def test_any_text_is_either_read_or_refused_clearly(keyword, words):
    try:
        timetable = Timetable.build(" ".join([keyword, *words]))
    except ScheduleError:
        return
    assert timetable.describe()
    assert Timetable.build(timetable.text).text == timetable.text

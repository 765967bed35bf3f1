from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadybeat.schedules import (
    ScheduleError,
    format_duration,
    parse_duration,
    parse_instant,
    parse_time_of_day,
    parse_weekday,
    parse_zone,
)

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("value", "seconds", "canonical"),
    [
        ("30s", 30, "30s"),
        ("1h30m", 5400, "1h30m"),
        (" 15  Minutes ", 900, "15m"),
        ("1 hour and 5 seconds", 3605, "1h5s"),
        ("500ms", 0.5, "0.5s"),
        ("1.5h", 5400, "1h30m"),
        ("2w", 1_209_600, "14d"),
        ("90", 90, "1m30s"),
        (0.1, 0.1, "0.1s"),
        (0, 0, "0s"),
        (timedelta(seconds=10), 10, "10s"),
    ],
)
def test_duration_is_read_and_written_short(value, seconds, canonical):
    assert parse_duration(value) == timedelta(seconds=seconds)
    assert format_duration(parse_duration(value)) == canonical


@given(st.timedeltas(timedelta(0), timedelta(days=36_500)))
def test_duration_round_trips(duration):
    assert parse_duration(format_duration(duration)) == duration


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("-5s", "negative"),
        (timedelta(seconds=-1), "negative"),
        (float("nan"), "not a duration"),
        (float("inf"), "100 years"),
        (10**400, "100 years"),
        (True, "not a duration"),
        ("", "not a duration"),
        ("1h30", "not a duration"),
        ("1,5h", "not a duration"),
        pytest.param("9" * 5000, "not a duration", id="digits"),
        ("02:00", "time of day"),
        ("5 minuts", 'did you mean "minutes"'),
        ("1 month", "no fixed length"),
    ],
)
def test_bad_duration_is_refused(value, message):
    with pytest.raises(ScheduleError, match=message):
        parse_duration(value)


def test_zone_name_ignores_case():
    assert parse_zone("america/new york").key == "America/New_York"
    assert parse_zone("utc").key == "UTC"


@pytest.mark.parametrize("name", ["Europe/Berln", "berlin"])
def test_unknown_zone_gets_a_suggestion(name):
    with pytest.raises(ScheduleError, match='did you mean "Europe/Berlin"') as refusal:
        parse_zone(name)
    assert refusal.value.field == "timezone"


@pytest.mark.parametrize(
    ("value", "utc"),
    [
        ("2027-01-31 9:00", "2027-01-31 08:00"),
        ("2027-01-31t09:00:00z", "2027-01-31 09:00"),
        ("2027-01-31 09:00 -05:00", "2027-01-31 14:00"),
        (date(2027, 1, 31), "2027-01-30 23:00"),
        (datetime(2027, 7, 1, 9), "2027-07-01 07:00"),
        ("2027-03-28 02:30", "2027-03-28 01:00"),
        ("2027-10-31 02:30", "2027-10-31 00:30"),
    ],
)
def test_instant_is_read_in_the_zone_unless_it_has_an_offset(value, utc):
    assert parse_instant(value, BERLIN) == datetime.fromisoformat(utc).replace(tzinfo=UTC)


def test_end_of_day_applies_to_bare_dates_only():
    assert parse_instant("2027-01-31", BERLIN, end_of_day=True).time() == time(22, 59, 59, 999_999)
    assert parse_instant("2027-01-31 00:00", BERLIN, end_of_day=True).time() == time(23)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("01/02/2027", "either way round; write year-month-day"),
        ("2027-02-30", "does not exist"),
        ("2027-01-31 9pm", "24-hour"),
        ("tomorrow", "not a date"),
    ],
)
def test_bad_instant_is_refused(value, message):
    with pytest.raises(ScheduleError, match=message):
        parse_instant(value, BERLIN)


def test_time_of_day():
    assert parse_time_of_day("8:00") == time(8)
    assert parse_time_of_day("08:00:30") == time(8, 0, 30)
    with pytest.raises(ScheduleError, match="hour 25 is outside 0-23"):
        parse_time_of_day("25:00")


def test_weekday_counts_from_monday():
    assert [parse_weekday(day) for day in (1, "2", "Wed", "SUNDAY")] == [1, 2, 3, 7]
    with pytest.raises(ScheduleError, match="1 is Monday"):
        parse_weekday(0)

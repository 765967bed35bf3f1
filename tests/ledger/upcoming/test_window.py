from zoneinfo import ZoneInfo

import pytest

from steadybeat.ledger.upcoming.window import InvalidWindowError, parse_window
from steadybeat.schedules.wallclock import to_instant
from tests.support.clock import at

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("now", "since", "until", "start", "end"),
    [
        ("12:00", "", "", "12:00", "2026-06-02 12:00"),
        ("12:00", "01:00", "03:00", "23:00", "2026-06-02 01:00"),
        ("12:00", "22:00", "6:00", "20:00", "2026-06-02 04:00"),
        ("01:00", "22:00", "06:00", "01:00", "04:00"),
        ("04:00", "22:00", "06:00", "20:00", "2026-06-02 04:00"),
        ("12:00", "", "24:00", "12:00", "22:00"),
        ("12:00", "13:00", "", "2026-06-02 11:00", "2026-06-03 11:00"),
        ("12:00", "01:00", "90m", "23:00", "2026-06-02 00:30"),
        ("12:00", "1h", "3h", "13:00", "15:00"),
        ("12:00", "2026-06-01", "2026-06-02", "12:00", "2026-06-02 21:59:59.999999"),
        ("12:00", "2026-06-05 01:00Z", "05:00", "2026-06-05 01:00", "2026-06-05 03:00"),
        ("2026-03-28 12:00", "01:00", "03:00", "2026-03-29 00:00", "2026-03-29 01:00"),
        ("2026-03-28 12:00", "02:30", "04:00", "2026-03-29 01:00", "2026-03-29 02:00"),
        ("2026-03-28 12:00", "02:10", "02:40", "2026-03-30 00:10", "2026-03-30 00:40"),
        ("2026-10-24 12:00", "01:00", "03:00", "2026-10-24 23:00", "2026-10-25 02:00"),
        ("12:00", "2026-10-01", "2026-10-31", "2026-09-30 22:00", "2026-10-31 22:59:59.999999"),
    ],
)
def test_a_window_is_read_in_its_zone(now, since, until, start, end):
    window = parse_window(since, until, at(now), BERLIN)
    assert (window.start, window.end) == (at(start), at(end))


@pytest.mark.parametrize(
    ("since", "until", "field", "message"),
    [
        ("25:00", "", "from", "hour 25 is outside"),
        ("3", "", "from", "write a time of day"),
        ("", "3pm", "to", "write a time of day"),
        ("-2h", "", "from", "negative"),
        ("", "32d", "to", "31 days"),
        ("", "9999-12-31", "to", "31 days"),
        ("9999-12-31", "01:00", "from", "within a year"),
        ("0001-01-01", "01:00", "from", "a year ago"),
        ("2026-05-01", "", "from", "not in the future"),
        ("3h", "1h", "to", "end after it starts"),
        ("01/02/2027", "", "from", "year-month-day"),
    ],
)
def test_a_bad_window_names_its_fault(since, until, field, message):
    with pytest.raises(InvalidWindowError, match=message) as caught:
        parse_window(since, until, at("12:00"), BERLIN)
    assert caught.value.field == field


def test_the_axis_keeps_to_midnight_across_a_clock_change():
    window = parse_window("", "7d", at("2026-10-22 12:00"), BERLIN)
    assert [to_instant(each).astimezone(BERLIN).hour for each in window.round_times(8)] == [0] * 7

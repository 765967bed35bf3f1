import time
from datetime import UTC, date, datetime, timedelta

import pytest

from steadybeat.schedules import ScheduleError, Timetable

build = Timetable.build
NOW = datetime(2026, 12, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("only_on", "options", "after", "expected"),
    [
        (["first business day"], {"calendar": "US"}, "2026-12-31", "2027-01-04"),
        (["first business day"], {}, "2026-12-31", "2027-01-01"),
        (["last business day"], {"calendar": "us"}, "2027-05-01", "2027-05-28"),
        (["last business day"], {}, "2027-05-01", "2027-05-31"),
        (["business day -2"], {}, "2027-05-01", "2027-05-28"),
        (["business day 2"], {"days_off": (date(2027, 1, 4),)}, "2026-12-31", "2027-01-05"),
        (["business days"], {"calendar": "DE-BY"}, "2027-01-06", "2027-01-07"),
        (["business days"], {"calendar": "NYSE"}, "2027-03-26", "2027-03-29"),
        (["business days"], {"calendar": "SA"}, "2027-01-08", "2027-01-10"),
        (["business days"], {"calendar": "CN"}, "2024-02-04", "2024-02-04"),
        (["day 31"], {}, "2027-02-01", "2027-02-28"),
        (["weekends"], {}, "2027-01-01", "2027-01-02"),
        (["wed", "Tuesday", "weekdays"], {}, "2027-01-01", "2027-01-05"),
    ],
)
def test_next_open_day(only_on, options, after, expected):
    timetable = build("0 9 * * *", only_on=tuple(only_on), **options)
    timetable.check_fires(NOW)
    slot = timetable.next_after(datetime.fromisoformat(after).replace(tzinfo=UTC), NOW)
    assert str(slot.date()) == expected


def test_constraints_have_a_canonical_form_and_a_description():
    timetable = build(
        "every 5m",
        only_on=("FRI", "Business_Days", "mon", "monday"),
        between=("8:00", "17:00:30"),
        calendar="us-ca",
        end="2027-06-30",
    )
    assert timetable.only_on == ("monday", "friday", "business days")
    assert timetable.between == ("08:00", "17:00:30")
    assert timetable.describe() == (
        "Every 5 minutes, only on Monday or Friday and only on business days (US-CA calendar), "
        "between 08:00 and 17:00:30, until 2027-06-30"
    )


def test_window_wraps_midnight_and_leaves_out_its_end():
    slots = build("@hourly", between=("22:00", "02:00")).upcoming(NOW, 5)
    assert [slot.hour for slot in slots] == [22, 23, 0, 1, 22]


def test_delay_waits_for_its_window():
    timetable = build("delay 10s", between=("09:00", "17:00"), only_on=("weekdays",))
    assert timetable.first(NOW, NOW) == NOW
    friday_evening = datetime(2027, 1, 1, 16, 59, 50, tzinfo=UTC)
    assert timetable.cycle_after(friday_evening, NOW) == datetime(2027, 1, 4, 9, tzinfo=UTC)


def test_startup_obeys_constraints():
    timetable = build("@startup", only_on=("weekends",))
    assert not timetable.allows(NOW, NOW)
    assert timetable.allows(NOW + timedelta(days=2), NOW)


@pytest.mark.parametrize(
    ("schedule", "options", "field", "message"),
    [
        ("@daily", {"only_on": ("weekdys",)}, "only_on", 'did you mean "weekdays"'),
        ("@daily", {"only_on": ("day 0",)}, "only_on", "outside 1-31"),
        ("@daily", {"only_on": ("weekends", "monday")}, "only_on", "never fires"),
        ("@startup", {"only_on": ("day 1", "day 2")}, "only_on", "never fires"),
        ("0 0 * * sun", {"only_on": ("business days",)}, "only_on", "never fires"),
        ("@monthly", {"only_on": ("business days",)}, "only_on", "May 2027.*on_first_business_day_of_month"),
        ("@daily", {"only_on": ("day 1", "business days")}, "only_on", "whole months"),
        ("@daily", {"only_on": ("business day 22",)}, "only_on", "whole months"),
        ("0 12 * * *", {"between": ("01:00", "02:00")}, "between", "never fires"),
        ("@hourly", {"between": ("8:00", "08:00")}, "between", "starts when it ends"),
        ("@hourly", {"between": ("8:00", "8:61")}, "between", "minute 61"),
        ("@daily", {"calendar": "US"}, "calendar", 'add "business days"'),
        ("@daily", {"days_off": (date(2027, 1, 4),)}, "days_off", 'add "business days"'),
        ("@daily", {"only_on": ("business days",), "calendar": "Germany"}, "calendar", 'mean "DE"'),
        ("@daily", {"only_on": ("business days",), "calendar": "DE-XX"}, "calendar", "use one of .*BY"),
    ],
)
def test_faulty_constraint_is_refused(schedule, options, field, message):
    with pytest.raises(ScheduleError, match=message) as refusal:
        build(schedule, **options).check_fires(NOW)
    assert refusal.value.field == field


def test_month_of_days_off_is_accepted():
    august = tuple(date(2027, 8, day) for day in range(1, 32))
    build("@daily", only_on=("business days",), days_off=august).check_fires(NOW)


def test_year_of_missed_seconds_is_counted_without_visiting_them():
    timetable = build("* * * * * ?", timezone="Europe/Berlin", only_on=("weekdays",), between=("9:00", "17:00"))
    first = datetime(2027, 1, 1, 8, tzinfo=UTC)
    started = time.process_time()
    stretch = timetable.stretch(first, datetime(2028, 1, 1, tzinfo=UTC), NOW)
    assert time.process_time() - started < 1
    last = datetime(2027, 12, 31, 15, 59, 59, tzinfo=UTC)
    assert stretch == (261 * 8 * 3600, last, last - timedelta(seconds=1))

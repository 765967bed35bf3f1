import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from steadybeat import preview
from steadybeat.schedules import Kind, ScheduleError, Timetable

build = Timetable.build


def at(text):
    instant = datetime.fromisoformat(text)
    return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)


NOW = at("2027-01-01 10:00:07")


def upcoming(timetable, count, after=NOW):
    return [f"{slot:%Y-%m-%d %H:%M:%S}" for slot in timetable.upcoming(after, count)]


@pytest.mark.parametrize(
    ("written", "kind", "text", "words"),
    [
        ("Every 15 Minutes", Kind.INTERVAL, "every 15m", "Every 15 minutes"),
        ("every hour", Kind.INTERVAL, "every 1h", "Every hour"),
        ("every 12 months", Kind.INTERVAL, "every 1 year", "Every year"),
        ("DELAY 500ms", Kind.DELAY, "delay 0.5s", "0.5 seconds after the previous run ends"),
        ("at 2027-01-31T9:00:00", Kind.ONCE, "at 2027-01-31 09:00", "Once, at 2027-01-31 09:00"),
        ("Manual", Kind.MANUAL, "manual", "Only on demand"),
        ("@Startup", Kind.STARTUP, "@startup", "At start-up"),
        ("@DAILY", Kind.CRON, "@daily", "At 00:00"),
        ("0  9 * * MON-fri", Kind.CRON, "0 9 * * MON-FRI", "At 09:00, on Monday to Friday"),
        ("0 15 10 ? * 6l", Kind.CRON, "0 15 10 ? * 6L", "At 10:15, on the last Friday of the month"),
        ("0 9 1 * 1", Kind.CRON, "0 9 1 * 1", "At 09:00, on day 1 of the month and also on Monday"),
        (
            "Celery 0 9 1 * 1",
            Kind.CRON,
            "celery 0 9 1 * 1",
            "At 09:00, on day 1 of the month if it is Monday",
        ),
    ],
)
def test_schedule_has_one_canonical_text_and_a_description(written, kind, text, words):
    timetable = build(written)
    assert (timetable.kind, timetable.text, timetable.describe()) == (kind, text, words)
    assert build(text).text == text


@pytest.mark.parametrize(
    ("schedule", "options", "field", "message"),
    [
        ("0 25 * * *", {}, "schedule", "hour 25 is outside 0-23"),
        ("0 0 9 * * 1-5", {}, "schedule", "ambiguous"),
        ("celery 0 0 * * 7", {}, "schedule", "day of week 7 is outside 0-6"),
        ("evry 5m", {}, "schedule", 'did you mean "every"'),
        ("every 50ms", {}, "schedule", "shorter than 0.1s"),
        ("every 1.5 months", {}, "schedule", "whole number"),
        ("every day at 9:00", {}, "schedule", "use cron"),
        ("0 0 31 2 *", {}, "schedule", "never fires"),
        ("0 0 0 * * ? 2020", {}, "schedule", "never fires"),
        ("at 2026-12-31 09:00", {}, "schedule", "in the past"),
        ("@daily", {"timezone": "Mars"}, "timezone", "no time zone"),
        ("@daily", {"start": "1/2/2027"}, "start", "year-month-day"),
        ("at 2027-02-01", {"start": "2027-03-01"}, "start", "no time left"),
        ("delay 1s", {"end": "2026-12-31"}, "end", "in the past"),
        ("@daily", {"start": "2027-03-01", "end": "2027-02-01"}, "end", "before the start"),
        ("@yearly", {"end": "2027-06-01"}, "end", "before the first run"),
        ("at 2027-01-02", {"initial_delay": timedelta(days=2)}, "initial_delay", "no time left"),
        ("delay 1s", {"spread": timedelta(minutes=1)}, "spread", "no fixed times"),
        ("@daily", {"spread": timedelta(minutes=-1)}, "spread", "negative"),
    ],
)
def test_faulty_timetable_is_refused_on_saving(schedule, options, field, message):
    with pytest.raises(ScheduleError, match=message) as refusal:
        build(schedule, **options).check_fires(NOW)
    assert refusal.value.field == field


def test_six_fields_are_read_seconds_first():
    assert upcoming(build("30 0 9 * * MON"), 1) == ["2027-01-04 09:00:30"]


def test_cron_is_read_in_the_jobs_zone():
    started = at("2026-06-01")
    timetable = build("0 7 * * *", timezone="America/Los_Angeles")
    assert timetable.first(started, started) == at("2026-06-01 14:00")


def test_schedule_stops_at_its_end():
    timetable = build("* * * * *", end="2027-01-01 12:00:30")
    assert timetable.next_after(at("2027-01-01 11:59"), NOW) == at("2027-01-01 12:00")
    assert timetable.next_after(at("2027-01-01 12:00"), NOW) is None


def test_end_date_includes_its_whole_day():
    assert upcoming(build("59 23 * * *", end="2027-01-02"), 5)[-1] == "2027-01-02 23:59:00"
    assert upcoming(build("@daily", end="9999-12-31", timezone="America/Adak"), 1)


def test_hourly_job_runs_25_times_when_the_clock_goes_back():
    timetable = build("0 * * * *", timezone="America/Los_Angeles")
    first = at("2026-11-01 00:00-07:00")
    until = at("2026-11-01 23:59-08:00")
    assert timetable.stretch(first, until, first).count == 25


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("4 16 * * *", ["2026-03-08T16:04:00-04:00", "2026-03-09T16:04:00-04:00"]),
        ("0 17 * * *", ["2026-11-01T17:00:00-05:00", "2026-11-02T17:00:00-05:00"]),
        ("celery 30 2 * * *", ["2026-03-08T03:00:00-04:00", "2026-03-09T02:30:00-04:00"]),
        ("celery 30 1 * * *", ["2026-11-01T01:30:00-04:00", "2026-11-02T01:30:00-05:00"]),
        ("0 0 * 1 11 ? 2026", ["2026-11-01T01:00:00-04:00", "2026-11-01T01:00:00-05:00"]),
    ],
)
def test_day_of_a_clock_change(schedule, expected):
    midnight = datetime.fromisoformat(expected[0][:10])
    slots = preview(schedule, timezone="America/New_York", after=midnight, count=2)
    assert [slot.isoformat() for slot in slots] == expected


@pytest.mark.parametrize(("schedule", "runs"), [("celery 0 22 1-7 * sat", 12), ("0 22 1-7 * sat", 124)])
def test_celery_needs_both_day_fields_to_match_and_unix_either(schedule, runs):
    assert len(list(build(schedule).slots(at("2026-01-01"), at("2027-01-01"), NOW))) == runs


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["11:00:07", "12:00:07"]),
        ({"start": "2027-01-01 15:30"}, ["15:30:00", "16:30:00"]),
        ({"start": "2020-01-01 00:30"}, ["10:30:00", "11:30:00"]),
        ({"initial_delay": timedelta(0)}, ["10:00:07", "11:00:07"]),
        ({"initial_delay": timedelta(minutes=5)}, ["10:05:07", "11:05:07"]),
        ({"initial_delay": timedelta(hours=2), "start": "2020-01-01"}, ["13:00:00", "14:00:00"]),
    ],
)
def test_interval_counts_from_its_start_or_its_anchor(options, expected):
    timetable = build("every 1h", **options)
    first = timetable.first(NOW, NOW)
    assert [f"{slot:%T}" for slot in (first, timetable.next_after(first, NOW))] == expected


def test_months_keep_their_day_and_wall_time():
    timetable = build("every month", start="2027-01-31 09:00", timezone="Europe/Berlin")
    assert upcoming(timetable, 3) == ["2027-01-31 09:00:00", "2027-02-28 09:00:00", "2027-03-31 09:00:00"]


def test_backfill_extends_an_interval_before_its_anchor_but_not_before_its_start():
    since = NOW - timedelta(hours=2, minutes=30)
    assert list(build("every 1h").slots(since, NOW, NOW)) == []
    assert [slot.hour for slot in build("every 1h").slots(since, NOW, NOW, before_anchor=True)] == [8, 9, 10]
    started = build("every 1h", start="2027-01-01 09:00")
    assert [slot.hour for slot in started.slots(since, NOW, NOW, before_anchor=True)] == [9, 10]


def test_delay_starts_at_once_and_counts_from_the_end_of_a_cycle():
    timetable = build("delay 2s", end="2027-01-01")
    assert timetable.first(NOW, NOW) == NOW
    assert timetable.next_after(NOW, NOW) is None
    assert timetable.cycle_after(NOW, NOW) == NOW + timedelta(seconds=2)
    assert timetable.cycle_after(at("2027-01-01 23:59:59"), NOW) is None
    assert upcoming(timetable, 2) == ["2027-01-01 10:00:09", "2027-01-01 10:00:11"]
    assert len(set(build("delay 0s").upcoming(NOW, 3))) == 3


@pytest.mark.parametrize("schedule", ["manual", "@startup", "at 2020-01-01"])
def test_schedule_without_slots_to_come(schedule):
    timetable = build(schedule)
    assert (timetable.first(NOW, NOW), timetable.next_after(NOW, NOW)) == (None, None)
    assert timetable.upcoming(NOW, 3) == []


def test_spread_is_stable_and_differs_between_jobs():
    def slot(seed):
        return upcoming(build("@daily", spread=timedelta(minutes=5), seed=seed), 1)[0]

    slots = {slot(f"job-{number}") for number in range(50)}
    assert len(slots) > 40
    assert all("2027-01-02 00:00:00" <= each < "2027-01-02 00:05:00" for each in slots)
    assert slot("report") == "2027-01-02 00:01:04"


@pytest.mark.parametrize(
    ("schedule", "crontab"),
    [
        ("*/5 * * * *", "*/5 * * * *"),
        ("@weekly", "0 0 * * 0"),
        ("0 0/20 22-1 ? JAN 2-6", "0,20,40 0-1,22-23 * 1 1-5"),
        ("0 22 1-7 * sat", "0 22 1-7 * 6"),
        ("celery 0 9 * * fri-mon", "0 9 * * 0-1,5-6"),
        ("celery 0 22 1-7 * sat", None),
        ("0 16 */2 * sat", None),
        ("5 0 0 * * ?", None),
        ("0 0 0 L * ?", None),
        ("0 0 0 * * ? 2030", None),
        ("every 5m", None),
    ],
)
def test_unix_crontab(schedule, crontab):
    assert build(schedule).unix_crontab() == crontab
    assert build(schedule, only_on=("weekdays",)).unix_crontab() is None


def test_heavy_libraries_are_loaded_only_on_demand():
    script = (
        "import sys, steadybeat.schedules as s; s.Timetable.build('@daily', only_on=('business days',));"
        "assert not {'holidays', 'ephem', 'django', 'celery'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])

"""Random crontab rows, as the installed django-celery-beat reads them and as their jobs do."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from tests.schedules.test_celery_parity import fields
from tests.support import databases, engine, periodic

ZONES = ["UTC", "Europe/Berlin", "America/Los_Angeles", "Asia/Kathmandu", "Australia/Lord_Howe"]


def stock_next(schedule, after):
    local = after.astimezone(schedule.tz)
    schedule.nowfun = lambda: local
    return after + schedule.remaining_estimate(local)


def is_near_a_clock_change(instant, zone):
    return len({(instant + timedelta(days=days)).astimezone(ZoneInfo(zone)).utcoffset() for days in (-1, 1)}) > 1


@given(
    row=st.tuples(fields(0, 59), fields(0, 23), fields(1, 31), fields(1, 12, "feb"), fields(0, 7, "monday", "FRI")),
    zone=st.sampled_from(ZONES),
    now=st.datetimes(datetime(2026, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC)),
)
def test_crontab_row_gives_the_same_instants_or_is_flagged(clock, row, zone, now):
    clock.set(after := now.replace(second=30, microsecond=0))
    databases.clear()
    periodic.switch()
    task = periodic.create(**periodic.cron(" ".join(row), zone))
    job = engine.job()
    try:
        stock = periodic.row().schedule
    except ValueError:
        assert job.problem, task
        return
    ours = job.next_run_at
    for _ in range(4):
        theirs = stock_next(stock, after)
        if any(is_near_a_clock_change(instant, zone) for instant in (after, theirs, ours)):
            return
        assert ours == theirs
        after = ours
        ours = job.timetable.next_after(ours, job.anchor)

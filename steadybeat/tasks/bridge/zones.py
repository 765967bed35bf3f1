"""Finds the name of the time zone in which Celery reads a schedule, for any kind of `tzinfo` object."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from celery import schedules
from django.conf import settings

from steadybeat.schedules import ScheduleError, parse_zone
from steadybeat.tasks.compat import celery

_CLOCK_TOLERANCE = timedelta(seconds=30)
_matches: dict[int, tuple[tzinfo, str]] = {}
"""The names found so far, by the zone's `id()`, since some zones cannot be hashed."""


def of_schedule(given: Any) -> str:
    """Asks the schedule itself, since the effect of `tz`, `nowfun` and `enable_utc` depends on Celery's version."""
    now = given.maybe_make_aware(given.now())
    if abs(ahead := now - datetime.now(UTC)) > _CLOCK_TOLERANCE:
        raise ValueError(
            f"the clock of its schedule is off by {round(ahead.total_seconds()):,} seconds; "
            "have nowfun return the real time, with a time zone"
        )
    return name_of((given.remaining_delta(now)[0] if isinstance(given, schedules.crontab) else now).tzinfo)


def of_plain_crontabs() -> str:
    """The zone of all crontab rows when DJANGO_CELERY_BEAT_TZ_AWARE is off."""
    app = celery.current_app()
    # On a beat's upkeep thread, the project's app may not be the current one.
    return of_schedule(schedules.crontab(app=(celery.is_fallback_app(app) and celery.built_app()) or app))


def name_of(zone: Any) -> str:
    """If no known zone has the same offsets, returns the class's name, which `parse_zone` then rejects."""
    if isinstance(zone, str):
        return zone
    for attribute in "key", "zone":  # zoneinfo has `key`, and pytz has `zone`.
        if isinstance(name := getattr(zone, attribute, None), str):
            with suppress(ScheduleError):
                return parse_zone(name).key
    if id(zone) not in _matches:
        same = (name for name in _candidates(zone) if _has_same_offsets(zone, name))
        _matches[id(zone)] = zone, next(same, type(zone).__name__)
    return _matches[id(zone)][1]


def _candidates(zone: tzinfo) -> Iterator[str]:
    now = datetime.now(UTC).astimezone(zone)
    hours = round((now.utcoffset() or timedelta(0)) / timedelta(hours=1))
    yield from ("UTC", f"Etc/GMT{-hours:+d}", settings.TIME_ZONE or "UTC")
    yield from sorted(name for name in available_timezones() if "/" in name)
    offset = f"{now:%z}"
    yield f"UTC{offset[:3]}:{offset[3:]}"


def _has_same_offsets(zone: tzinfo, name: str) -> bool:
    try:
        known: ZoneInfo = parse_zone(name)
    except ScheduleError:
        return False
    start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    # Long steps first, to reject most candidates quickly. Hourly steps then separate zones that change their clocks on
    # the same day.
    steps = (timedelta(hours=hours) for step in (700, 1) for hours in range(0, 370 * 24, step))
    return all(
        (start + step).astimezone(zone).replace(tzinfo=None) == (start + step).astimezone(known).replace(tzinfo=None)
        for step in steps
    )

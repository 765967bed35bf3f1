"""Parses Unix, Quartz, AWS, Jenkins and Celery expressions into a `Pattern`."""

import re
from dataclasses import replace
from functools import lru_cache

from steadybeat.schedules.cron.days import CronDays, parse_days
from steadybeat.schedules.cron.fields import (
    CELERY_WEEKDAY,
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    QUARTZ_WEEKDAY,
    SECOND,
    UNIX_WEEKDAY,
    YEAR,
    Field,
)
from steadybeat.schedules.cron.hashing import resolved
from steadybeat.schedules.cron.slots import Pattern
from steadybeat.schedules.errors import ScheduleError

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@lru_cache(maxsize=2048)
def parse_cron(text: str) -> Pattern:
    fields = text.upper().split()
    if len(fields) == 5:
        return _pattern(["0", *fields], UNIX_WEEKDAY)
    if len(fields) not in (6, 7):
        raise ScheduleError(
            "cron takes 5 fields (minute, hour, day of month, month, day of week), "
            f"or 6 or 7 with seconds first and year last; this has {len(fields)}"
        )
    _check_quartz_days(day=fields[3], weekday=fields[5], has_year=len(fields) == 7)
    return _pattern(fields, QUARTZ_WEEKDAY)


def _check_quartz_days(day: str, weekday: str, *, has_year: bool) -> None:
    if day == weekday == "?":
        raise ScheduleError('day of month and day of week cannot both be "?"; make one of them "*"')
    if "?" in (day, weekday):
        return
    if not has_year and re.fullmatch(r"[0-9]{4}", weekday):
        raise ScheduleError(f"day of week {weekday} looks like a year, which is the last of seven fields")
    if not has_year and re.search(r"(^|[,-])[0-9]", weekday):
        raise ScheduleError(
            f'day of week "{weekday}" is ambiguous in six fields without "?": 1 is Sunday in Quartz and '
            'Monday in Unix cron; use names such as MON, or "?" as day of month for Quartz numbers'
        )
    if "*" not in (day, weekday):
        raise ScheduleError('day of month and day of week are both set; make one of them "?"')


def _pattern(fields: list[str], weekday_field: Field) -> Pattern:
    second, minute, hour, day, month, weekday, year = [*fields, "*"][:7]
    return Pattern(
        seconds=SECOND.expand(second),
        minutes=MINUTE.expand(minute),
        hours=HOUR.expand(hour),
        days=parse_days(day, weekday, weekday_field),
        months=MONTH.expand(month),
        years=None if year == "*" else YEAR.expand(year),
        written=(second, minute, hour, day, month, weekday),
    )


@lru_cache(maxsize=2048)
def parse_aws_cron(text: str) -> Pattern:
    """What is inside `cron(...)`: Quartz's fields, without the second."""
    fields = text.upper().split()
    if len(fields) != 6:
        raise ScheduleError(
            f"cron() takes 6 fields (minute, hour, day of month, month, day of week, year); this has {len(fields)}"
        )
    if (fields[2], fields[4]).count("?") != 1:
        raise ScheduleError('cron() needs "?" as either day of month or day of week, as in "cron(0 12 * * ? *)"')
    return _pattern(["0", *fields], QUARTZ_WEEKDAY)


def parse_jenkins_cron(text: str, name: str) -> Pattern:
    """An expression with `H`, for the job of this name."""
    texts = text.upper().split()
    if len(texts) != 5:
        raise ScheduleError(
            f'"H" needs 5 fields (minute, hour, day of month, month, day of week); this has {len(texts)}'
        )
    fields = zip(texts, (MINUTE, HOUR, DAY, MONTH, UNIX_WEEKDAY), strict=True)
    pattern = parse_cron(" ".join(resolved(each, field, name) for each, field in fields))
    # In Jenkins, both day fields must match.
    return replace(pattern, days=replace(pattern.days, either=False)) if pattern.days.either else pattern


@lru_cache(maxsize=2048)
def parse_celery_cron(text: str) -> Pattern:
    fields = text.lower().split()
    if len(fields) != 5:
        raise ScheduleError(
            f'"celery" takes 5 fields (minute, hour, day of month, month, day of week); this has {len(fields)}'
        )
    minute, hour, day, month, weekday = fields
    return Pattern(
        seconds=(0,),
        minutes=MINUTE.expand_like_celery(minute),
        hours=HOUR.expand_like_celery(hour),
        days=CronDays(DAY.expand_like_celery(day), CELERY_WEEKDAY.expand_like_celery(weekday)),
        months=MONTH.expand_like_celery(month),
        years=None,
        written=("0", minute, hour, day, month, weekday),
    )

"""Formats a cron pattern in English, or as a plain crontab."""

import re
from collections.abc import Callable
from functools import lru_cache

from cronsim import CronSim

from steadybeat.schedules.cron.days import LAST, CronDays, MovingDay
from steadybeat.schedules.cron.fields import CRON_WEEKDAYS, MONTHS, runs_of
from steadybeat.schedules.cron.slots import Pattern
from steadybeat.schedules.cron.steps import is_uneven
from steadybeat.schedules.durations import counted
from steadybeat.schedules.wallclock import to_instant

_NTH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}


def plain_crontab(pattern: Pattern) -> str | None:
    days = pattern.days
    if pattern.seconds != (0,) or pattern.years or days.moving_days or days.nth_weekdays:
        return None
    if days.either:
        day = _ranges(days.days)
        weekday = _ranges(days.weekdays)
    elif days.any_weekday:
        day = "*" if days.any_day else _plain(pattern.written[3], days.days)
        weekday = "*"
    elif days.any_day:
        day = "*"
        weekday = _ranges(days.weekdays)
    else:
        return None
    _, minute, hour = _time_fields(pattern)
    return f"{minute} {hour} {day} {_plain(pattern.written[4], pattern.months)} {weekday}"


def _time_fields(pattern: Pattern) -> list[str]:
    return list(map(_plain, pattern.written, (pattern.seconds, pattern.minutes, pattern.hours)))


def _plain(written: str, values: tuple[int, ...]) -> str:
    """The field as written if every cron implementation reads it the same way, otherwise its values as ranges."""
    return written if re.fullmatch(r"\*(/\d+)?|\d+(,\d+)*", written) else _ranges(values)


def _ranges(values: tuple[int, ...]) -> str:
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs_of(values))


@lru_cache(maxsize=1024)
def cron_in_words(pattern: Pattern) -> str:
    # cronsim supports neither Quartz's day forms nor years, so it describes only the time of day.
    fields = [
        ",".join(map(str, values)) if is_uneven(written, position) else written
        for position, (written, values) in enumerate(
            zip(_time_fields(pattern), (pattern.seconds, pattern.minutes, pattern.hours), strict=True)
        )
    ]
    times = CronSim(f"{' '.join(fields)} * * *", to_instant(0)).explain()
    parts = [times.removesuffix(" every day"), _days_in_words(pattern.days)]
    if len(pattern.months) < 12:
        parts.append("in " + listed(_named_runs(pattern.months, lambda month: MONTHS[month - 1].title())))
    if pattern.years:
        parts.append("in " + listed(_named_runs(pattern.years, str)))
    return ", ".join(filter(None, parts))


def _days_in_words(rule: CronDays) -> str:
    days = [f"day {listed(_named_runs(rule.days, str))}"] if rule.days else []
    by_day = f"on {listed([*days, *map(_moving_day_in_words, rule.moving_days)])} of the month"
    weekdays = _named_runs(rule.weekdays, _weekday_name)
    weekdays += [f"the {_NTH[nth]} {_weekday_name(day)} of the month" for day, nth in rule.nth_weekdays]
    if rule.either:
        return "" if rule.any_day or rule.any_weekday else f"{by_day} and also on {listed(weekdays)}"
    if rule.any_weekday:
        return "" if rule.any_day else by_day
    return f"on {listed(weekdays)}" if rule.any_day else f"{by_day} if it is {listed(weekdays, 'or')}"


def _moving_day_in_words(moving: MovingDay) -> str:
    if moving.number == LAST:
        return "the last weekday" if moving.nearest_weekday else "the last day"
    if moving.number > 0:
        day = f"day {moving.number}"
    else:
        day = f"the day {counted(LAST - moving.number, 'day')} before the last"
    return f"the weekday nearest {day}" if moving.nearest_weekday else day


def _weekday_name(number: int) -> str:
    return CRON_WEEKDAYS[number].title()


def _named_runs(values: tuple[int, ...], name: Callable[[int], str]) -> list[str]:
    names: list[str] = []
    for first, last in runs_of(values):
        names += [f"{name(first)} to {name(last)}"] if last - first > 1 else map(name, range(first, last + 1))
    return names


def listed(items: list[str], conjunction: str = "and") -> str:
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else items[0]

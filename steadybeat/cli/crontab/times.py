"""Checks that a line's time fields mean to Steadybeat what they meant to cron."""

import re
from datetime import UTC, datetime

from steadybeat.schedules import ScheduleError, Timetable
from steadybeat.schedules.cron.dialects import MACROS
from steadybeat.schedules.cron.fields import DAY, HOUR, MINUTE, MONTH, UNIX_WEEKDAY, Field

STARTUP = "@startup"
_FIELDS = (MINUTE, HOUR, DAY, MONTH, UNIX_WEEKDAY)
_ITEM = re.compile(r"(\w+)|(?:\*|(\w+)-(\w+))(?:/[0-9]+)?")


def schedule_of(written: str, timezone: str) -> str:
    """Raises ScheduleError if a job could not be saved with it."""
    if written.lower() == "@reboot":
        return STARTUP
    if written.startswith("@") and written.lower() not in MACROS:
        raise ScheduleError(f"cron's words for a time are {', '.join(MACROS)} and @reboot")
    Timetable.build(written, timezone=timezone).check_fires(datetime.now(UTC))
    return written


def difference(schedule: str) -> str:
    """Why a valid schedule would fire at other times than it did under cron. Empty if it would not."""
    if schedule == STARTUP:
        return "@reboot meant this machine's boot, but @startup means the first beat's start, on any one worker"
    if schedule.startswith("@"):
        return ""
    for field, text in zip(_FIELDS, schedule.split(), strict=False):
        for item in text.split(","):
            if (values := _values_in(field, item)) is None:
                return f'{field.name} "{item}" has a meaning here that it does not have in Debian\'s cron'
            if values != sorted(values):
                return f'{field.name} "{item}" runs backwards, which matches nothing in cron but wraps around here'
    return ""


def _values_in(field: Field, item: str) -> list[int] | None:
    """The item's value or the ends of its range, or None if cron has no such form."""
    if not (found := _ITEM.fullmatch(item)):
        return None
    try:
        return [field.number(word) for word in found.groups() if word]
    except ScheduleError:
        return None

"""Which days a cron expression's two day fields select."""

import re
from calendar import SATURDAY, SUNDAY, monthrange
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import NamedTuple

from cronsim import CronSim

from steadybeat.schedules.cron.fields import DAY, QUARTZ_WEEKDAY, Field
from steadybeat.schedules.errors import ScheduleError

LAST = -1


class MovingDay(NamedTuple):
    """`L`, `L-3`, `15W` or `LW`."""

    number: int  # From the month's end if negative: -1 is its last day.
    nearest_weekday: bool

    def in_month(self, year: int, month: int) -> int | None:
        length = monthrange(year, month)[1]
        day = self.number if self.number > 0 else length + 1 + self.number
        if not 1 <= day <= length:
            return None
        weekday = date(year, month, day).weekday()
        # The nearest weekday never leaves the month.
        if self.nearest_weekday and weekday == SATURDAY:
            return day - 1 if day > 1 else day + 2
        if self.nearest_weekday and weekday == SUNDAY:
            return day + 1 if day < length else day - 2
        return day


class NthWeekday(NamedTuple):
    """`FRI#3`, or `FRIL` with `nth` LAST."""

    weekday: int
    nth: int


@dataclass(frozen=True, slots=True, eq=False)
class CronDays:
    days: tuple[int, ...]
    weekdays: tuple[int, ...]  # 0 is Sunday, whatever the dialect.
    moving_days: tuple[MovingDay, ...] = ()
    nth_weekdays: tuple[NthWeekday, ...] = ()
    either: bool = False  # Whether matching one of the two fields is enough.

    @property
    def any_day(self) -> bool:
        return len(self.days) == 31

    @property
    def any_weekday(self) -> bool:
        return len(self.weekdays) == 7


def parse_days(day_text: str, weekday_text: str, weekday_field: Field) -> CronDays:
    days: set[int] = set()
    moving_days = []
    for item in ("*" if day_text == "?" else day_text).split(","):
        if moving_day := _read_moving_day(item):
            moving_days.append(moving_day)
        else:
            days.update(DAY.expand(item))

    weekdays: set[int] = set()
    nth_weekdays = []
    for item in ("*" if weekday_text == "?" else weekday_text).split(","):
        if item == "L" and weekday_field is QUARTZ_WEEKDAY:  # Alone, Quartz's L is the week's last day.
            weekdays.add(6)
        elif nth_weekday := _read_nth_weekday(item, weekday_field):
            nth_weekdays.append(nth_weekday)
        else:
            weekdays.update((number - weekday_field.low) % 7 for number in weekday_field.expand(item))

    # Debian's rule: the fields are alternatives unless one starts with a star, even "*/2".
    either = day_text[0] not in "*?" and weekday_text[0] not in "*?"
    return CronDays(tuple(sorted(days)), tuple(sorted(weekdays)), tuple(moving_days), tuple(nth_weekdays), either)


def _read_moving_day(item: str) -> MovingDay | None:
    if match := re.fullmatch(r"L(?:-([0-9]{1,9}))?(W?)", item):
        before_last = int(match[1] or 0)
        if before_last > 30:
            raise ScheduleError(f'day of month "{item}" goes back more than 30 days from the last')
        return MovingDay(LAST - before_last, nearest_weekday=bool(match[2]))
    if item == "W":
        raise ScheduleError('day of month "W" needs a day before it, such as "15W"')
    if match := re.fullmatch(r"([0-9]+)W", item):
        return MovingDay(DAY.number(match[1]), nearest_weekday=True)
    return None


def _read_nth_weekday(item: str, field: Field) -> NthWeekday | None:
    match = re.fullmatch(r"([0-9]+|[A-Z]{3}|[A-Z]+DAY)(?:L|#(.*))", item)
    if not match:
        return None
    if match[2] not in (None, "1", "2", "3", "4", "5"):
        raise ScheduleError(f'day of week "{item}" needs a number from 1 to 5 after "#"')
    return NthWeekday((field.number(match[1]) - field.low) % 7, int(match[2] or LAST))


@lru_cache(maxsize=8192)
def days_in_month(rule: CronDays, year: int, month: int) -> tuple[int, ...]:
    dates = [date(year, month, day) for day in range(1, monthrange(year, month)[1] + 1)]
    by_day = {*rule.days, *(moving.in_month(year, month) for moving in rule.moving_days)}
    by_weekday = _weekday_matcher(rule.weekdays, rule.nth_weekdays).match_dow
    combine = any if rule.either else all
    return tuple(day.day for day in dates if combine((day.day in by_day, by_weekday(day))))


@lru_cache(maxsize=256)
def _weekday_matcher(weekdays: tuple[int, ...], nth_weekdays: tuple[NthWeekday, ...]) -> CronSim:
    items = [f"{weekday}L" if nth == LAST else f"{weekday}#{nth}" for weekday, nth in nth_weekdays]
    return CronSim(f"0 0 * * {','.join([*map(str, weekdays), *items])}", datetime.min.replace(tzinfo=UTC))

"""Constraints, as windows of real time in which a job may fire."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import time
from zoneinfo import ZoneInfo

from steadybeat.schedules.day_rules import DayRules, open_days
from steadybeat.schedules.errors import ScheduleError, errors_for_field
from steadybeat.schedules.instants import parse_time_of_day
from steadybeat.schedules.wallclock import DAY, SECOND, date_of, first_of, midnight, month_of, span_at

Window = tuple[int, int]  # The start is included, the end is not.


@dataclass(frozen=True, slots=True)
class DailyHours:
    """The windows of each calendar day that `between` allows. There are two if it crosses midnight."""

    between: tuple[str, str] | None = None
    windows: tuple[Window, ...] = ((0, DAY),)


def parse_between(between: tuple[str, ...] | None) -> DailyHours:
    if between is None:
        return DailyHours()
    if len(between) != 2:
        raise ScheduleError('give a start and an end, such as ["22:00", "06:00"]', "between")
    with errors_for_field("between"):
        opening = parse_time_of_day(between[0])
        closing = time() if between[1] == "24:00" else parse_time_of_day(between[1])
    if opening == closing:
        raise ScheduleError("the window starts when it ends; leave it out to run all day", "between")
    start = _since_midnight(opening)
    end = _since_midnight(closing) or DAY
    windows = ((start, end),) if start < end else ((0, end), (start, DAY))
    return DailyHours((_format(opening), _format(closing)), windows)


def _since_midnight(clock: time) -> int:
    return (clock.hour * 3600 + clock.minute * 60 + clock.second) * SECOND


def _format(clock: time) -> str:
    return clock.isoformat("seconds" if clock.second else "minutes")


@dataclass(frozen=True, slots=True)
class Constraints:
    zone: ZoneInfo
    hours: DailyHours
    days: DayRules | None

    def window_from(self, moment: int, end: int) -> Window | None:
        """The first open window between `moment` and `end`, clipped to those two."""
        while moment < end:
            span = span_at(self.zone, moment)
            stop = min(span.end, end)
            if window := self._wall_window(moment + span.offset, stop + span.offset):
                return window[0] - span.offset, window[1] - span.offset
            moment = stop
        return None

    def windows(self, start: int, end: int) -> Iterator[Window]:
        while window := self.window_from(start, end):
            yield window
            start = window[1]

    def _wall_window(self, wall: int, end: int) -> Window | None:
        day = wall - wall % DAY
        while (day := self._open_day_from(day, end)) < end:
            for opening, closing in self.hours.windows:
                start = max(day + opening, wall)
                stop = min(day + closing, end)
                if start < stop:
                    return start, stop
            day += DAY
        return None

    def _open_day_from(self, day: int, end: int) -> int:
        while self.days and day < end:
            today = date_of(day)
            days = open_days(self.days, today.year, today.month)
            if days and days[-1] >= today.day:
                return day + (days[bisect_left(days, today.day)] - today.day) * DAY
            day = midnight(first_of(month_of(day) + 1))
        return day

"""Computes cron slots. `Pattern` works in wall time, and `Cron` applies a zone and its clock changes."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from zoneinfo import ZoneInfo

from steadybeat.schedules.cron.days import CronDays, days_in_month
from steadybeat.schedules.times import as_ranges, clipped, shifted
from steadybeat.schedules.wallclock import (
    DAY,
    LAST_MONTH,
    SECOND,
    YEAR,
    ClockRule,
    Fold,
    Gap,
    Span,
    date_of,
    first_of,
    midnight,
    month_of,
    span_after,
    span_at,
)

# The rarest pattern, 29 February on a given weekday, can have 40 years between matches.
_SEARCH_LIMIT_MONTHS = 41 * 12


@dataclass(frozen=True, slots=True, eq=False)
class Pattern:
    """The wall times that an expression matches.

    A day's times are numbered in order, so finding and counting them is arithmetic, however many there are.
    """

    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: CronDays
    months: tuple[int, ...]
    years: tuple[int, ...] | None
    written: tuple[str, ...]  # Second, minute, hour, day of month, month and day of week, as the user gave them.

    @property
    def fixed_time(self) -> bool:
        return not (self.written[1].startswith("*") or self.written[2].startswith("*"))

    @property
    def times_a_day(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def first_from(self, wall: int) -> int | None:
        passed = self._times_before(wall % DAY)
        if passed == self.times_a_day:
            wall = wall + DAY
            passed = 0
        today = wall - wall % DAY
        day = self._first_day_from(today)
        return None if day is None else day + self._time_number(passed if day == today else 0)

    def count(self, start: int, end: int) -> int:
        total = 0
        for month in range(month_of(start), month_of(end) + 1):
            first = midnight(first_of(month))
            for number in self._days_in(month):
                day = first + (number - 1) * DAY
                if start <= day and day + DAY <= end:
                    total += self.times_a_day
                elif start < day + DAY and day < end:
                    total += self._times_before(end - day) - self._times_before(max(start - day, 0))
        return total

    def ranges(self, start: int, end: int) -> Iterator[range]:
        for day in range(start - start % DAY, end, DAY):
            if date_of(day).day in self._days_in(month_of(day)):
                for times in _times_of_day(self.hours, self.minutes, self.seconds):
                    yield clipped(shifted(times, day), start, end)

    def _first_day_from(self, wall: int) -> int | None:
        this_month = month_of(wall)
        earliest = date_of(wall).day
        last_month = self.years[-1] * 12 + 11 if self.years else this_month + _SEARCH_LIMIT_MONTHS
        for month in range(this_month, min(last_month, LAST_MONTH) + 1):
            days = self._days_in(month)
            if days and days[-1] >= earliest:
                return midnight(first_of(month)) + (days[bisect_left(days, earliest)] - 1) * DAY
            earliest = 1
        return None

    def _days_in(self, month: int) -> tuple[int, ...]:
        year = month // 12
        number = month % 12 + 1
        if number not in self.months or (self.years and year not in self.years):
            return ()
        return days_in_month(self.days, year, number)

    def _times_before(self, time_of_day: int) -> int:
        minutes, second = divmod(-(-time_of_day // SECOND), 60)
        hour, minute = divmod(minutes, 60)
        times = bisect_left(self.hours, hour) * len(self.minutes) * len(self.seconds)
        if hour in self.hours:
            times += bisect_left(self.minutes, minute) * len(self.seconds)
            if minute in self.minutes:
                times += bisect_left(self.seconds, second)
        return times

    def _time_number(self, number: int) -> int:
        minutes, second = divmod(number, len(self.seconds))
        hour, minute = divmod(minutes, len(self.minutes))
        return (self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]) * SECOND


@lru_cache(maxsize=2048)
def _times_of_day(hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]) -> list[range]:
    clocks = product(hours, minutes, seconds)
    return as_ranges((hour * 3600 + minute * 60 + second) * SECOND for hour, minute, second in clocks)


@dataclass(frozen=True, slots=True)
class Cron:
    """A pattern in a zone, with a rule for its clock changes."""

    pattern: Pattern
    zone: ZoneInfo
    gap: Gap
    fold: Fold

    @classmethod
    def of(cls, pattern: Pattern, zone: ZoneInfo, rule: ClockRule) -> "Cron":
        """Unless the rule says otherwise, a fixed time runs once and a `*` hour or minute follows real time."""
        if pattern.fixed_time:
            return cls(pattern, zone, rule.gap or "run", rule.fold or "first")
        return cls(pattern, zone, rule.gap or "skip", rule.fold or "both")

    def first_from(self, moment: int, origin: int) -> int | None:
        while True:
            span = span_at(self.zone, moment)
            if moment == span.start and self._makes_up_for_gap(span):
                return moment
            wall = self.pattern.first_from(self._past_fold(moment, span) + span.offset)
            if wall is not None and wall - span.offset < self._before_fold(span):
                return wall - span.offset
            # A pattern with no later wall time can still match again if the clock is about to go back.
            if wall is None and span.end - moment > DAY:
                return None
            moment = span.end

    def count(self, start: int, end: int, origin: int) -> int:
        total = 0
        while start < end:
            span = span_at(self.zone, start)
            total += start == span.start and self._makes_up_for_gap(span)
            first = self._past_fold(start, span)
            stop = min(end, self._before_fold(span))
            if first < stop:
                total += self.pattern.count(first + span.offset, stop + span.offset)
            start = span.end
        return total

    def ranges(self, start: int, end: int) -> Iterator[range]:
        """The slots that `count` counts."""
        while start < end:
            span = span_at(self.zone, start)
            if start == span.start and self._makes_up_for_gap(span):
                yield range(start, start + 1)
            stop = min(end, self._before_fold(span))
            for walls in self.pattern.ranges(self._past_fold(start, span) + span.offset, stop + span.offset):
                yield shifted(walls, -span.offset)
            start = span.end

    def includes(self, other: "Cron", start: int) -> bool:
        """Whether it has each slot that the same pattern has under another rule, in the five years from `start`."""
        span = span_at(self.zone, start)
        while span.start < start + 5 * YEAR:
            reach = abs(span.jump)
            for side in (span.start - reach, span.start), (span.start, span.start + reach):
                if self.count(*side, origin=0) < other.count(*side, origin=0):
                    return False
            span = span_at(self.zone, span.end)
        return True

    def _past_fold(self, moment: int, span: Span) -> int:
        return max(moment, span.start - span.jump) if span.jump < 0 and self.fold == "first" else moment

    def _before_fold(self, span: Span) -> int:
        """Where the span's slots end: before the first pass of a fold, if only the second one counts."""
        if self.fold != "second":
            return span.end
        following = span_after(self.zone, span)
        return min(span.end, following.start + following.jump) if following.jump < 0 else span.end

    def _makes_up_for_gap(self, span: Span) -> bool:
        """Whether the span starts with an extra slot, which replaces the slots that the clock change skipped."""
        if span.jump <= 0 or self.gap == "skip":
            return False
        wall = span.start + span.offset
        return self.pattern.count(wall - span.jump, wall) > 0 and self.pattern.first_from(wall) != wall

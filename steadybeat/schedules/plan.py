"""A schedule combined with its bounds and constraints. It works in moments (see `wallclock`), before any spread."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from steadybeat.schedules.constraints import Constraints, Window, parse_between
from steadybeat.schedules.cron.slots import Cron
from steadybeat.schedules.day_rules import parse_day_rules
from steadybeat.schedules.durations import duration_in_words, parse_duration
from steadybeat.schedules.errors import ForeignSyntaxError, ScheduleError, errors_for_field
from steadybeat.schedules.foreign.advice import advice_on
from steadybeat.schedules.foreign.zone_prefix import split_zone, zone_named_in
from steadybeat.schedules.instants import format_date_or_time, parse_instant
from steadybeat.schedules.series import FixedInterval, MonthInterval, Once
from steadybeat.schedules.solar import Solar
from steadybeat.schedules.syntax import Kind, Schedule, parse_schedule
from steadybeat.schedules.wallclock import (
    DAY,
    END_OF_TIME,
    START_OF_TIME,
    USUAL_RULE,
    YEAR,
    ClockRule,
    date_of,
    micros,
    to_instant,
    to_moment,
    wall_at,
)

LONGEST_TEXT = 1000
# Constraints that allow no slot during a whole cycle of weekdays and leap years will never allow one.
_SEARCH_LIMIT = 41 * YEAR
# Solar events are slow to compute, and repeat from year to year.
_SOLAR_SEARCH_LIMIT = 4 * YEAR


@dataclass(frozen=True, slots=True)
class Plan:
    schedule: Schedule
    zone: ZoneInfo
    start: int | None
    end: int | None  # Included.
    initial_delay: int | None
    constraints: Constraints | None
    clock_rule: ClockRule

    def origin(self, anchor: int) -> int:
        """The moment that an interval counts from."""
        return anchor + (self.initial_delay or 0) if self.start is None else self.start

    def earliest(self, anchor: int) -> int:
        """Nothing fires before this moment."""
        start = START_OF_TIME if self.start is None else self.start
        if self.initial_delay is not None:
            return max(start, anchor + self.initial_delay)
        if self.start is None and self.schedule.kind is Kind.INTERVAL:
            return anchor + 1  # The interval counts from the anchor, but first fires one period later.
        return start

    def slot_from(self, moment: int, anchor: int, *, before_anchor: bool = False) -> int | None:
        """The earliest slot at or after `moment`."""
        if (series := self.schedule.series) is None:
            return None
        if not before_anchor:
            moment = max(moment, self.earliest(anchor))
        elif self.start is not None:
            moment = max(moment, self.start)
        origin = self.origin(anchor)
        stop = self._stop()
        search_limit = _SOLAR_SEARCH_LIMIT if isinstance(series, Solar) else _SEARCH_LIMIT
        search_end = None
        # Advance to the next slot, then to the next open window, until a slot falls inside a window.
        while moment < stop and (slot := series.first_from(moment, origin)) is not None and slot < stop:
            if self.constraints is None:
                return slot
            search_end = search_end or min(stop, slot + search_limit)
            if (window := self.constraints.window_from(slot, search_end)) is None:
                return None
            if window[0] == slot:
                return slot
            moment = window[0]
        return None

    def allowed_from(self, moment: int, anchor: int) -> int | None:
        """The earliest moment at or after `moment` that bounds and constraints allow."""
        moment = max(moment, self.earliest(anchor))
        if self.constraints is None:
            return moment if moment < self._stop() else None
        window = self.constraints.window_from(moment, min(self._stop(), moment + _SEARCH_LIMIT))
        return window[0] if window else None

    def first_from(self, moment: int, anchor: int) -> int | None:
        """The earliest moment at which the job can fire, also for a schedule without slots, such as `delay`."""
        return self.slot_from(moment, anchor) if self.schedule.series else self.allowed_from(moment, anchor)

    def count(self, first: int, last: int, anchor: int) -> int:
        """How many slots lie from one slot to another, both included."""
        if (series := self.schedule.series) is None:
            return 0
        windows = self.constraints.windows(first, last + 1) if self.constraints else [(first, last + 1)]
        return sum(series.count(start, end, self.origin(anchor)) for start, end in windows)

    def open_windows(self, start: int, end: int, anchor: int) -> Iterable[Window]:
        """Where bounds and constraints allow the job to fire, from `start`, included, to `end`, excluded."""
        start = max(start, self.earliest(anchor))
        end = min(end, self._stop())
        return self.constraints.windows(start, end) if self.constraints else [(start, end)]

    def ranges(self, start: int, end: int, anchor: int) -> Iterator[range]:
        """The slots from `start`, included, to `end`, excluded."""
        series = self.schedule.series
        origin = self.origin(anchor)
        for moment, stop in self.open_windows(start, end, anchor):
            if isinstance(series, Cron):
                yield from series.ranges(moment, stop)
            elif isinstance(series, FixedInterval):
                yield range(series.first_from(moment, origin), stop, series.period)
            else:
                slot = series.first_from(moment, origin) if series else None
                while series and slot is not None and slot < stop:
                    yield range(slot, slot + 1)
                    slot = series.first_from(slot + 1, origin)

    def last_slot(self, known: int, until: int, anchor: int, *, before_anchor: bool = False) -> int:
        """The latest slot up to `until`, found by binary search from the slot `known`."""
        slot_from = partial(self.slot_from, anchor=anchor, before_anchor=before_anchor)
        while (following := slot_from(known + 1)) is not None and following <= until:
            middle = (following + until + 1) // 2
            slot = slot_from(middle)
            if slot is not None and slot <= until:
                known = slot
            else:
                known = following
                until = middle
        return known

    def describe(self) -> str:
        parts = [self.schedule.describe()]
        if self.constraints and self.constraints.days:
            parts.append(self.constraints.days.describe())
        if self.constraints and self.constraints.hours.between:
            parts.append("between {} and {}".format(*self.constraints.hours.between))
        if self.start is not None:
            parts.append(f"from {self.local_text(self.start)}")
        if self.end is not None:
            whole_day = wall_at(self.zone, self.end + 1) % DAY == 0
            parts.append(f"until {date_of(wall_at(self.zone, self.end)) if whole_day else self.local_text(self.end)}")
        if self.initial_delay:
            parts.append(f"after first waiting {duration_in_words(timedelta(microseconds=self.initial_delay))}")
        return ", ".join(parts)

    def local_text(self, moment: int) -> str:
        return format_date_or_time(to_instant(wall_at(self.zone, moment)).replace(tzinfo=None, microsecond=0))

    def _stop(self) -> int:
        return END_OF_TIME if self.end is None else min(self.end + 1, END_OF_TIME)


def parse_plan(
    schedule: str,
    timezone: str | None,
    start: str | None,
    end: str | None,
    initial_delay: timedelta | None,
    between: tuple[str, ...] | None,
    only_on: tuple[str, ...],
    calendar: str | None,
    days_off: tuple[date, ...],
    clock_rule: ClockRule,
    name: str,
) -> Plan:
    parsed, zone = _read_schedule(schedule, timezone, clock_rule, name)
    is_on_the_clock = isinstance(parsed.series, Cron | MonthInterval | Once)
    if clock_rule != USUAL_RULE and not is_on_the_clock and parsed.kind is not Kind.MANUAL:
        raise ScheduleError("clock changes do not affect this schedule; remove this key, or use cron", "clock_change")
    with errors_for_field("start"):
        first = None if start is None else to_moment(parse_instant(start, zone))
    with errors_for_field("end"):
        last = None if end is None else to_moment(parse_instant(end, zone, end_of_day=True))
    if first is not None and last is not None and last < first:
        raise ScheduleError(f"the end is before the start, {start}", "end")
    with errors_for_field("initial_delay"):
        wait = None if initial_delay is None else micros(parse_duration(initial_delay))
    hours = parse_between(between)
    days = parse_day_rules(only_on, calendar, days_off)
    constraints = Constraints(zone, hours, days) if hours.between or days else None
    return Plan(parsed, zone, first, last, wait, constraints, clock_rule)


def _read_schedule(schedule: str, timezone: str | None, rule: ClockRule, name: str) -> tuple[Schedule, ZoneInfo]:
    if len(schedule) > LONGEST_TEXT:
        raise ScheduleError(f"a schedule cannot be longer than {LONGEST_TEXT} characters")
    text, zone = split_zone(schedule, timezone)
    try:
        return parse_schedule(text, zone, rule, name), zone
    except ScheduleError:
        if advice := advice_on(text, zone_named_in(schedule)):
            raise ForeignSyntaxError(advice) from None
        raise

"""The `Series` protocol for slots before bounds and constraints, and the series for intervals and single instants."""

from calendar import monthrange
from dataclasses import dataclass
from typing import Protocol
from zoneinfo import ZoneInfo

from steadybeat.schedules.wallclock import DAY, LAST_MONTH, date_of, first_of, midnight, moment_of, month_of, wall_at


class Series(Protocol):
    """`origin` is the moment that an interval counts from; a series tied to the calendar ignores it."""

    def first_from(self, moment: int, origin: int) -> int | None:
        """The earliest slot at or after `moment`."""

    def count(self, start: int, end: int, origin: int) -> int:
        """How many slots lie from `start`, included, to `end`, excluded."""


@dataclass(frozen=True, slots=True)
class FixedInterval:
    period: int

    def first_from(self, moment: int, origin: int) -> int:
        return moment + (origin - moment) % self.period

    def count(self, start: int, end: int, origin: int) -> int:
        return len(range(self.first_from(start, origin), end, self.period))


@dataclass(frozen=True, slots=True)
class MonthInterval:
    months: int
    zone: ZoneInfo

    def first_from(self, moment: int, origin: int) -> int:
        return self._slot(self._steps_to(moment, origin), origin)

    def count(self, start: int, end: int, origin: int) -> int:
        return self._steps_to(end, origin) - self._steps_to(start, origin)

    def _steps_to(self, moment: int, origin: int) -> int:
        steps = (month_of(moment) - month_of(origin) - 1) // self.months
        while self._slot(steps, origin) < moment:
            steps += 1
        return steps

    def _slot(self, steps: int, origin: int) -> int:
        if steps == 0:  # The origin may be in the second pass of a fold, which a wall time cannot express.
            return origin
        # Always counted from the origin, so that a short month does not pull later slots forward.
        wall = wall_at(self.zone, origin)
        month = first_of(min(max(month_of(wall) + steps * self.months, 12), LAST_MONTH + 1))
        day = min(date_of(wall).day, monthrange(month.year, month.month)[1])
        return moment_of(self.zone, midnight(month.replace(day=day)) + wall % DAY)


@dataclass(frozen=True, slots=True)
class Once:
    at: int

    def first_from(self, moment: int, origin: int) -> int | None:
        return self.at if moment <= self.at else None

    def count(self, start: int, end: int, origin: int) -> int:
        return int(start <= self.at < end)

"""The `Series` protocol for slots before bounds and constraints, and the series for intervals and single instants."""

from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Protocol
from zoneinfo import ZoneInfo

from steadybeat.schedules.wallclock import (
    DAY,
    LAST_MONTH,
    ClockRule,
    date_of,
    first_of,
    midnight,
    moments_of,
    month_of,
    wall_at,
)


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
    rule: ClockRule

    def first_from(self, moment: int, origin: int) -> int | None:
        return next(self._slots_from(moment, origin), None)

    def count(self, start: int, end: int, origin: int) -> int:
        return sum(1 for _ in takewhile(lambda slot: slot < end, self._slots_from(start, origin)))

    def _slots_from(self, moment: int, origin: int) -> Iterator[int]:
        # Always counted from the origin, so that a short month does not pull later slots forward.
        wall = wall_at(self.zone, origin)
        first_month = month_of(wall)
        earlier_steps = (month_of(moment) - first_month - 1) // self.months
        for number in range(first_month + earlier_steps * self.months, LAST_MONTH + 1, self.months):
            month = first_of(max(number, 12))
            day = month.replace(day=min(date_of(wall).day, monthrange(month.year, month.month)[1]))
            # The origin may be in the second pass of a fold, which a wall time cannot express.
            slots = (origin,) if number == first_month else moments_of(self.zone, midnight(day) + wall % DAY, self.rule)
            yield from (slot for slot in slots if slot >= moment)


@dataclass(frozen=True, slots=True)
class Once:
    moments: tuple[int, ...]  # A clock change can make it none, or two.

    def first_from(self, moment: int, origin: int) -> int | None:
        return next((at for at in self.moments if moment <= at), None)

    def count(self, start: int, end: int, origin: int) -> int:
        return sum(start <= at < end for at in self.moments)

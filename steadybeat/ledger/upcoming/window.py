"""The stretch of time that a forecast covers, read from what a person types."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from steadybeat.ledger.errors import RefusedError
from steadybeat.schedules import ScheduleError, parse_duration, parse_instant, parse_time_of_day
from steadybeat.schedules.instants import read_date_or_time
from steadybeat.schedules.wallclock import SECOND, moment_of, to_moment, wall_at

USUAL_LENGTH = timedelta(hours=24)
LONGEST = timedelta(days=31)
FURTHEST = timedelta(days=366)
_MINUTE = timedelta(minutes=1)
_HOUR = 3600
_ROUND_HOURS = (1, 2, 3, 4, 6, 12, 24, 48, 96)
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, *(hours * _HOUR for hours in _ROUND_HOURS))
_FORMS = 'write a time of day, a date or a duration, such as "01:00", "2027-01-31 09:00" or "2h"'

_Bound = time | timedelta | date | None


class InvalidWindowError(RefusedError):
    def __init__(self, field: str, message: str) -> None:
        """`field` is "from" or "to"."""
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class Window:
    """Both ends are included, and neither is in the past."""

    start: datetime
    end: datetime
    zone: ZoneInfo

    @property
    def moments(self) -> tuple[int, int]:
        """The first, and the one after the last."""
        return to_moment(self.start), to_moment(self.end) + 1

    def round_times(self, most: int) -> list[int]:
        """Round times of its zone's clock, which divide it into about as many parts at most."""
        start = to_moment(self.start)
        end = to_moment(self.end)
        step = SECOND * next(each for each in _ROUND_SECONDS if each * SECOND * most >= end - start)
        wall = wall_at(self.zone, start)
        if step <= _HOUR * SECOND:
            return list(range(start + -wall % step, end + 1, step))
        walls = range(wall + -wall % step, wall_at(self.zone, end) + 1, step)
        return [moment for each in walls if start <= (moment := moment_of(self.zone, each)) <= end]


def parse_window(since: str, until: str, now: datetime, zone: ZoneInfo) -> Window:
    """Either text may be empty. Times of day mean the next such window, or the rest of one that has begun."""
    first = _read("from", since)
    last = _read("to", until)
    start = _start(first, last, now, zone)
    # "From 1h to 3h" counts both from now, but "from 01:00 to 2h" gives a length.
    end = _end(last, now if isinstance(first, timedelta) and isinstance(last, timedelta) else start, zone)
    if end <= now:
        raise InvalidWindowError("to" if last is not None else "from", "the window is not in the future")
    if end <= start:
        raise InvalidWindowError("to", "the window must end after it starts")
    if end - max(start, now) > LONGEST + timedelta(hours=1):  # The clock may go back in a month of whole days.
        raise InvalidWindowError("to", f"the window may be {LONGEST.days} days long at most")
    return Window(max(start, now), end, zone)


def _read(field: str, text: str) -> _Bound:
    text = text.strip()
    try:
        if text.lower() in ("", "now"):
            return None if field == "from" or not text else timedelta()
        if re.fullmatch(r"[0-9]+(:[0-9]+)+", text):
            return time() if text == "24:00" else parse_time_of_day(text)
        if re.match(r"[0-9]+[-/.][0-9]+[-/.]", text):
            return read_date_or_time(text)
        # A bare number would be seconds, where an hour of the day is likelier to be meant.
        if re.fullmatch(r"[-+]?[0-9.]+ ?[A-Za-z].*", text) and not re.search(r"[ap]\.?m\b", text, re.I):
            return parse_duration(text.removeprefix("+"))
    except ScheduleError as error:
        raise InvalidWindowError(field, str(error)) from None
    raise InvalidWindowError(field, _FORMS)


def _start(first: _Bound, last: _Bound, now: datetime, zone: ZoneInfo) -> datetime:
    if isinstance(first, time):
        starts = _days_around(first, now, zone)
        if isinstance(last, time):  # On one day, a clock change may skip the whole window.
            starts = [start for start in starts if not first < last <= start.astimezone(zone).time()]
        if isinstance(last, time | timedelta):
            return next(start for start in starts if start > now or _end(last, start, zone) > now)
        return next(start for start in starts if start + _MINUTE > now)
    start = parse_instant(first, zone) if isinstance(first, date) else now + (first or timedelta())
    if start > now + FURTHEST:
        raise InvalidWindowError("from", "the window must start within a year")
    if start < now - FURTHEST:
        raise InvalidWindowError("from", "the window starts more than a year ago")
    return start


def _end(last: _Bound, start: datetime, zone: ZoneInfo) -> datetime:
    if isinstance(last, time):
        return next(end for end in _days_around(last, start, zone) if end > start)
    if isinstance(last, date):
        return parse_instant(last, zone, end_of_day=True)
    return start + (USUAL_LENGTH if last is None else last)


def _days_around(clock: time, instant: datetime, zone: ZoneInfo) -> list[datetime]:
    """When the clock shows a time, from the day before an instant. One that it skips means the end of the gap."""
    day = instant.astimezone(zone).date()
    return [parse_instant(datetime.combine(day + timedelta(days=days), clock), zone) for days in range(-1, 3)]

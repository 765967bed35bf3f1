"""Converts between real time and the wall clock of a zone.

Inside this package both are whole microseconds since 1970: a *moment* counts real time, and a *wall* time counts what
the clock shows. A *gap* is wall time that a clock change skips, and a *fold* is wall time that it repeats. Unlike aware
datetimes, integers compare correctly in a fold and never overflow.
"""

from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

SECOND = 1_000_000
DAY = 86_400 * SECOND
YEAR = 366 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_ORDINAL = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)


def micros(duration: timedelta) -> int:
    return duration // _MICROSECOND


def to_moment(instant: datetime) -> int:
    return (instant - _EPOCH) // _MICROSECOND


def to_instant(moment: int) -> datetime:
    return _EPOCH + _MICROSECOND * moment


def midnight(day: date) -> int:
    return (day.toordinal() - _EPOCH_ORDINAL) * DAY


def date_of(wall: int) -> date:
    return date.fromordinal(wall // DAY + _EPOCH_ORDINAL)


def month_of(wall: int) -> int:
    """Months since year 0, so that stepping by months is plain addition."""
    day = date_of(wall)
    return day.year * 12 + day.month - 1


def first_of(month: int) -> date:
    return date(month // 12, month % 12 + 1, 1)


# A margin inside datetime's range, so that no offset or look-ahead can overflow it.
START_OF_TIME = midnight(date(2, 1, 1))
END_OF_TIME = midnight(date(9999, 1, 1))
LAST_MONTH = month_of(END_OF_TIME)


class Span(NamedTuple):
    """A period of real time, `start` included and `end` excluded, during which a zone's offset is constant."""

    start: int
    end: int
    offset: int
    jump: int  # How far the clock moved at `start`: forward over a gap, or back into a fold.


def span_at(zone: ZoneInfo, moment: int) -> Span:
    return next(span for span in _spans(zone, moment // YEAR) if moment < span.end)


def wall_at(zone: ZoneInfo, moment: int) -> int:
    return moment + _offset(zone, moment)


def moment_of(zone: ZoneInfo, wall: int) -> int:
    """When the clock first shows `wall`; for a time that it skips, the end of the gap."""
    span = span_at(zone, wall - DAY)
    while wall - span.offset >= span.end:
        span = span_at(zone, span.end)
    return max(wall - span.offset, span.start)


@lru_cache(maxsize=2048)
def _spans(zone: ZoneInfo, year: int) -> tuple[Span, ...]:
    # zoneinfo does not list its transitions, so sample the offset once a day. Starting early catches a fold that began
    # just before this year.
    start = year * YEAR - 2 * DAY
    end = (year + 1) * YEAR
    offset = _offset(zone, start)
    jump = 0
    spans = []
    for probe in range(start + DAY, end + 1, DAY):
        if (new_offset := _offset(zone, probe)) != offset:
            change = _find_change(zone, probe - DAY, probe)
            spans.append(Span(start, change, offset, jump))
            start = change
            jump = new_offset - offset
            offset = new_offset
    return (*spans, Span(start, end, offset, jump))


def _find_change(zone: ZoneInfo, before: int, after: int) -> int:
    old_offset = _offset(zone, before)
    while after - before > 1:
        middle = (before + after) // 2
        if _offset(zone, middle) == old_offset:
            before = middle
        else:
            after = middle
    return after


def _offset(zone: ZoneInfo, moment: int) -> int:
    local = to_instant(min(max(moment, START_OF_TIME), END_OF_TIME)).astimezone(zone)
    return micros(local.utcoffset() or timedelta(0))

"""Converts between real time and the wall clock of a zone.

Inside this package both are whole microseconds since 1970: a *moment* counts real time, and a *wall* time counts what
the clock shows. A *gap* is wall time that a clock change skips, and a *fold* is wall time that it repeats. Unlike aware
datetimes, integers compare correctly in a fold and never overflow.
"""

from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple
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


Gap = Literal["run", "skip"]
Fold = Literal["first", "second", "both"]


class ClockRule(NamedTuple):
    """What becomes of a slot in a gap, and of one in a fold. None leaves that to the kind of schedule."""

    gap: Gap | None = None
    fold: Fold | None = None

    def describe(self) -> list[str]:
        gaps = {"run": "run right after the change", "skip": "are dropped"}
        folds = {"first": "the first time only", "second": "the second time only", "both": "both times"}
        return [
            *([f"times that a clock change skips {gaps[self.gap]}"] if self.gap else []),
            *([f"times that a clock change repeats run {folds[self.fold]}"] if self.fold else []),
        ]


USUAL_RULE = ClockRule()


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


def moments_of(zone: ZoneInfo, wall: int, rule: ClockRule) -> tuple[int, ...]:
    """The slots of one wall time: none, one or two."""
    first = moment_of(zone, wall)
    if rule == USUAL_RULE:
        return (first,)
    if wall_at(zone, first) != wall:
        return () if rule.gap == "skip" else (first,)
    following = span_after(zone, span_at(zone, first))
    second = wall - following.offset
    if second == first or second < following.start or rule.fold in (None, "first"):
        return (first,)
    return (first, second) if rule.fold == "both" else (second,)


def span_after(zone: ZoneInfo, span: Span) -> Span:
    """The span after the next clock change, if that is near. Spans are also cut once a year, without a change."""
    following = span_at(zone, span.end)
    return following if following.start == span.end else span_at(zone, following.end)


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

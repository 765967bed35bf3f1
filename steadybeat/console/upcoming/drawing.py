"""A forecast as SVG geometry: a time axis, the load as bars, and a track of marks for each job."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import dateformat
from django.utils.translation import gettext as _

from steadybeat.console.ui import charts, wording
from steadybeat.ledger.upcoming.forecast import Forecast
from steadybeat.ledger.upcoming.load import Column
from steadybeat.ledger.upcoming.starts import Entry
from steadybeat.ledger.upcoming.window import Window
from steadybeat.schedules.times import Times
from steadybeat.schedules.wallclock import to_instant, to_moment

WIDTH = 1000
"""Of a track's `viewBox`, which is stretched to the page."""
TIMES_NAMED = 4
_TICKS = 8
_ROUNDING_UP = timedelta(microseconds=999_999)
_LEAST_GAP = 7
"""Starts that are closer together make a band."""


class Tick(NamedTuple):
    x: str
    label: str


class LoadBar(NamedTuple):
    x: str
    width: str
    segments: list[charts.Segment]
    title: str
    start: str
    end: str


class Track(NamedTuple):
    entry: Entry
    paths: list[tuple[str, str]]
    """Each with its class."""
    when: str
    running_until: str


class Drawing:
    def __init__(self, forecast: Forecast) -> None:
        self.forecast = forecast
        self.window = forecast.window
        self._start, self._stop = self.window.moments
        self._ticks = self.window.round_times(_TICKS)
        self._top = charts.round_count(max(forecast.load.peak.runs, forecast.capacity))

    def ticks(self) -> list[Tick]:
        return [Tick(self._percent(moment), self._tick_label(moment)) for moment in self._ticks]

    def grid(self) -> str:
        return "".join(f"M{self._x(moment):.1f} -50v100" for moment in self._ticks)

    def scale(self) -> list[str]:
        return [wording.number(self._top), wording.number(self._top // 2), "0"]

    def capacity_y(self) -> str:
        return charts.percent(100 - 100 * self.forecast.capacity / self._top)

    def bars(self) -> list[LoadBar]:
        return [self._bar(column) for column in self.forecast.load.columns if column.runs]

    def busiest(self) -> LoadBar:
        return self._bar(self.forecast.load.peak)

    def peak_time(self) -> str:
        return self.time(self.forecast.load.peak.at)

    def track(self, entry: Entry) -> Track:
        marks = [*self._marks(entry.earlier, entry.length, "earlier"), *self._marks(entry.held, entry.length, "held")]
        marks += self._marks(entry.starts, entry.length, "approximate" if entry.is_approximate else "")
        until = self.time(entry.running_until) if entry.running_until else ""
        return Track(entry, marks, self._when(entry.starts), until)

    def time(self, instant: datetime) -> str:
        """As short as it can be, and still name one time of the window."""
        local = instant.astimezone(self.window.zone)
        words = [f"{local:%H:%M:%S}" if local.second and self._is_short() else f"{local:%H:%M}"]
        if local.date() != self.window.start.astimezone(self.window.zone).date() and not self._is_short(hours=20):
            # Translators: a format of Django's "date" filter.
            words.insert(0, dateformat.format(local, "D" if self._is_short(hours=6 * 24) else _("M j,")))
        if local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset():  # The clock shows it twice.
            words.append(f"{local:%Z}")
        return " ".join(words)

    def _is_short(self, hours: int = 3) -> bool:
        return self.window.end - self.window.start <= timedelta(hours=hours)

    def _tick_label(self, moment: int) -> str:
        local = to_instant(moment).astimezone(self.window.zone)
        if local.second:
            return f"{local:%H:%M:%S}"
        return f"{local:%H:%M}" if local.hour or local.minute else _day(local)

    def _when(self, starts: Times) -> str:
        if starts.count <= TIMES_NAMED:
            return " · ".join(self.time(to_instant(each)) for each in starts)
        first, last = (self.time(to_instant(each)) for each in (starts.first, starts.last))
        values = {"count": wording.number(starts.count), "first": first, "last": last}
        return _("%(count)s runs, %(first)s to %(last)s") % values

    def _bar(self, column: Column) -> LoadBar:
        left, right = (100 * self._x(to_moment(each)) / WIDTH for each in (column.start, column.end))
        within = min(column.runs, self.forecast.capacity or column.runs)
        amounts = [(kind, runs) for kind, runs in (("expected", within), ("excess", column.runs - within)) if runs]
        title = _("%(time)s: %(count)s at once") % {"time": self.time(column.at), "count": wording.number(column.runs)}
        width = (right - left) * charts.BAR_SHARE
        place = map(charts.percent, ((left + right - width) / 2, width))
        bounds = (_as_typed(each, self.window) for each in (column.start, column.end + _ROUNDING_UP))
        return LoadBar(next(place), next(place), charts.stack(amounts, self._top), title, next(bounds), next(bounds))

    def _marks(self, starts: Times, length: int, kind: str) -> Iterator[tuple[str, str]]:
        """Up to two paths. Each has a few hundred boxes at most, however many runs there are."""
        spans: list[tuple[float, float, bool]] = []
        for times in starts.ranges:
            if len(times) > TIMES_NAMED and times.step * WIDTH < _LEAST_GAP * (self._stop - self._start):
                spans.append((self._x(times.start), self._x(times[-1] + length), True))
            else:
                spans += ((self._x(start), self._x(start + length), False) for start in times)
        for is_band in (True, False):
            boxes = _merged(sorted((left, right) for left, right, of_band in spans if of_band == is_band))
            if path := "".join(f"M{left:.1f} 3H{right:.1f}V7H{left:.1f}z" for left, right in boxes):
                yield f"{kind} band" if is_band else kind, path

    def _x(self, moment: int) -> float:
        return min(max(WIDTH * (moment - self._start) / (self._stop - self._start), 0), WIDTH)

    def _percent(self, moment: int) -> str:
        return charts.percent(100 * self._x(moment) / WIDTH)


def _merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    boxes = spans[:1]
    for left, right in spans[1:]:
        if left - boxes[-1][1] < 2:
            boxes[-1] = (boxes[-1][0], max(right, boxes[-1][1]))
        else:
            boxes.append((left, right))
    return boxes


def _as_typed(instant: datetime, window: Window) -> str:
    return instant.astimezone(window.zone).isoformat(" ", "seconds")


def _day(local: datetime) -> str:
    # Translators: a format of Django's "date" filter.
    return dateformat.format(local, _("D j"))

"""Bar charts as SVG geometry, in percent, so that they stretch with the page and need no inline style."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

from steadybeat.console.ui import wording
from steadybeat.ledger.models import Run, Status

STACKED = (Status.SUCCEEDED, Status.SENT, Status.SKIPPED, Status.CANCELLED, Status.MISSED, Status.LOST, Status.FAILED)
RUN_COLUMNS = 60
_MIN_HEIGHT = 2.5
"""In percent. One failure among a million runs must still be visible."""
BAR_SHARE = 0.72
_ROUND_SECONDS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 10, 20, 30, 60, 120, 240, 600, 1200, 1800, 3600, 7200)


class Segment(NamedTuple):
    status: str
    y: str
    height: str


class Bar(NamedTuple):
    x: str
    width: str
    segments: list[Segment]
    title: str
    run_id: str = ""


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    scale: list[str]
    """The labels of the vertical axis, from the top down."""
    labels: list[str]


def outcome_chart(hours: Sequence[tuple[datetime, Mapping[str, int]]], zone: ZoneInfo) -> Chart:
    top = round_count(max(sum(counts.values()) for _start, counts in hours))
    bars = []
    for column, (start, counts) in enumerate(hours):
        shown = [(status.value, counts[status]) for status in STACKED if counts.get(status)]
        lines = [f"{wording.word(status)}: {wording.number(amount)}" for status, amount in shown]
        title = "\n".join([f"{start.astimezone(zone):%H:%M}", *lines])
        bars.append(Bar(*_place(column, len(hours)), stack(shown, top), title))
    labels = [f"{start.astimezone(zone):%H:%M}" for start, _counts in hours[::4]]
    return Chart(bars, [wording.number(top), wording.number(top // 2), "0"], labels)


def time_chart(measured: Sequence[tuple[Run, timedelta]], zone: ZoneInfo, now: datetime) -> Chart:
    """A bar for each run, oldest first."""
    highest = max(length.total_seconds() for _run, length in measured)
    top = next((seconds for seconds in _ROUND_SECONDS if seconds >= highest), (highest // 7200 + 1) * 7200)
    columns = max(len(measured), RUN_COLUMNS // 2)
    bars = []
    for column, (run, length) in enumerate(measured, columns - len(measured)):
        title = f"{wording.absolute(run.ready_at, zone, now)}\n{wording.word(run.status)}: {wording.duration(length)}"
        bars.append(
            Bar(*_place(column, columns), stack([(run.status, length.total_seconds())], top), title, str(run.id))
        )
    return Chart(bars, [*(wording.duration(timedelta(seconds=top / share)) for share in (1, 2)), "0"], [])


def round_count(highest: int) -> int:
    """The top of a scale. Half of it is a whole number too."""
    tops: Iterator[int] = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10, 12, 16))
    return next(top for top in tops if top >= highest)


def _place(column: int, columns: int) -> tuple[str, str]:
    width = 100 / columns
    return percent((column + (1 - BAR_SHARE) / 2) * width), percent(width * BAR_SHARE)


def stack(amounts: Sequence[tuple[str, float]], top: float) -> list[Segment]:
    heights = [max(100 * amount / top, _MIN_HEIGHT) for _status, amount in amounts]
    fit = 100 / max(sum(heights), 100)
    segments = []
    y = 100.0
    for (status, _amount), height in zip(amounts, heights, strict=True):
        y -= height * fit
        segments.append(Segment(status, percent(y), percent(height * fit)))
    return segments


def percent(value: float) -> str:
    return f"{value:.2f}%"

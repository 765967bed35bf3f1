"""How many runs are expected to be under way at once, if each takes its usual time and finds a worker."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate, chain, count, pairwise
from typing import NamedTuple

from steadybeat.executors.jobs.policy import Misfire, Overlap
from steadybeat.ledger.upcoming.starts import Entry, Source
from steadybeat.ledger.upcoming.window import Window
from steadybeat.schedules.times import shifted
from steadybeat.schedules.wallclock import to_instant

COLUMNS = 100
_STARTS_OF_ONE_JOB = 3000
"""A job with more in the window counts by its average."""


class Column(NamedTuple):
    start: datetime
    end: datetime
    runs: int
    """The most that are under way at any one instant."""
    at: datetime
    """The first such instant."""


class Load(NamedTuple):
    columns: list[Column]
    averaged: int
    """How many jobs run so often that they count by their average."""

    @property
    def peak(self) -> Column:
        return max(self.columns, key=lambda column: column.runs)


def load_of(entries: Sequence[Entry], window: Window, most_starts: float) -> Load:
    """Places up to `most_starts` runs one by one, beginning with the jobs that run least often."""
    start, stop = window.moments
    edges = [*sorted({start, *window.round_times(COLUMNS)} - {stop - 1}), stop]
    starts: list[int] = []
    ends: list[int] = []
    frequent = []
    for entry in sorted((each for each in entries if not each.job.is_outside), key=_size):
        if _size(entry) > min(_STARTS_OF_ONE_JOB, most_starts - len(starts)):
            frequent.append(entry)
            continue
        for times in _as_admitted(entry):
            starts += times
            ends += shifted(times, entry.length)
    peaks = _peaks(sorted(starts), sorted(ends), edges)
    columns = [
        Column(to_instant(first), to_instant(min(last, stop - 1)), runs + _rounded_up(mean), to_instant(at))
        for (first, last), (runs, at), mean in zip(pairwise(edges), peaks, _averages(frequent, edges), strict=True)
    ]
    return Load(columns, len(frequent))


def _rounded_up(mean: float) -> int:
    """A job that runs now and then needs a place, but a trace above a whole number does not need another."""
    return max(math.ceil(mean - 0.01), int(mean > 1e-9))


def _size(entry: Entry) -> int:
    return entry.starts.count + entry.earlier.count


def _places(entry: Entry) -> float:
    """How many of its runs may be under way at once."""
    policy = entry.job.policy
    if policy.concurrency and not policy.concurrency.per:
        return policy.concurrency.limit
    return math.inf if policy.runs_side_by_side else 1


def _as_admitted(entry: Entry) -> list[range]:
    """The starts after the overlap rule: one that finds no place is put off, or else left out."""
    times = entry.earlier + entry.starts
    places = _places(entry)
    ranges = times.ranges
    if times.count <= places:
        return ranges
    is_spaced = all(each.step >= entry.length or len(each) == 1 for each in ranges) and all(
        later.start - each[-1] >= entry.length for each, later in pairwise(ranges)
    )
    if is_spaced:
        return ranges
    policy = entry.job.policy
    catches_up = entry.release and policy.misfire is Misfire.ALL
    is_never_skipped = entry.source in (Source.AFTER, Source.ENQUEUED) or catches_up
    waits = is_never_skipped or policy.overlap in (Overlap.QUEUE, Overlap.ALLOW)
    latest = deque[int](maxlen=int(places))
    admitted = []
    for start in times:
        free_at = latest[0] + entry.length if len(latest) == places else start
        if waits or free_at <= start:
            latest.append(max(start, free_at))
            admitted.append(range(latest[-1], latest[-1] + 1))
    return admitted


def _peaks(starts: list[int], ends: list[int], edges: list[int]) -> Iterator[tuple[int, int]]:
    """For each column: the most runs at once, and when. Their number can rise only at a start."""
    started = dict(zip(starts, count(1)))
    moments = list(started)
    levels = [total - bisect_right(ends, moment) for moment, total in started.items()]
    for first, last in pairwise(edges):
        carried = bisect_right(starts, first) - bisect_right(ends, first)
        at = bisect_right(moments, first)
        within = levels[at : bisect_right(moments, last - 1)]
        most = max(within, default=0)
        yield (most, moments[at + within.index(most)]) if most > carried else (carried, first)


def _averages(entries: Sequence[Entry], edges: list[int]) -> list[float]:
    """The mean number of these entries' runs in each column."""
    partial = [0.0] * len(edges)
    from_then_on = [0.0] * len(edges)
    for start, end, level in chain.from_iterable(map(_plateaus, entries)):
        for moment, change in ((max(start, edges[0]), level), (max(end, edges[0]), -level)):
            if moment < edges[-1]:
                at = bisect_right(edges, moment) - 1
                partial[at] += change * (edges[at + 1] - moment) / (edges[at + 1] - edges[at])
                from_then_on[at + 1] += change
    return [part + whole for part, whole in zip(partial, accumulate(from_then_on), strict=True)][:-1]


def _plateaus(entry: Entry) -> Iterator[tuple[int, int, float]]:
    """For each range of starts: from when to when how many of its runs are under way, on average."""
    places = _places(entry)
    full_until = 0
    for times in sorted((entry.earlier + entry.starts).ranges, key=lambda each: each.start):
        level = min(entry.length / times.step, len(times))
        end = times[-1] + entry.length
        if level >= places:
            yield max(times.start, full_until), max(end, full_until), places
            full_until = max(end, full_until)
        else:
            # Half of the rise and half of the fall are left out, which keeps the sum of the runs' times.
            margin = round((end - times.start - len(times) * entry.length / level) / 2)
            yield times.start + margin, end - margin, level

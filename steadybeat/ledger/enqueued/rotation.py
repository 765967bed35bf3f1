"""The order in which a process serves the lines of one queue: by priority, then each job in turn, then each line."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple, TypeVar

from steadybeat.ledger import sql
from steadybeat.ledger.db import clock_estimate
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.models import Job

T = TypeVar("T")

JOBS_AT_ONCE = 50
LINES_AT_ONCE = 50
LOOK_SECONDS = 0.05
"""How long a process goes by one look at the lines, and so may miss a run of higher priority."""

_NEVER = datetime.min.replace(tzinfo=UTC)


class Line(NamedTuple):
    number: int
    job: Job


@dataclass
class Position:
    """Where a process has got to in one queue. It lasts from one hint to the next, so that every line gets a turn."""

    looked_at: datetime = _NEVER
    job_id: int = 0
    line_by_group: dict[int, int] = field(default_factory=dict)


class Rotation:
    def __init__(self, position: Position, serves: Callable[[Job], bool]) -> None:
        self._position = position
        self._serves = serves
        self._lines: Iterator[Line] = iter(())
        self._exhausted: set[int] = set()
        self._groups: list[int] = []
        self._given_back: Line | None = None
        self._look_again_at = 0.0
        self._has_progressed = True

    def next(self) -> Line | None:
        """The line to take a run from, or None if no open line has one."""
        if line := self._given_back:
            self._given_back = None
            return line
        if time.monotonic() < self._look_again_at and (line := next(self._lines, None)):
            return line
        # A run that has started or ended since the last look may have opened a line.
        if not self._has_progressed and time.monotonic() < self._look_again_at:
            return None
        began = time.monotonic()
        self._look()
        line = next(self._lines, None)
        # With thousands of jobs a look is slow, and must not take up all of the time.
        self._look_again_at = began + max(LOOK_SECONDS, 20 * (time.monotonic() - began))
        return line

    def note_progress(self) -> None:
        self._has_progressed = True

    def leave_out(self, line: Line) -> None:
        """The line is empty or closed, or has only runs that others have locked."""
        self._exhausted.add(line.number)

    def give_again(self, line: Line) -> None:
        """Make this line the next one."""
        self._exhausted.discard(line.number)
        self._given_back = line

    def restarted(self) -> "Rotation":
        """A rotation cannot go on after one of its queries has failed."""
        return Rotation(self._position, self._serves)

    def has_more(self) -> bool:
        """Whether another process might find a run."""
        return any(self._open_lines(group, 1) for group, job in with_jobs(self._groups) if job and self._serves(job))

    def _look(self) -> None:
        position = self._position
        position.looked_at = clock_estimate.now()
        self._groups = lines.groups()
        known = position.line_by_group
        position.line_by_group = {group: known.get(group, 0) for group in self._groups}
        if self._has_progressed:
            self._exhausted.clear()
        self._has_progressed = False
        self._lines = self._in_order()

    def _in_order(self) -> Iterator[Line]:
        for _, of_priority in groupby(self._groups, lines.rank_of):
            groups = sorted(of_priority, key=lambda group: lines.job_id_of(group) <= self._position.job_id)
            yield from _round_robin(
                self._of_group(group, job) for group, job in with_jobs(groups) if job and self._serves(job)
            )

    def _of_group(self, group: int, job: Job) -> Iterator[Line]:
        while numbers := deque(each for each in self._open_lines(group, LINES_AT_ONCE) if each not in self._exhausted):
            while numbers:
                if (number := numbers.popleft()) not in self._exhausted:
                    numbers.append(number)
                    self._position.job_id = job.pk
                    self._position.line_by_group[group] = number
                    yield Line(number, job)

    def _open_lines(self, group: int, limit: int) -> list[int]:
        return lines.of_group(group, after=self._position.line_by_group.get(group, 0), limit=limit)


def with_jobs(groups: list[int]) -> Iterator[tuple[int, Job | None]]:
    for at in range(0, len(groups), JOBS_AT_ONCE):
        batch = groups[at : at + JOBS_AT_ONCE]
        jobs = {job.pk: job for job in sql.select(Job, "id", set(map(lines.job_id_of, batch)))}
        yield from ((group, jobs.get(lines.job_id_of(group))) for group in batch)


def _round_robin(iterators: Iterable[Iterator[T]]) -> Iterator[T]:
    while iterators:
        unfinished = []
        for iterator in iterators:
            if (item := next(iterator, None)) is not None:
                unfinished.append(iterator)
                yield item
        iterators = unfinished

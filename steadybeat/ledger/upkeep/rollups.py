"""Counts finished runs before they are pruned, off the firing and finishing paths.

Runs that ended up to a watermark are in the roll-up, and readers add the few that ended since.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from django.db.models import BigIntegerField, Count, F, Func, QuerySet, Sum
from django.db.models.functions import Ceil, Greatest, Least, TruncHour

from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Run, Stage, Status
from steadybeat.ledger.models.rollup import Rollup

T = TypeVar("T")

BATCH = 5000
HOURS_KEPT = 7 * 24
LATENESS_BOUNDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, math.inf)
COMMIT_MARGIN = timedelta(seconds=30)
"""A run's end is read from the clock before its transaction commits, so the latest ones may not all show yet."""
_HOUR = timedelta(hours=1)
_STEP_MICROSECONDS = 50_000
"""Each bound is a whole number of these."""
_BOUNDS_IN_STEPS = [round(bound * 1e6 / _STEP_MICROSECONDS) for bound in LATENESS_BOUNDS[:-1]]


class _Microseconds(Func):
    """Of a duration, which is how all databases but PostgreSQL give it."""

    template = "%(expressions)s"
    output_field = BigIntegerField()

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        return self.as_sql(compiler, connection, template="(EXTRACT(EPOCH FROM %(expressions)s) * 1000000)::bigint")


def advance() -> bool:
    """Move the watermark over a batch of runs. True if there are more."""
    rollup = _stored()
    before = rollup.through
    settled = _ended_after(before).filter(due_at__lte=database.now() - COMMIT_MARGIN)
    if not (ends := list(settled.order_by("due_at").values_list("due_at", flat=True)[:BATCH])):
        return False
    _add(rollup, settled.filter(due_at__lte=ends[-1]))
    Rollup.objects.bulk_create([Rollup()], ignore_conflicts=True)
    # If another beat has moved the watermark, discard these counts: it may have pruned runs while we counted.
    Rollup.objects.filter(through=before).update(
        through=ends[-1],
        outcomes=rollup.outcomes,
        hours=dict(sorted(rollup.hours.items())[-HOURS_KEPT:]),
        lateness=rollup.lateness,
        lateness_microseconds=rollup.lateness_microseconds,
    )
    return len(ends) == BATCH


def watermark() -> datetime:
    """Only runs that ended until then may be deleted."""
    return Rollup.objects.values_list("through", flat=True).first() or Rollup().through


def totals() -> Rollup:
    """The counts of every run that has ever ended. They never go down."""
    # A `sent` run is reopened if it reaches a worker after all, so it counts only once it is in the roll-up.
    return _read(lambda rollup: _add(rollup, _ended_after(rollup.through).exclude(status=Status.SENT)))


def outcomes_by_hour(now: datetime, hours: int = 24) -> list[tuple[datetime, dict[str, int]]]:
    """How many runs ended in each hour (of UTC) up to the current one, oldest first. Absent statuses had none."""
    if not 1 <= hours <= HOURS_KEPT:
        raise ValueError(f"outcomes are kept for 1 to {HOURS_KEPT} hours, not {hours}")
    starts = [_hour_of(now) - back * _HOUR for back in reversed(range(hours))]

    def with_the_latest(rollup: Rollup) -> list[tuple[datetime, dict[str, int]]]:
        counts = {start: Counter(rollup.hours.get(start.isoformat(), {})) for start in starts}
        latest = _ended_after(rollup.through).filter(due_at__gte=starts[0], due_at__lt=starts[-1] + _HOUR)
        grouped = _by_hour(latest).values_list("hour", "status")
        for hour, status, count in grouped.annotate(count=Count("*")):
            counts[hour][status] += count
        return [(start, dict(counts[start])) for start in starts]

    return _read(with_the_latest)


def _read(complete: Callable[[Rollup], T]) -> T:
    while True:
        rollup = _stored()
        result = complete(rollup)
        # If the watermark has not moved, no run after it was pruned while we read.
        if watermark() == rollup.through:
            return result


def _stored() -> Rollup:
    return Rollup.objects.first() or Rollup()


def _ended_after(instant: datetime) -> QuerySet[Run]:
    return Run.objects.filter(stage=Stage.DONE, due_at__gt=instant)


def _by_hour(runs: QuerySet[Run]) -> QuerySet[Any]:
    return runs.filter(queries.NOT_A_STEP).annotate(hour=TruncHour("due_at", tzinfo=UTC))


def _add(rollup: Rollup, runs: QuerySet[Run]) -> Rollup:
    outcomes = Counter[str](rollup.outcomes)
    lateness = Counter[str](rollup.lateness)
    hours = defaultdict(Counter, {hour: Counter(counts) for hour, counts in rollup.hours.items()})
    # The database does the counting, since a busy cluster ends a hundred thousand runs within the commit margin.
    late = Greatest(_Microseconds(F("started_at") - F("ready_at")), 0)
    steps = Least(Ceil(late / float(_STEP_MICROSECONDS)), float(_BOUNDS_IN_STEPS[-1] + 1))
    groups = _by_hour(runs).annotate(steps=steps).values_list("status", "hour", "steps")
    counted = groups.annotate(count=Count("*"), started=Count("started_at"), total=Sum(late))
    for status, hour, steps_late, count, started, total in counted:
        outcomes[status] += count
        hours[hour.isoformat()][status] += count
        if started:
            lateness[str(LATENESS_BOUNDS[bisect_left(_BOUNDS_IN_STEPS, steps_late)])] += started
            rollup.lateness_microseconds += total
    rollup.outcomes = outcomes
    rollup.hours = hours
    rollup.lateness = lateness
    return rollup


def _hour_of(instant: datetime) -> datetime:
    return instant.astimezone(UTC).replace(minute=0, second=0, microsecond=0)

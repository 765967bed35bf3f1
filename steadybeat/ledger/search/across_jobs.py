"""Finds the next runs of many jobs by id. No index has them in that order, so it takes the cheapest of several ways."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import BigIntegerField, ExpressionWrapper, F, Max, OuterRef, QuerySet, Subquery, UUIDField
from django.db.models.expressions import RawSQL
from django.db.models.functions import Lower

from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Run, Scope, Stage
from steadybeat.ledger.paging import among_the_next, beyond
from steadybeat.ledger.search.time_limit import reading_until

NEARBY = 5000
"""How many of the next runs are searched first. That fills the page if the wanted ones are common among them."""
RUNS_A_LOOKUP = 4
"""To look into one job's runs takes longer than to read this many from the index on status."""
MANY_JOBS = 30_000
"""To look into more takes longer than to pass over a million runs in that index."""
_ALL = 2**31
_ANY_JOB = 2**62
"""Stands for a job's id in a query that is compiled once for many jobs."""


@dataclass(frozen=True)
class AcrossJobs:
    """The runs of a scope, without steps, from the id `start` on."""

    scope: Scope
    start: Any = None
    is_descending: bool = True

    def ids(self, statuses: Sequence[str], count: int) -> list[uuid.UUID]:
        """No statuses stand for all."""
        ids = among_the_next(self._sifted(statuses), NEARBY, self.start, self.is_descending, count)
        if ids is None:
            ids = [run_id for status in statuses or [""] for run_id in self._of_status(status, count)]
        return sorted(ids, reverse=self.is_descending)[:count]

    def first_of_each_job(self, status: str, count: int) -> dict[int, uuid.UUID]:
        """By job, for the `count` jobs whose next run comes first."""
        if not self._is_rare(status):
            return self._looked_up(status, count)
        firsts: dict[int, uuid.UUID] = {}
        for limit in (100 * count, _ALL):  # The first is too few if some job has most of the runs.
            rows = self._from_status_index(status, limit)
            for job_id, run_id in rows:
                if job_id not in firsts and len(firsts) < count:
                    firsts[job_id] = _as_id(run_id)
            if len(firsts) == count or len(rows) < limit:
                break
        return firsts

    def _sifted(self, statuses: Sequence[str]) -> QuerySet[Run]:
        runs = self.scope.sift(Run.objects.filter(queries.NOT_A_STEP))
        # Comparing an expression keeps the database off the index on status, whose matches it would have to sort.
        return runs.alias(state=Lower("status")).filter(state__in=statuses) if statuses else runs

    def _of_status(self, status: str, count: int) -> list[uuid.UUID]:
        """An empty status stands for all."""
        end = self._sure_to_follow(status, count) if status and self._job_count > MANY_JOBS else None
        if end or (status and self._is_rare(status)):
            return [_as_id(run_id) for _, run_id in self._from_status_index(status, count, end)]
        return self._job_by_job(status, count)

    @cached_property
    def _job_count(self) -> int:
        """At most."""
        return self.scope.jobs().count() if self.scope.is_indexed else Job.objects.aggregate(id=Max("id"))["id"] or 0

    def _is_rare(self, status: str) -> bool:
        """Whether to read all runs of the status takes less than to look into each of the scope's jobs."""
        most = RUNS_A_LOOKUP * self._job_count
        return not queries.with_status(status).values("id")[most : most + 1]

    def _sure_to_follow(self, status: str, count: int) -> uuid.UUID | None:
        """An id that `count` wanted runs come before. Those that ended last give one, even behind a backlog."""
        ended = Run.objects.filter(stage=Stage.DONE).order_by("-due_at").values_list("due_at", flat=True)
        if not (self.is_descending and (edge := ended[NEARBY : NEARBY + 1])):
            return None
        latest = self._sifted([status]).filter(stage=Stage.DONE, due_at__gte=edge[0]).order_by("-due_at")
        ids = beyond(latest, "id", self.start, is_descending=True).values_list("id", flat=True)[: 10 * count]
        with reading_until(None):
            return next(iter(sorted(ids, reverse=True)[count:]), None)

    def _from_status_index(self, status: str, limit: int, end: uuid.UUID | None = None) -> list[tuple[Any, ...]]:
        """The job's id and the run's. Scope and steps are told by the job, so that no run's row is read."""
        runs = beyond(queries.with_status(status), "id", self.start, self.is_descending)
        runs = beyond(runs, "id", end, not self.is_descending)
        is_everything = self.scope.is_everything  # No step's job is in a narrower scope.
        jobs = Job.objects.filter(workflow_id__isnull=False) if is_everything else self.scope.jobs()
        try:
            of_jobs, job_values = _compiled(jobs.values("pk"))
        except EmptyResultSet:
            return []
        of_runs, run_values = _compiled(runs.values("job_id", "id")[:_ALL])  # A limit keeps the database on the index.
        return _rows(
            f"SELECT * FROM ({of_runs}) runs WHERE job_id {'NOT IN' if is_everything else 'IN'} ({of_jobs}) "
            f"ORDER BY 2 {self._direction} LIMIT {limit}",
            [*run_values, *job_values],
        )

    def _job_by_job(self, status: str, count: int) -> list[uuid.UUID]:
        """Merges the next runs of the `count` jobs whose next run comes first."""
        if not (firsts := self._looked_up(status, count)):
            return []
        ids = list(firsts.values())
        last = ids.pop() if len(ids) == count else None  # No run beyond that one can be among the first `count`.
        runs = beyond(_newest_first(_ANY_JOB, status), "id", last, not self.is_descending)
        text, values = _compiled(next_ids(runs, self.start, self.is_descending)[:count])
        union = " UNION ALL ".join(f"SELECT * FROM ({text}) AS runs{index}" for index in range(len(firsts)))
        rows = _rows(
            f"{union} ORDER BY 1 {self._direction} LIMIT {count}",
            [job_id if value == _ANY_JOB else value for job_id in firsts for value in values],
        )
        found = [_as_id(run_id) for (run_id,) in rows]
        return [*found, last] if last else found

    def _looked_up(self, status: str, count: int) -> dict[int, uuid.UUID]:
        """As `first_of_each_job`, by looking into every job."""
        jobs = self.scope.jobs().filter(workflow_id=None) if self.scope.is_everything else self.scope.jobs()
        order = F("first").desc(nulls_last=True) if self.is_descending else F("first").asc(nulls_last=True)
        found = jobs.annotate(first=self._first_of_outer_job(status)).order_by(order).values_list("pk", "first")
        return {job_id: first for job_id, first in found[:count] if first}

    def _first_of_outer_job(self, status: str) -> Subquery | RawSQL:
        connection = database.connection()
        if status or connection.vendor != "mysql":
            return Subquery(next_ids(_newest_first(OuterRef("pk"), status), self.start, self.is_descending)[:1])
        # Left to itself, MySQL takes another index that begins with the job, and sorts the job's whole history.
        further = "" if self.start is None else f"AND id {'<' if self.is_descending else '>'} %s"
        key: UUIDField[uuid.UUID, uuid.UUID] = UUIDField()
        return RawSQL(
            f"SELECT id FROM {Run._meta.db_table} FORCE INDEX (steadybeat_run_history) "
            f"WHERE job_id = {Job._meta.db_table}.id {further} ORDER BY id {self._direction} LIMIT 1",
            () if self.start is None else (key.get_db_prep_value(self.start, connection),),
            output_field=key,
        )

    @property
    def _direction(self) -> str:
        return "DESC" if self.is_descending else "ASC"


def next_ids(newest_first: QuerySet[Run], start: Any, is_descending: bool) -> QuerySet[Run, uuid.UUID]:
    runs = beyond(newest_first, "id", start, is_descending)
    return (runs if is_descending else runs.reverse()).values_list("id", flat=True)


def _newest_first(job_id: int | OuterRef, status: str) -> QuerySet[Run]:
    if status:
        return queries.with_status(status, job_id)
    runs = Run.objects.order_by("-job_id", "-id")
    if database.connection().vendor == "sqlite":
        return runs.filter(job_id=job_id)
    # As in `queries.with_status`, a second value keeps the database on the job's index.
    plain_id = ExpressionWrapper(F("job_id"), BigIntegerField())  # A foreign key takes no `OuterRef` in a list.
    return runs.alias(of_job=plain_id).filter(of_job__in=[job_id, 0])


def _compiled(rows: QuerySet[Any, Any]) -> tuple[str, Sequence[Any]]:
    text, values = rows.query.get_compiler(rows.db).as_sql()
    return text, values


def _rows(text: str, values: Sequence[Any]) -> list[tuple[Any, ...]]:
    with database.connection().cursor() as cursor:
        cursor.execute(text, values)
        return list(cursor.fetchall())


def _as_id(stored: object) -> uuid.UUID:
    return uuid.UUID(str(stored))

"""The filtered lists of runs, at a cost that does not grow with any job's backlog or history."""

import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import BigIntegerField, ExpressionWrapper, F, OuterRef, QuerySet, Subquery, UUIDField
from django.db.models.expressions import RawSQL
from django.db.models.functions import Lower

from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.models import Job, Run, Scope, Stage, Trigger
from steadybeat.ledger.paging import Unindexed, among_the_next, beyond, read_page
from steadybeat.ledger.search.positions import Found, Position
from steadybeat.ledger.search.run_filter import NOT_ENQUEUED, RunFilter
from steadybeat.ledger.search.scanning import Scan

NEARBY = 5000
"""How many of the next runs are searched first. That fills the page if the wanted ones are common among them."""
FEW = 30_000
"""Up to this many runs of a status are read, rather than looked up job by job."""
SECONDS = 0.12
"""How long one page is searched for, where no index has the wanted runs."""
_ANY_JOB = 2**62
"""Stands for a job's id in a query that is compiled once for many jobs."""


def listed(wanted: RunFilter, *, without: Sequence[str] = ()) -> QuerySet[Run] | Unindexed[Run]:
    """For `read_page`, in the order "-id", unless `wanted.is_by_end`. `without` names columns.

    Only a job's list can be filtered by trigger.
    """
    if wanted.is_empty:
        return Run.objects.none()
    if not (job := wanted.job):
        if wanted.scope.is_everything and not wanted.statuses:
            return Run.objects.filter(queries.NOT_A_STEP).defer(*without)
        return Unindexed(Run, partial(_of_many_jobs, wanted.scope, wanted.statuses, without))
    trigger = wanted.trigger
    if trigger == Trigger.ENQUEUED and not (has_enqueued_runs(job) or queries.admitted([job.pk]).exists()):
        return Run.objects.none()
    if trigger and trigger != Trigger.ENQUEUED:
        lists = [queries.without_enqueued(job, wanted.statuses)]
    else:
        lists = [queries.with_status(status, job.pk) for status in wanted.statuses] or [queries.runs_of(job)]
    if trigger not in ("", NOT_ENQUEUED):
        lists = [runs.filter(trigger=trigger) for runs in lists]
    return Unindexed(Run, partial(_merged, lists, without)) if len(lists) > 1 else lists[0].defer(*without)


def by_end(wanted: RunFilter, count: int, start: Position | None = None, *, without: Sequence[str] = ()) -> Found[Run]:
    """Unfinished runs, and then the others by their end, latest first. It may time out before it has `count`."""
    return Scan(wanted, lambda run: run, Run.objects.defer(*without)).find(count, SECONDS, start)


def pages(wanted: RunFilter, *, size: int = 100, without: Sequence[str] = ()) -> Iterator[list[Run]]:
    """All of the runs, in the order of their list, however long that takes. No page is empty."""
    start: Any = None
    has_more = True
    while has_more:
        if wanted.is_by_end:
            found = by_end(wanted, size, start, without=without)
            page = found.items
            start = found.rest
            has_more = start is not None
        else:
            page, has_more = read_page(listed(wanted, without=without), "-id", size, start=start)
            start = page[-1].id if page else None
        if page:
            yield page


def with_jobs(scope: Scope, runs: Sequence[Run]) -> list[Run]:
    """Attaches each run's job, and drops the runs of deleted jobs.

    This is a second query, because a join would keep the planner from stopping at the end of the page.
    """
    jobs = queries.jobs(scope).only("name", "timezone", "on_hold").in_bulk({run.job_id for run in runs})
    shown = [run for run in runs if run.job_id in jobs]
    for run in shown:
        run.job = jobs[run.job_id]
    return shown


def has_enqueued_runs(job: Job) -> bool:
    """Whether any is delayed, waits in a line, or is kept as history."""
    in_line = any(lines.job_id_of(group) == job.pk for group in lines.groups())
    return in_line or any(queries.enqueued(job.pk, stage).values("id")[:1] for stage in (Stage.DONE, Stage.DELAYED))


def first_of_each_job(
    scope: Scope, status: str, count: int, start: Any = None, is_descending: bool = True
) -> dict[int, uuid.UUID]:
    """The id of each job's newest run, for the `count` jobs where that is newest. Or the oldest. "" is any status."""
    if status and _is_rare(scope, status):
        return _firsts_among_few(scope, status, count, start, is_descending)
    # No step's job is in a narrower scope.
    jobs = scope.jobs().filter(workflow_id=None) if scope.is_everything else scope.jobs()
    order = F("first").desc(nulls_last=True) if is_descending else F("first").asc(nulls_last=True)
    found = (
        jobs.annotate(first=_first_of_outer_job(status, start, is_descending))
        .order_by(order)
        .values_list("pk", "first")[:count]
    )
    return {job_id: first for job_id, first in found if first}


def _firsts_among_few(scope: Scope, status: str, count: int, start: Any, is_descending: bool) -> dict[int, uuid.UUID]:
    """Steps are left out by their jobs, so that the index on status has all that is needed of a run."""
    step_jobs = Job.objects.filter(workflow_id__isnull=False).values("pk")
    runs = beyond(scope.sift(queries.with_status(status).exclude(job_id__in=step_jobs)), "id", start, is_descending)
    try:  # The inner limit keeps the database on that index.
        text, values = runs.values_list("job_id", "id")[: 2 * FEW].query.get_compiler(runs.db).as_sql()
    except EmptyResultSet:  # The scope has no jobs.
        return {}
    firsts: dict[int, uuid.UUID] = {}
    for limit in (10 * count, 2 * FEW):  # The first is too few if some job has most of the runs.
        with database.connection().cursor() as cursor:
            cursor.execute(
                f"SELECT * FROM ({text}) runs ORDER BY 2 {'DESC' if is_descending else 'ASC'} LIMIT {limit}", values
            )
            rows = cursor.fetchall()
        for job_id, run_id in rows:
            if job_id not in firsts and len(firsts) < count:
                firsts[job_id] = uuid.UUID(str(run_id))
        if len(firsts) == count or len(rows) < limit:
            break
    return firsts


def _is_rare(scope: Scope, status: str) -> bool:
    """Whether to read all runs of the status takes less than to look into each of the scope's jobs."""
    most = scope.jobs()[:FEW].count() if scope.is_indexed else FEW
    return not queries.with_status(status).values("id")[most : most + 1]


def _merged(
    lists: Sequence[QuerySet[Run]], without: Sequence[str], start: Any, is_descending: bool, count: int
) -> QuerySet[Run]:
    ids = [run_id for runs in lists for run_id in _next_ids(runs, start, is_descending)[:count]]
    return Run.objects.filter(pk__in=sorted(ids, reverse=is_descending)[:count]).defer(*without)


def _of_many_jobs(
    scope: Scope, statuses: Sequence[str], without: Sequence[str], start: Any, is_descending: bool, count: int
) -> QuerySet[Run]:
    wanted = scope.sift(Run.objects.filter(queries.NOT_A_STEP))
    if statuses:
        # Comparing an expression keeps the database off the index on status, whose matches it would have to sort.
        wanted = wanted.alias(state=Lower("status")).filter(state__in=statuses)
    ids = among_the_next(wanted, NEARBY, start, is_descending, count)
    if ids is None:
        ids = [pk for status in statuses or [""] for pk in _job_by_job(scope, status, start, is_descending, count)]
    return Run.objects.filter(pk__in=sorted(ids, reverse=is_descending)[:count]).defer(*without)


def _job_by_job(scope: Scope, status: str, start: Any, is_descending: bool, count: int) -> list[uuid.UUID]:
    """Merges the next runs of the `count` jobs whose next run comes first."""
    if not (firsts := first_of_each_job(scope, status, count, start, is_descending)):
        return []
    ids = list(firsts.values())
    last = ids.pop() if len(ids) == count else None  # No run beyond that one can be among the first `count`.
    runs = beyond(_newest_first(_ANY_JOB, status), "id", last, not is_descending)
    text, values = _next_ids(runs, start, is_descending)[:count].query.get_compiler(runs.db).as_sql()
    union = " UNION ALL ".join(f"SELECT * FROM ({text}) AS runs{index}" for index in range(len(firsts)))
    with database.connection().cursor() as cursor:
        cursor.execute(
            f"{union} ORDER BY 1 {'DESC' if is_descending else 'ASC'} LIMIT {count}",
            [job_id if value == _ANY_JOB else value for job_id in firsts for value in values],
        )
        found = [uuid.UUID(str(run_id)) for (run_id,) in cursor.fetchall()]
    return [*found, last] if last else found


def _first_of_outer_job(status: str, start: Any, is_descending: bool) -> Subquery | RawSQL:
    connection = database.connection()
    if status or connection.vendor != "mysql":
        return Subquery(_next_ids(_newest_first(OuterRef("pk"), status), start, is_descending)[:1])
    # Left to itself, MySQL takes another index that begins with the job, and sorts the job's whole history.
    further = "" if start is None else f"AND id {'<' if is_descending else '>'} %s"
    key: UUIDField[uuid.UUID, uuid.UUID] = UUIDField()
    return RawSQL(
        f"SELECT id FROM {Run._meta.db_table} FORCE INDEX (steadybeat_run_history) "
        f"WHERE job_id = {Job._meta.db_table}.id {further} ORDER BY id {'DESC' if is_descending else 'ASC'} LIMIT 1",
        () if start is None else (key.get_db_prep_value(start, connection),),
        output_field=key,
    )


def _newest_first(job_id: int | OuterRef, status: str) -> QuerySet[Run]:
    if status:
        return queries.with_status(status, job_id)
    runs = Run.objects.order_by("-job_id", "-id")
    if database.connection().vendor == "sqlite":
        return runs.filter(job_id=job_id)
    # As in `queries.with_status`, a second value keeps the database on the job's index.
    plain_id = ExpressionWrapper(F("job_id"), BigIntegerField())  # A foreign key takes no `OuterRef` in a list.
    return runs.alias(of_job=plain_id).filter(of_job__in=[job_id, 0])


def _next_ids(newest_first: QuerySet[Run], start: Any, is_descending: bool) -> QuerySet[Run, uuid.UUID]:
    runs = beyond(newest_first, "id", start, is_descending)
    return (runs if is_descending else runs.reverse()).values_list("id", flat=True)

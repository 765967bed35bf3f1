"""The filtered lists of runs, at a cost that does not grow with any job's backlog or history."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

from django.db.models import F, OuterRef, QuerySet, Subquery
from django.db.models.functions import Lower

from steadybeat.ledger import queries
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.models import Job, Run, Scope, Stage, Trigger
from steadybeat.ledger.paging import Unindexed, beyond

NEARBY = 5000
"""How many of the next runs are searched first. That fills the page if the wanted ones are common among them."""
FEW = 30_000
"""Up to this many runs of a status are read, rather than looked up job by job."""
NOT_ENQUEUED = "not-enqueued"
"""Stands for all triggers but one."""


def listed(
    scope: Scope, job: Job | None = None, status: str = "", trigger: str = "", *, without: Sequence[str] = ()
) -> QuerySet[Run] | Unindexed[Run]:
    """For `read_page`, in the order "-id". Only a job's list can be filtered by `trigger`. `without` names columns."""
    if scope.is_empty or (job and not scope.includes(job)):
        return Run.objects.none()
    if not job:
        if scope.is_everything and not status:
            return Run.objects.filter(queries.NOT_A_STEP).defer(*without)
        return Unindexed(Run, partial(_of_many_jobs, scope, status, without))
    if trigger == Trigger.ENQUEUED and not (has_enqueued_runs(job) or queries.admitted([job.pk]).exists()):
        return Run.objects.none()
    if trigger and trigger != Trigger.ENQUEUED:
        runs = queries.without_enqueued(job, [status] if status else ())
    else:
        runs = queries.with_status(status, job.pk) if status else queries.runs_of(job)
    return (runs.filter(trigger=trigger) if trigger not in ("", NOT_ENQUEUED) else runs).defer(*without)


def has_enqueued_runs(job: Job) -> bool:
    """Whether any is delayed, waits in a line, or is kept as history."""
    in_line = any(lines.job_id_of(group) == job.pk for group in lines.groups())
    return in_line or any(queries.enqueued(job.pk, stage).values("id")[:1] for stage in (Stage.DONE, Stage.DELAYED))


def first_of_each_job(
    scope: Scope, status: str, count: int, start: Any = None, is_descending: bool = True
) -> dict[int, uuid.UUID]:
    """The id of each job's newest run, for the `count` jobs where that is newest. Or the oldest. "" is any status."""
    if status and _is_rare(scope, status):
        of_status = scope.sift(queries.with_status(status).filter(queries.NOT_A_STEP))
        rows = beyond(of_status, "id", start, is_descending).values_list("job_id", "id")
        firsts = dict(rows.reverse() if is_descending else rows)
        return dict(sorted(firsts.items(), key=lambda pair: pair[1], reverse=is_descending)[:count])
    own = _next_ids(_newest_first(OuterRef("pk"), status), start, is_descending)
    # No step's job is in a narrower scope.
    jobs = scope.jobs().filter(workflow_id=None) if scope.is_everything else scope.jobs()
    order = F("first").desc(nulls_last=True) if is_descending else F("first").asc(nulls_last=True)
    found = jobs.annotate(first=Subquery(own[:1])).order_by(order).values_list("pk", "first")[:count]
    return {job_id: first for job_id, first in found if first}


def _is_rare(scope: Scope, status: str) -> bool:
    """Whether to read all runs of the status takes less than to look into each of the scope's jobs."""
    is_indexed = scope.teams is not None or scope.names is not None
    most = scope.jobs()[:FEW].count() if is_indexed else FEW
    return not queries.with_status(status).values("id")[most : most + 1]


def _of_many_jobs(
    scope: Scope, status: str, without: Sequence[str], start: Any, is_descending: bool, count: int
) -> QuerySet[Run]:
    ids = _among_the_next(scope, status, start, is_descending, count)
    if ids is None:
        ids = _job_by_job(scope, status, start, is_descending, count)
    return Run.objects.filter(pk__in=ids).defer(*without)


def _among_the_next(scope: Scope, status: str, start: Any, is_descending: bool, count: int) -> list[uuid.UUID] | None:
    """None if there are too few among the next `NEARBY` runs, and more runs beyond those."""
    runs = beyond(Run.objects.order_by("-id" if is_descending else "id"), "id", start, is_descending)
    end = next(iter(runs.values_list("id", flat=True)[NEARBY : NEARBY + 1]), None)
    runs = beyond(runs, "id", end, not is_descending).filter(queries.NOT_A_STEP)
    if status:
        # Comparing an expression keeps the database off the index on status, whose matches it would have to sort.
        runs = runs.alias(state=Lower("status")).filter(state=status)
    ids = list(scope.sift(runs).values_list("id", flat=True)[:count])
    return ids if len(ids) == count or end is None else None


def _job_by_job(scope: Scope, status: str, start: Any, is_descending: bool, count: int) -> list[uuid.UUID]:
    ids: list[uuid.UUID] = []
    for job_id, first in first_of_each_job(scope, status, count, start, is_descending).items():
        last = ids[-1] if len(ids) == count else None
        if last and (first < last if is_descending else first > last):
            break
        own = beyond(_newest_first(job_id, status), "id", last, not is_descending)
        ids = sorted([*ids, *_next_ids(own, start, is_descending)[:count]], reverse=is_descending)[:count]
    return ids


def _newest_first(job_id: int | OuterRef, status: str) -> QuerySet[Run]:
    return queries.with_status(status, job_id) if status else queries.runs_of_job_id(job_id)


def _next_ids(newest_first: QuerySet[Run], start: Any, is_descending: bool) -> QuerySet[Run, uuid.UUID]:
    runs = beyond(newest_first, "id", start, is_descending)
    return (runs if is_descending else runs.reverse()).values_list("id", flat=True)

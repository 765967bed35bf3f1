"""The filtered lists of runs, at a cost that does not grow with any job's backlog or history."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import Lower

from steadybeat.ledger import queries
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.models import Job, Run, Stage, Trigger
from steadybeat.ledger.paging import Unindexed, beyond

NEARBY = 5000
"""How many of the next runs are searched first. That fills the page if the status is common among them."""
FEW = 30_000
"""Up to this many runs of a status are read, rather than looked up job by job."""
NOT_ENQUEUED = "not-enqueued"
"""Stands for all triggers but one."""


def listed(
    job: Job | None, status: str = "", trigger: str = "", *, without: Sequence[str] = ()
) -> QuerySet[Run] | Unindexed[Run]:
    """For `read_page`, in the order "-id". Only a job's list can be filtered by `trigger`. `without` names columns."""
    if not job:
        every_run = Run.objects.filter(queries.NOT_A_STEP).defer(*without)
        return Unindexed(Run, partial(_of_all_jobs, status, without)) if status else every_run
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


def first_of_each_job(status: str, count: int, start: Any = None, is_descending: bool = True) -> dict[int, uuid.UUID]:
    """The id of each job's newest run of a status, for the `count` jobs where that is newest. Or the oldest."""
    of_status = queries.with_status(status)
    if of_status.values("id")[FEW : FEW + 1]:
        own = _next_ids(queries.with_status(status, OuterRef("pk")), start, is_descending)
        found = Job.objects.filter(workflow_id=None).annotate(first=Subquery(own[:1])).values_list("pk", "first")
        firsts = [(job_id, first) for job_id, first in found if first]
    else:
        rows = beyond(of_status.filter(queries.NOT_A_STEP), "id", start, is_descending).values_list("job_id", "id")
        firsts = list(dict(rows.reverse() if is_descending else rows).items())
    return dict(sorted(firsts, key=lambda pair: pair[1], reverse=is_descending)[:count])


def _of_all_jobs(status: str, without: Sequence[str], start: Any, is_descending: bool, count: int) -> QuerySet[Run]:
    nearby = beyond(Run.objects.order_by("-id" if is_descending else "id"), "id", start, is_descending)
    kinds = list(nearby.values_list("status", "trigger")[:NEARBY])
    if sum(each == status and trigger != Trigger.STEP for each, trigger in kinds) >= count or len(kinds) < NEARBY:
        # Comparing an expression keeps the database off the index on status, whose matches it would have to sort.
        return nearby.alias(state=Lower("status")).filter(queries.NOT_A_STEP, state=status).defer(*without)
    ids: list[uuid.UUID] = []
    for job_id, first in first_of_each_job(status, count, start, is_descending).items():
        if len(ids) == count and (first < ids[-1] if is_descending else first > ids[-1]):
            break
        ids += _next_ids(queries.with_status(status, job_id), start, is_descending)[:count]
        ids = sorted(ids, reverse=is_descending)[:count]
    return Run.objects.filter(pk__in=ids).defer(*without)


def _next_ids(newest_first: QuerySet[Run], start: Any, is_descending: bool) -> QuerySet[Run, uuid.UUID]:
    runs = beyond(newest_first, "id", start, is_descending)
    return (runs if is_descending else runs.reverse()).values_list("id", flat=True)

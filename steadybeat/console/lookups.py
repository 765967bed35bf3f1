"""Lookups that only pages and the API need, at a cost that does not grow with the run history."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from steadybeat.access.changes import visible_changes
from steadybeat.access.principal import Principal
from steadybeat.alerts.models import Incident
from steadybeat.executors.outcome import Cause
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Change, Job, Run, Scope, Stage, Status, Step
from steadybeat.ledger.paging import Unindexed, in_scope
from steadybeat.schedules import Preview

STRIP_LENGTH = 20
NEXT_SLOTS = 10
LARGE_COLUMNS = ("output", "error", "arguments", "parameters")
"""Columns of a run that may hold hundreds of kilobytes."""


def job_by_id(scope: Scope, pk: int) -> Job:
    if job := queries.jobs(scope).filter(pk=pk).first():
        return job
    raise NotFoundError(_("there is no such job; it may have been deleted"))


def run_by_id(scope: Scope, run_id: uuid.UUID) -> Run:
    run = queries.get_run(run_id, scope)
    if (whole := run.job.whole).deleted or whole.workflow_id:
        raise NotFoundError(_("the job of this run was deleted"))
    return run


def incident_by_id(scope: Scope, incident_id: uuid.UUID) -> Incident:
    if incident := scope.sift(Incident.objects.filter(pk=incident_id)).first():
        return incident
    raise NotFoundError(_("there is no such incident; it may have been pruned"))


def changes(
    principal: Principal, *, team: str = "", tag: str = "", job: str = ""
) -> QuerySet[Change] | Unindexed[Change]:
    """The records that it may see, of the jobs that the filter selects."""
    found = visible_changes(principal)
    wanted = principal.scope.narrowed(team=team, tag=tag)
    if team.strip():  # By the record's team, which outlives a deleted job.
        found = found.filter(team__in=wanted.teams or ())
    if job:
        found = _of_job_named(principal.scope, found, job)
    return in_scope(wanted, found) if tag.strip() else found


def _of_job_named(scope: Scope, visible: QuerySet[Change], name: str) -> QuerySet[Change]:
    """The job that has the name or, if it was deleted or renamed, that had it last."""
    under_name = visible.filter(job_name=name)
    current = queries.jobs(scope).filter(name=name).values_list("pk", flat=True).first()
    job_id = current or under_name.order_by("id").values_list("job_id", flat=True).last()
    # The records of a job that was deleted before they had ids can be told only by the name.
    return visible.filter(job_id=job_id) if job_id else under_name


def next_slots(job: Job) -> list[datetime]:
    """In the job's zone. A job that is on hold has none."""
    if not (first := job.next_run_at) or job.on_hold:
        return []
    try:
        return Preview.of(job.timetable, first, NEXT_SLOTS, anchor=job.anchor, next_slot=first).slots
    except ValueError:
        return []


def running(scope: Scope) -> QuerySet[Run]:
    """Oldest first, and without steps."""
    return scope.sift(Run.objects.filter(queries.NOT_A_STEP, status=Status.RUNNING)).order_by("started_at")


def next_up(scope: Scope) -> QuerySet[Job]:
    return queries.jobs(scope).filter(on_hold__in=[False], next_run_at__isnull=False).order_by("next_run_at")


def waiting_approvals(scope: Scope) -> QuerySet[Run]:
    waiting = Run.objects.filter(stage=Stage.WAITING, cause=Cause.WAITING_FOR_APPROVAL)
    return scope.sift(waiting, with_steps=True).defer(*LARGE_COLUMNS)


def with_steps(runs: Sequence[Run]) -> list[Step]:
    """The step of each run, with that run and its job."""
    steps = Step.objects.select_related("job").in_bulk([run.step_id for run in runs])
    shown = [(steps[run.step_id], run) for run in runs if run.step_id in steps]
    for step, run in shown:
        step.run = run
    return [step for step, _run in shown]


def recent_statuses(jobs: Sequence[Job]) -> dict[int, list[str]]:
    """The statuses of each job's latest runs by job id, oldest first, in one query that reads no other runs."""
    statuses: dict[int, list[str]] = defaultdict(list)
    if not jobs:
        return statuses
    # As in `queries.runs_of`. With BETWEEN, MariaDB would sort all of the job's runs.
    latest = (
        f"SELECT job_id, id, status FROM {Run._meta.db_table} "
        "WHERE job_id >= %s AND job_id <= %s ORDER BY job_id DESC, id DESC LIMIT %s"
    )
    union = " UNION ALL ".join(f"SELECT * FROM ({latest}) AS runs{index}" for index in range(len(jobs)))
    with database.connection().cursor() as cursor:
        cursor.execute(union, [value for job in jobs for value in (job.pk, job.pk, STRIP_LENGTH)])
        for job_id, _run_id, status in sorted(cursor.fetchall()):
            statuses[job_id].append(status)
    return statuses

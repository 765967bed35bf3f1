"""Finds other jobs' work that is queued behind one job's backlog, so that it need not wait for all of it."""

import uuid
from collections.abc import Iterator
from datetime import timedelta

from django.db.models.functions import Greatest

from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger import sql
from steadybeat.ledger.models import Job, Part, Run, Stage, Status
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.runs.outbox import Outgoing

BACKLOG_WAIT = timedelta(seconds=1)
"""A run that waited longer than this, while others of its job were queued too, is part of a backlog."""
MAX_PAGES = 4
PAGE = 25

_RUNS = Run._meta.db_table
_JOBS = Job._meta.db_table
_QUEUED_AFTER_JOB = f"""
    SELECT id, job_id, stage, queue, (SELECT executor FROM {_JOBS} job WHERE job.id = job_id),
        (SELECT workflow_id FROM {_JOBS} job WHERE job.id = job_id)
    FROM {_RUNS} WHERE status = '{Status.QUEUED}' AND job_id > %s ORDER BY job_id, id LIMIT {PAGE}
"""
_NEXT_OUTSIDE_WORKFLOW = f"SELECT id FROM {_JOBS} WHERE id > %s AND COALESCE(workflow_id, 0) <> %s ORDER BY id LIMIT 1"
_AFTER_ALL_JOBS = 2**62
_ANY_BETWEEN_STEPS = f"SELECT 1 FROM {_RUNS} WHERE status = '{Status.RUNNING}' AND stage <> '{Stage.RUNNING}' LIMIT 1"


def is_in_backlog(claim: Claim) -> bool:
    """Nothing counts a workflow's queued steps, so any that has waited may be one of many."""
    has_company = claim.job.unfinished - claim.job.held > 1 or bool(claim.run.step_id)
    return has_company and claim.at - claim.run.ready_at > BACKLOG_WAIT


class RoundRobin:
    """Picks from the other jobs, round robin, in which all steps of a workflow count as one job.

    Plain tasks are left out, since a second message could run one twice.
    """

    def __init__(self) -> None:
        self._last_job_id = 0

    def next_behind_backlog(self, queue: str, backlog_job_id: int | None) -> Outgoing | None:
        """The caller publishes it again, to its worker's own queue. The first message will find nothing to claim."""
        work = _step_of_a_started_run(queue, backlog_job_id) or next(self._queued(queue, backlog_job_id), None)
        if not work:
            return None
        # Count a second send, or starting out of order would make earlier messages look lost.
        type(work).objects.filter(pk=work.id, stage=Stage.SENT).update(sends=Greatest("sends", 2))
        run = work.run if isinstance(work, Part) else work
        return Outgoing(run.job, work)

    def _queued(self, backlog_queue: str, backlog_job_id: int | None) -> Iterator[Run]:
        # Each page starts at another job, so the cost does not grow with any job's backlog.
        began_at_first_job = not self._last_job_id
        for _ in range(MAX_PAGES):
            page = sql.fetch(_QUEUED_AFTER_JOB, [self._last_job_id])
            for run_id, job_id, stage, queue, executor, workflow_id in page:
                self._last_job_id = job_id
                is_other = (workflow_id or job_id) != backlog_job_id and not executor.startswith(CELERY_PREFIX)
                if is_other and (stage, queue) == (Stage.SENT, backlog_queue):
                    self._pass_steps_of(workflow_id)
                    yield Run(id=uuid.UUID(str(run_id)), job_id=job_id)
            if len(page) < PAGE:
                self._last_job_id = 0
                if began_at_first_job:
                    return
                began_at_first_job = True
            elif page[-1][-1] == backlog_job_id:
                self._pass_steps_of(backlog_job_id)

    def _pass_steps_of(self, workflow_id: int | None) -> None:
        """The jobs of a workflow's steps are created together, and so mostly have ids in a row."""
        if workflow_id:
            following = sql.fetch(_NEXT_OUTSIDE_WORKFLOW, [self._last_job_id, workflow_id])
            self._last_job_id = following[0][0] - 1 if following else _AFTER_ALL_JOBS


def _step_of_a_started_run(queue: str, backlog_job_id: int | None) -> Run | Part | None:
    """Parts and reduce steps go first, since they are few and their runs have started already."""
    if not sql.fetch(_ANY_BETWEEN_STEPS):
        return None
    behind = {"stage": Stage.SENT, "queue": queue}
    started = Run.objects.filter(status=Status.RUNNING).exclude(job_id=backlog_job_id or 0)
    return Part.objects.filter(run__in=started, **behind).first() or started.filter(**behind).first()

"""Audits the commands that someone gives to Celery itself, as in Flower, and cancels the runs that they stop."""

import uuid
from collections.abc import Mapping
from contextlib import suppress

from django.db.models import Q

from steadybeat.executors.outcome import UNFINISHED, Status
from steadybeat.executors.text import shortened, storable_text
from steadybeat.ledger import operations
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Part, Run
from steadybeat.ledger.transaction import transaction

LONGEST_DETAIL = 255


def cancel_runs_of(task_id: uuid.UUID, *, even_if_running: bool, actor: str) -> bool:
    """Cancel the runs that stopping this task would end, and return whether there were any.

    Call it before Celery is told: a worker that ended a run first would record a reason that names nobody.
    """
    statuses = UNFINISHED if even_if_running else [Status.QUEUED]
    has_cancelled = False
    # A task may carry other runs than the one whose id it has: a later attempt, or those that its process took next.
    for run_id, status in Run.objects.filter(Q(pk=task_id) | Q(task_id=task_id)).values_list("pk", "status"):
        if status in statuses:
            with suppress(NotFoundError, RefusedError):  # It has ended meanwhile.
                operations.cancel(run_id, actor=actor)
                has_cancelled = True
    return has_cancelled


def record(action: str, detail: Mapping[str, str], task_id: uuid.UUID | None, *, actor: str) -> None:
    """If the task is a run's, or that of one of its parts, the record belongs to that run's job."""
    stored = {key: shortened(storable_text(value), LONGEST_DETAIL) for key, value in detail.items()}
    run = _run_of(task_id) if task_id else None
    with transaction() as txn:
        if run:
            txn.audit(actor, action, run.job, **stored, run=str(run.id))
        else:
            txn.audit(actor, action, None, **stored)


def _run_of(task_id: uuid.UUID) -> Run | None:
    run_id = Part.objects.filter(pk=task_id).values_list("run_id", flat=True).first() or task_id
    return Run.objects.select_related("job").filter(pk=run_id).first()

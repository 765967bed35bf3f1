"""Runs the checks that are kept as one row for each job, with the time when it is due."""

from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from steadybeat.alerts.models import DeadlineCheck, StaleCheck
from steadybeat.alerts.rules import overdue
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job
from steadybeat.ledger.transaction import transaction

C = TypeVar("C", StaleCheck, DeadlineCheck)


def run_due(model: type[C], run_check: Callable[[Job, C, datetime], None], batch: int) -> bool:
    """Each runs with its job locked. True if there may be more."""
    due = model.objects.filter(due_at__lte=database.now())
    if not (job_ids := list(due.order_by("due_at").values_list("pk", flat=True)[:batch])):
        return False
    with transaction() as txn:
        jobs = overdue.lock_jobs(txn, job_ids)
        for check in due.filter(pk__in=list(jobs)):
            run_check(jobs[check.job_id], check, txn.now)
        due.filter(pk__in=job_ids).exclude(pk__in=Job.objects.filter(pk__in=job_ids).values("pk")).delete()
    return len(job_ids) == batch

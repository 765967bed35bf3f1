"""Keeps a job's earlier executors and settings, for as long as it has runs that may have used them."""

from datetime import timedelta
from typing import Any

from steadybeat.executors.jobs.redaction import mask_secrets
from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, Revision, Run
from steadybeat.ledger.transaction import Transaction

_MARGIN = timedelta(hours=1)
"""For runs that are not committed yet, and those that started while the edit was uncommitted."""


def keep(txn: Transaction, job: Job, executor: str, settings: dict[str, Any]) -> None:
    """Call before a locked job gets this executor and these settings, and its next version."""
    if job.executor and (job.executor, job.settings) != (executor, settings):
        txn.add(
            Revision,
            job_id=job.pk,
            last_version=job.version,
            replaced_at=txn.now,
            executor=job.executor,
            settings=mask_secrets(job.executor, job.settings),
        )


def of_run(run: Run) -> Revision | None:
    """What the run started with or, if it never started, was created with. None if its job still has that."""
    revisions = Revision.objects.filter(job_id=run.job_id).order_by("last_version")
    if run.job_version is None:
        return revisions.filter(replaced_at__gt=run.created_at).first()
    return revisions.filter(last_version__gte=run.job_version).first()


def prune(job: Job) -> None:
    revisions = Revision.objects.filter(job_id=job.pk)
    if revisions.exists() and (oldest := queries.runs_of(job).values_list("created_at", flat=True).last()):
        revisions.filter(replaced_at__lt=oldest - _MARGIN).delete()

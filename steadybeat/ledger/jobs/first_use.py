"""Makes the job for an executor or a Celery task that is enqueued without having one."""

from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger.jobs import definition, saving, takeover
from steadybeat.ledger.jobs.diff import Comparison
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.transaction import transaction


def create(spec: JobSpec) -> Job:
    """In the caller's transaction. A retired job of this name and executor comes back, with its history and team.

    If another transaction has just made or defined the job, this waits for its commit, and returns that job.
    """
    with transaction() as txn:
        job, is_new = definition.lock_or_create(txn, spec, Origin.FIRST_USE)
        if job.retired_at and not takeover.comes_back(job, spec, Origin.FIRST_USE):
            takeover.set_aside(txn, job, actor="enqueue")
            job, is_new = definition.lock_or_create(txn, spec, Origin.FIRST_USE)
        if is_new or job.retired_at:
            spec = spec.model_copy(update={"team": spec.team or job.team, "tags": spec.tags or job.tags})
            saving.save_locked(txn, Comparison(Origin.FIRST_USE), job, spec, is_new=is_new, actor="enqueue")
        return job

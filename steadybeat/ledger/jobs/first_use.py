"""Makes the job for an executor or a Celery task that is enqueued without having one."""

from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger import queries
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.jobs import saving
from steadybeat.ledger.models import Job, Origin


def create(spec: JobSpec) -> Job:
    """In the caller's transaction. If another has just made the job, this waits for its commit, and returns that."""
    try:
        saving.save_jobs([spec], origin=Origin.FIRST_USE, actor="enqueue")
    except (RefusedError, InvalidJobError):
        if not queries.jobs().filter(name=spec.name).exists():
            raise
    return queries.get_job(spec.name)

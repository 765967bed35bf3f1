"""Chooses the job for a call. A queue belongs to a job, so a task gets a job PATH@QUEUE for each other queue."""

from contextlib import suppress
from typing import Any

from steadybeat.executors.jobs.policy import TIMING_FIELDS
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger import queries
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.jobs import differences, first_use, saving
from steadybeat.ledger.models import EVERYTHING, Job, Origin


def is_for(job: Job, declared: Any, queue_name: str) -> bool:
    """Whether the task's own job takes a call for this queue."""
    if queue_name != declared.queue_name:
        return False
    # A person may have moved the job. Otherwise a difference means that the code has changed since its first use.
    may_be_moved = job.policy.queue is not None and not job.is_as_first_made
    return may_be_moved or (job.policy.queue or "default") == queue_name


def queue_name_of(job: Job, declared: Any) -> str:
    path, _, queue_name = job.name.partition("@")
    return queue_name if queue_name and path == job.executor else str(declared.queue_name)


def job_on_queue(own: Job, queue_name: str, default_queue: str) -> str:
    """Make or update the job for another queue, and return its name. It copies `own` until someone edits it."""
    name = f"{own.name}@{queue_name}"
    spec = JobSpec.model_validate(
        own.spec.model_dump(exclude_defaults=True, exclude={"enabled", *TIMING_FIELDS})
        | {"name": name, "schedule": "manual", "queue": default_queue if queue_name == "default" else queue_name}
    )
    job = queries.jobs(EVERYTHING).filter(name=name, retired_at=None).first() or first_use.create(spec)
    if job.executor != own.executor:
        raise RefusedError(f'the job "{name}" has the executor "{job.executor}", not "{own.executor}"; rename that job')
    if job.is_as_first_made and differences.of_job(job, spec):
        with suppress(InvalidJobError, RefusedError):  # Someone has just defined or deleted it.
            saving.save_jobs([spec], origin=Origin.FIRST_USE, actor="enqueue")
    return name

"""Looking up jobs and runs."""

import uuid

from django.db.models import QuerySet

from steadybeat.executors.text import storable_text, suggestion
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Job, LogLine, Run, Status

RESULTS = (Status.SUCCEEDED, Status.FAILED, Status.LOST, Status.CANCELLED, Status.SENT)
"""The statuses of runs that were really handed out and have ended."""
_NAMES_COMPARED = 5000


def jobs() -> QuerySet[Job]:
    return Job.objects.filter(deleted=False)


def get_job(name: str) -> Job:
    name = storable_text(name)
    if job := jobs().filter(name=name).first():
        return job
    raise NotFoundError(
        f'no job named "{name}"' + suggestion(name[:255], jobs().values_list("name", flat=True)[:_NAMES_COMPARED])
    )


def get_run(run_id: uuid.UUID | str) -> Run:
    try:
        return Run.objects.select_related("job").get(pk=uuid.UUID(str(run_id).strip()))
    except ValueError:
        raise NotFoundError(f'"{run_id}" is not a run id') from None
    except Run.DoesNotExist:
        raise NotFoundError(f"no run {run_id}; it may have been pruned") from None


def runs_of(job: Job) -> QuerySet[Run]:
    """Newest first.

    Given `job_id = n`, PostgreSQL may walk the primary key instead of the job's index, past every later run of the
    other jobs. A range of one, sorted by job, leaves it no such choice.
    """
    return Run.objects.filter(job_id__gte=job.pk, job_id__lte=job.pk).order_by("-job_id", "-id")


def attempts_of(run: Run) -> QuerySet[Run]:
    """The run with its earlier tries and its retries, oldest first."""
    return Run.objects.filter(job_id=run.job_id, id__gte=run.series, series=run.series).order_by("id")


def log_of(run: Run, *, after: int = 0) -> QuerySet[LogLine]:
    return LogLine.objects.filter(run_id=run.id, id__gt=after).order_by("id")

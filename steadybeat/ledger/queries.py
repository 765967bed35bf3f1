"""Looking up jobs and runs, and their form as JSON."""

import logging
import uuid
from datetime import datetime
from typing import Any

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


def job_data(job: Job, now: datetime) -> dict[str, Any]:
    """Without the settings, which may be secret."""
    return {
        "name": job.name,
        "description": job.description,
        "executor": job.executor,
        "schedule": job.schedule,
        "timezone": job.timezone,
        "origin": job.origin,
        "owner": job.owner,
        "version": job.version,
        "state": job.state(),
        "paused": job.paused,
        "enabled": job.enabled,
        "problem": job.problem or None,
        "next_run_at": _iso(job.next_run_at),
        "last_run_at": _iso(job.last_run_at),
        "last_success_at": _iso(job.last_success_at),
        "last_status": job.last_status or None,
        "unfinished": job.unfinished,
        "failure_streak": job.failure_streak,
        "today": job.tally(now)._asdict(),
        "yesterday": job.tally(now, days_ago=1)._asdict(),
        "total": {
            "triggered": job.total_triggered,
            "succeeded": job.total_succeeded,
            "failed": job.total_failed,
        },
    }


def run_data(run: Run, job: Job) -> dict[str, Any]:
    return {
        "id": str(run.id),
        "job": job.name,
        "status": run.status,
        "trigger": run.trigger,
        "scheduled_for": _iso(run.scheduled_for),
        "slot_count": run.slot_count,
        "last_slot": _iso(run.last_slot),
        "created_at": _iso(run.created_at),
        "started_at": _iso(run.started_at),
        "finished_at": _iso(run.finished_at),
        "attempt": run.attempt,
        "retried": run.retried,
        "reason": run.reason or None,
        "output": run.output,
        "error": run.error or None,
        "progress": run.progress,
        "levels": run.levels or [],
        "worker": run.worker or None,
    }


def line_data(line: LogLine) -> dict[str, Any]:
    return {"id": line.pk, "at": _iso(line.at), "level": logging.getLevelName(line.level), "text": line.text}


def _iso(instant: datetime | None) -> str | None:
    return instant.isoformat(timespec="microseconds" if instant.microsecond else "seconds") if instant else None

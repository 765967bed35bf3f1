"""When a job's finished runs are due for pruning."""

from datetime import datetime, timedelta

from steadybeat.ledger.models import Job

ALWAYS_KEPT = 10
KEPT_FOR_WAITERS = timedelta(seconds=60)
"""A finished run is not pruned sooner, so that callers who wait for its result can read it."""


def count_finished(job: Job, now: datetime, count: int = 1, *, enqueued: bool) -> None:
    """Count runs of a locked job that have ended, and plan its pruning."""
    job.finished_kept += count
    keep = job.policy.keep_runs
    if job.prune_at is None and keep != "all" and job.finished_kept > max(keep, ALWAYS_KEPT):
        job.prune_at = now + KEPT_FOR_WAITERS

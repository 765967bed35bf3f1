"""Tells a job with the schedule `after NAME` that the job it followed is gone, by a `missed` record, which alerts.

The record is the same whether the name is free or a hidden job has it, and does not depend on that job's runs.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import EVERYTHING, Change, Job, Trigger
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.workflows import bindings
from steadybeat.ledger.workflows.waits import wakeups

TIME_TO_COME_BACK = timedelta(seconds=15)
"""Deleting a job and creating it again is a way to edit it, and alerts nobody."""
_AT_ONCE = 500


def review() -> None:
    followers = queries.jobs(EVERYTHING, state="active").filter(awaits__startswith=wakeups.JOB)
    unchecked = iter(followers.defer("settings", "description"))
    while batch := list(islice(unchecked, _AT_ONCE)):
        if ids := [job.pk for job in _untold(batch, database.now())]:
            with transaction() as txn:
                for job in _untold(txn.lock_all(Job, ids), txn.now):
                    finishing.record_without_running(txn, job, Trigger.AFTER, None, _gone(job.follows))


def _gone(name: str) -> Outcome:
    reason = (
        f'the job "{name}", which it followed, is gone, so nothing starts it any more; '
        "bring that job back, or give this one another schedule"
    )
    return Outcome(Status.MISSED, reason=reason, cause=Cause.LEADER_GONE)


def _untold(followers: Sequence[Job], now: datetime) -> Iterator[Job]:
    current = queries.jobs(EVERYTHING, state="current").only("name", "team")
    leaders = {job.name: job for job in current.filter(name__in={job.follows for job in followers})}
    for job in followers:
        leader = leaders.get(job.follows)
        has_none = not (leader and bindings.reaches(leader, job))
        if job.follows and job.is_schedulable and has_none and not _is_told(job) and _has_lost_one(job, now):
            yield job


def _is_told(job: Job) -> bool:
    """A later run, as one by hand, may end the incident, so after one it is told again."""
    latest = queries.runs_of(job).values_list("cause", "created_at").first()
    return bool(latest and latest[0] == Cause.LEADER_GONE and latest[1] >= job.anchor)


def _has_lost_one(job: Job, now: datetime) -> bool:
    """A job that has never existed is not gone: it may be made by its first use."""
    records = Change.objects.filter(job_name=job.follows)
    if records.filter(action__in=["deleted", "retired"], at__gt=now - TIME_TO_COME_BACK).exists():
        return False
    # A row that was taken over from the stock scheduler, and then renamed, has no record under its old name.
    return records.exists() or queries.runs_of(job).filter(trigger=Trigger.AFTER).exists()

"""Puts off the timeouts of workflows and their waits while a hold keeps them from going on.

Each gets its whole timeout again, counted from the release. A body's own timeout is left alone.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import F, Q

from steadybeat.ledger.models import Cause, Job, Run, Stage, Status, Step
from steadybeat.ledger.models.run import CLAIMABLE
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.workflows.waits import wakeups

LOOK_AHEAD = timedelta(seconds=10)
"""During a hold, a timeout is put off this long before it falls due."""


def put_off(*, before: datetime | None = None) -> None:
    """For all timeouts, or those before a time."""
    # A workflow with another `due_at` is ending or stopping already.
    workflows = Q(stage=Stage.SPREAD, steps_left__gt=0, due_at=F("timeout_at"))
    waits = Q(stage=Stage.WAITING)
    if before:
        workflows &= Q(due_at__lte=before)
        waits &= Q(due_at__lte=before)
    polls = Q(stage=Stage.BLOCKED, cause=Cause.HOLD) if before else Q(stage__in=[Stage.BLOCKED, *CLAIMABLE])
    runs = Run.objects.filter(workflows | waits | (polls & Q(status=Status.QUEUED)), cancel_at=None)
    runs = runs.filter(timeout_at__lte=before) if before else runs.exclude(timeout_at=None)
    for run in list(runs.select_related("job").only("stage", "started_at", "timeout_at", "job")):
        if stopped := [job for job in _needed_by(run) if run.started_at and job.was_held_since(run.started_at)]:
            with transaction() as txn:
                if (locked := txn.lock_run(run.job_id, run.id)) and locked[1].timeout_at == run.timeout_at:
                    _restart(txn, *locked, stopped)


def _needed_by(run: Run) -> Iterator[Job]:
    """Its own job, and those whose success it waits for."""
    yield run.job
    subjects = [run.job.awaits]
    if run.stage == Stage.SPREAD:
        steps = Step.objects.filter(workflow_id=run.id, ended_at=None).values("id")
        waiting = Run.objects.filter(stage=Stage.WAITING, step_id__in=steps)
        subjects = list(waiting.values_list("job__awaits", flat=True))
    if names := [each.removeprefix(wakeups.JOB) for each in subjects if each and each.startswith(wakeups.JOB)]:
        yield from Job.objects.filter(name__in=names).only("on_hold", "released_at")


def _restart(txn: Transaction, job: Job, run: Run, stopped: list[Job]) -> None:
    is_waiting = run.stage in (Stage.SPREAD, Stage.WAITING)
    is_between_polls = job.policy.poll and run.status == Status.QUEUED
    if not ((is_waiting or is_between_polls) and run.timeout_at and job.policy.timeout):
        return
    since = max(txn.now + LOOK_AHEAD if each.on_hold else each.released_at or txn.now for each in stopped)
    timeout_at = max(run.timeout_at, since + job.policy.timeout)
    if is_waiting and run.due_at == run.timeout_at:
        run.due_at = timeout_at
    if is_between_polls:
        run.expires_at = timeout_at
    run.timeout_at = timeout_at

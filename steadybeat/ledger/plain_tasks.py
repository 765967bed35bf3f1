"""Attempts of plain Celery tasks, which share one task id and may be retried or redelivered by Celery."""

import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.policy import Overlap
from steadybeat.ledger import admitting, claiming, finishing, logs, opening
from steadybeat.ledger.claiming import Claim, Claimant
from steadybeat.ledger.models import Job, Run, Stage
from steadybeat.ledger.models.run import ON_THE_WAY
from steadybeat.ledger.transaction import Transaction, transaction


class UnrecordedError(Exception):
    """The ledger no longer knows the task."""


class StillRunningError(Exception):
    """An attempt holds the lease. Whether it is alive shows when the lease is renewed or lapses."""

    def __init__(self, run: Run) -> None:
        self.run = run


def claim_task(task_id: uuid.UUID, retries: int, arguments: Any, claimant: Claimant) -> Claim | None:
    """Take the attempt that a delivery stands for, opening it if need be. None means: do not execute."""
    with transaction() as txn:
        if not (locked := _lock_latest(txn, task_id)):
            raise UnrecordedError
        job, run = locked
        if run.stage == Stage.RUNNING and run.claim == claimant.token:
            return Claim(job, run, txn.now)
        if retries < run.retries or run.status == Status.CANCELLED or run.cancel_at or job.deleted:
            return None
        if run.stage == Stage.RUNNING and retries == run.retries:
            raise StillRunningError(run)
        if run.status == Status.SENT:
            _reopen(job, run)
            admitting.readmit(txn, job, run)
        elif run.status != Status.QUEUED:
            # The latest attempt that says it was retried has outlived its successor, which was pruned.
            if run.retried or (retries == run.retries and run.status != Status.LOST):
                return None
            if run.started_at and run.sends > 1 and retries == run.retries:
                return None  # The attempt was sent again, and this is the other message.
            # A late message is never thrown away, but its job may have moved on to another run.
            must_wait = job.policy.overlap is not Overlap.ALLOW and job.unfinished > (run.stage == Stage.RUNNING)
            # Should it still be running and then die, the retry policy must not add an attempt beside this one.
            run.retried = True
            run = opening.open_next_attempt(txn, job, run, at=txn.now, retries=retries, held=must_wait)
            txn.flush()
        if run.stage in ON_THE_WAY and claiming.take(txn, job, run, claimant):
            return Claim(job, run, txn.now)
        if retries:
            run.arguments = arguments
        return None


def report_retry(
    claimed: Run,
    outcome: Outcome,
    lines: Sequence[logs.Line],
    *,
    retries: int,
    wait: timedelta,
    arguments: str | None = None,
) -> None:
    """The attempt failed, and Celery has a message out for the next one."""
    with transaction() as txn:
        if not (locked := txn.lock_run(claimed.job_id, claimed.id)):
            return
        job, run = locked
        if not finishing.accept_report(txn, run, claimed, outcome, lines):
            return
        run.retried = not run.cancel_at
        # Without a countdown, the message can be claimed before this is recorded.
        if run.retried and not Run.objects.filter(task_id=run.task_id, attempt__gt=run.attempt).exists():
            following = opening.open_next_attempt(txn, job, run, at=txn.now + wait, retries=retries)
            following.stage, following.sends, following.sent_at = Stage.SENT, 1, following.due_at
            following.queue, following.priority = run.queue, run.priority
            following.task_id, following.arguments = run.task_id, arguments
        finishing.finish(txn, job, run, outcome)


def end_unclaimed(task_id: uuid.UUID, outcome: Outcome, *, before: datetime | None = None) -> None:
    """End a run, of any kind, whose message will never execute."""
    with transaction() as txn:
        locked = _lock_latest(txn, task_id)
        if not locked or (before and locked[1].created_at > before):
            return
        job, run = locked
        if run.status == Status.SENT:
            _reopen(job, run)
        if run.status == Status.QUEUED:
            finishing.finish(txn, job, run, outcome)


def rest_as_sent(runs: Sequence[Run]) -> None:
    """Nobody will report on these, since no Steadybeat worker serves their queue."""
    with transaction() as txn:
        jobs = {job.pk: job for job in txn.lock_all(Job, {run.job_id for run in runs})}
        for run in txn.lock_all(Run, [run.id for run in runs]):
            if run.stage == Stage.SENDING:
                finishing.finish(txn, jobs[run.job_id], run, outcome_unknown(run))


def outcome_unknown(run: Run) -> Outcome:
    return Outcome(
        Status.SENT, reason=f'no Steadybeat worker serves the queue "{run.queue}", so the outcome is unknown'
    )


def _lock_latest(txn: Transaction, task_id: uuid.UUID) -> tuple[Job, Run] | None:
    for job in txn.lock(
        Job,
        f"id = (SELECT job_id FROM {Run._meta.db_table} WHERE task_id = %s LIMIT 1)",
        [task_id],
        whole=True,
    ):
        for run in txn.lock(Run, "task_id = %s ORDER BY attempt DESC LIMIT 1", [task_id]):
            return job, run
    return None


def _reopen(job: Job, run: Run) -> None:
    run.status, run.stage, run.finished_at = Status.QUEUED, Stage.SENT, None
    job.finished_kept -= 1
    opening.occupy(job, run)

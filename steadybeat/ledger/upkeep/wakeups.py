"""Ends waits and starts followers: in the process that wrote a wake-up, after its commit, or else in the reaper."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django import db

from steadybeat.executors.outcome import Cause, Status
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Run, Stage, Wakeup
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep.batches import BATCH
from steadybeat.ledger.workflows import following
from steadybeat.ledger.workflows.waits import event_waits, job_waits, looking, wakeups

logger = logging.getLogger(__name__)

AT_ONCE = 10
"""How much a worker or a web request does itself."""
RETRY_AFTER = timedelta(seconds=30)


def handle_due(now: datetime) -> bool:
    """One round. True if there may be more."""
    due = list(Wakeup.objects.filter(due_at__lte=now).order_by("due_at", "id").defer("success")[:BATCH])
    return _handle_all(due, BATCH) or len(due) == BATCH


def settle(txn: Transaction, job: Job, run: Run) -> None:
    """End a locked, waiting run if its wait is over."""
    if outcome := looking.look(txn, job, run):
        finishing.finish(txn, job, run, outcome)
    elif outcome := finishing.stopped_outcome(job, run, txn.now):
        reason = f"{outcome.reason}, {run.reason}"
        finishing.finish(txn, job, run, replace(outcome, reason=reason, error=reason).storable())
    elif run.cause == Cause.POLLING:
        Transition.POLL_AGAIN.apply(run, txn.now)


def on_committed(wakeups: list[Wakeup], **_: Any) -> None:
    with suppress(db.Error):
        _handle_all(wakeups[:AT_ONCE], AT_ONCE)


def _handle_all(due: Sequence[Wakeup], limit: int) -> bool:
    """True if one has more runs to wake than the limit."""
    has_more = False
    for wakeup in due:
        try:
            has_more |= not _handle(wakeup, limit)
        except database.OUTAGES:
            raise
        except Exception:
            logger.exception("Cannot wake %s, and will try again", wakeup.subject or wakeup.run_id)
            Wakeup.objects.filter(pk=wakeup.id).update(due_at=database.now() + RETRY_AFTER)
    return has_more


def _handle(wakeup: Wakeup, limit: int) -> bool:
    """The row is deleted last, so that a process that dies leaves it to the next. False if it stays."""
    if wakeup.subject.startswith(wakeups.JOB):
        _pass_on(wakeup)
        return True
    if wakeup.run_id:
        _wake(wakeup.run_id)
    elif not _serve_events(wakeup.subject, limit):
        return False
    Wakeup.objects.filter(pk=wakeup.id).delete()
    return True


def _wake(run_id: uuid.UUID) -> None:
    for job_id, subject in Run.objects.filter(pk=run_id, stage=Stage.WAITING).values_list("job_id", "job__awaits"):
        if subject.startswith(wakeups.JOB):
            following.watch(subject.removeprefix(wakeups.JOB))  # First, so that any success is seen or announced.
        _lock_and_settle(job_id, run_id)


def _pass_on(found: Wakeup) -> None:
    """Exactly once, since the row goes in the same transaction. Each waiting run gets a wake-up of its own."""
    with transaction() as txn:
        for wakeup in txn.lock(Wakeup, "id = %s", [found.id], skip_locked=True):
            if wakeup.success:
                following.start_followers(txn, wakeup)
            for run_id in job_waits.waiting_for(wakeup.subject.removeprefix(wakeups.JOB), wakeup.slot):
                wakeups.for_run(txn, run_id)
            Wakeup.objects.filter(pk=wakeup.id).delete()


def _serve_events(subject: str, limit: int) -> bool:
    """In each workflow, the step that has waited longest gets the oldest event. False if the limit was reached."""
    by_workflow = defaultdict(list)
    for job in Job.objects.filter(awaits=subject).only("workflow_id", "awaits"):
        by_workflow[job.workflow_id].append(job)
    now = database.now()
    for jobs in by_workflow.values():
        while (waiting := _longest_waiting(jobs)) and event_waits.unused_for(jobs[0], now).exists():
            if not limit:
                return False
            limit -= 1
            _lock_and_settle(waiting.job_id, waiting.id)
    return True


def _longest_waiting(jobs: Sequence[Job]) -> Run | None:
    found = [run for job in jobs for run in queries.with_status(Status.QUEUED, job.pk).reverse().only("job_id")[:1]]
    return min(found, key=lambda run: run.id, default=None)


def _lock_and_settle(job_id: int, run_id: uuid.UUID) -> None:
    with transaction() as txn:
        if (locked := txn.lock_run(job_id, run_id)) and locked[1].stage == Stage.WAITING:
            settle(txn, *locked)

"""Ends a run's wait for a time: the delay before a retry, or that with which it was enqueued."""

import uuid
from datetime import datetime

from steadybeat.ledger import queries
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Run, Stage
from steadybeat.ledger.runs import creation
from steadybeat.ledger.transaction import transaction


def is_delayed(run: Run, now: datetime) -> bool:
    """Whether `retry_now` would take it."""
    return run.stage in (Stage.DELAYED, Stage.UNSENT) and run.ready_at > now


def retry_now(run_id: uuid.UUID | str, *, actor: str) -> Run:
    """Make a waiting run due. A failed one stands for its retry. Limits, pauses and holds still apply."""
    named = queries.get_run(run_id)
    found = queries.latest_attempt(named)
    with transaction() as txn:
        # Not the job: code that debounces this run may keep it locked until its own transaction ends.
        if not (locked := txn.lock(Run, "id = %s", [found.id])):
            raise NotFoundError(f"no run {run_id}")
        [run] = locked
        if not is_delayed(run, txn.now):
            raise RefusedError(_why_not(run, txn.now))
        run.due_at = txn.now
        run.ready_at = txn.now
        creation.set_expiry(named.job, run)
        txn.audit(actor, "delay ended", named.job, run=str(run.id))
    run.job = named.job
    return run


def _why_not(run: Run, now: datetime) -> str:
    if run.is_finished:
        return f"run {run.id} has already ended: {run.status}; no retry of it is waiting"
    if run.started_at:
        return f"run {run.id} has started already"
    if run.stage == Stage.WAITING:
        return f"run {run.id} is a step that is {run.reason}; mark it as succeeded to go on"
    if run.message and run.ready_at > now:
        return f"run {run.id} waits for a countdown that its Celery task has set, which cannot be cut short"
    return f"run {run.id} is due already" + (f"; {run.reason}" if run.reason else "")

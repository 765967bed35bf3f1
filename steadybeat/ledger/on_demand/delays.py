"""Ends a wait for a time: the delay with which a run was enqueued, or that before a retry of a run, step or part."""

import uuid
from datetime import datetime

from django.db.models import Q, QuerySet

from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Part, Run, Stage, Step
from steadybeat.ledger.runs import creation
from steadybeat.ledger.transaction import transaction


def is_delayed(run: Run, now: datetime) -> bool:
    """Whether `retry_now` would take it."""
    return any(_waits_itself(each, now) or _retrying_parts(each, now).exists() for each in _self_or_steps(run, now))


def retry_now(run_id: uuid.UUID | str, *, actor: str) -> Run:
    """Make a waiting run due, or its waiting steps and parts. A failed run stands for its retry.

    Limits, pauses and holds still apply.
    """
    found = queries.latest_attempt(queries.get_run(run_id))
    ended = [_end_delays(each, actor) for each in _self_or_steps(found, database.now())]
    run = queries.get_run(found.id)
    if not any(ended):
        raise RefusedError(_why_not(run, database.now()))
    return run


def _self_or_steps(run: Run, now: datetime) -> list[Run]:
    """For a workflow that has started, those of its steps' runs that may be delayed."""
    if not run.steps_left:
        return [run]
    of_steps = Step.objects.filter(workflow_id=run.id, ended_at=None).values("run_id")
    return list(Run.objects.filter(Q(ready_at__gt=now) | Q(stage=Stage.SPREAD), pk__in=of_steps).select_related("job"))


def _waits_itself(run: Run, now: datetime) -> bool:
    return run.stage in (Stage.DELAYED, Stage.UNSENT) and run.ready_at > now


def _retrying_parts(run: Run, now: datetime) -> QuerySet[Part]:
    if run.stage != Stage.SPREAD or run.cancel_at:
        return Part.objects.none()
    # One with a `sent_at` is being published, or has been declined.
    return Part.objects.filter(run_id=run.id, stage=Stage.UNSENT, sent_at=None, due_at__gt=now)


def _end_delays(found: Run, actor: str) -> bool:
    """Of one run or its parts. False if there were none."""
    with transaction() as txn:
        # Not the job: code that debounces this run may keep it locked until its own transaction ends.
        if not (locked := txn.lock(Run, "id = %s", [found.id])):
            return False
        [run] = locked
        if _waits_itself(run, txn.now):
            run.due_at = txn.now
            run.ready_at = txn.now
            creation.set_expiry(found.job, run)
        elif not _retrying_parts(run, txn.now).update(due_at=txn.now):
            return False
        txn.audit(actor, "delay ended", found.job, run=str(run.id))
        return True


def _why_not(run: Run, now: datetime) -> str:
    if run.is_finished:
        return f"run {run.id} has already ended: {run.status}; no retry of it is waiting"
    for each in _self_or_steps(run, now):
        # The first message cannot be taken back, and a worker without Steadybeat would not know it for a duplicate.
        if each.stage in (Stage.SENT, Stage.SUSPECT) and each.ready_at > now and not each.started_at:
            return (
                f'run {each.id} of "{each.job.label}" waits out a Celery countdown, which cannot be cut short: '
                "its message has been sent, and a second one could run the task twice"
            )
    if run.stage == Stage.WAITING:
        return f"run {run.id} is a step that is {run.reason}; mark it as succeeded to go on"
    if run.stage == Stage.SPREAD:
        return f"run {run.id} has started, and none of its {'steps' if run.steps_left else 'parts'} waits to be retried"
    if run.started_at:
        return f"run {run.id} has started already"
    return f"run {run.id} is due already" + (f"; {run.reason}" if run.reason else "")

"""Runs a run again. One that did not succeed gets a new attempt, and any other a new run with the same parameters."""

from typing import Any

from django import db
from django.db.models import Max, QuerySet
from django.utils.translation import gettext_noop

from steadybeat.executors.jobs import parameters
from steadybeat.ledger import operations, queries, revisions
from steadybeat.ledger.enqueued import keys, lines
from steadybeat.ledger.errors import RefusedError, StaleEditError
from steadybeat.ledger.models import Job, Revision, Run, Status, Trigger
from steadybeat.ledger.models.run import time_of_id
from steadybeat.ledger.on_demand import parameter_rules
from steadybeat.ledger.runs import creation
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.slots import backfills
from steadybeat.ledger.transaction import Transaction, transaction

_SUCCESSES = (Status.SUCCEEDED, Status.SENT)


class JobChangedError(RefusedError):
    """The run would not be repeated with the executor and settings that it had."""


def run_again(run: Run, *, actor: str, idempotency_key: str = "", even_if_changed: bool = False) -> Run:
    """A new attempt needs no idempotency key: a second request returns the same one, even if that has failed since."""
    while True:
        job = queries.get_job(run.job.name)
        if repeat := _earlier_repeat(job, run, idempotency_key):
            return repeat
        if not even_if_changed and revisions.of_run(run):
            raise JobChangedError(f'the executor or settings of "{job.name}" have changed since this run')
        if parameters.can_be_checked(job.executor):  # Otherwise its worker will.
            operations.check_parameters(job, run.parameters)
        if run.parameters and Revision.objects.filter(job_id=job.pk, replaced_at__gt=time_of_id(run.series)).exists():
            parameter_rules.check_safe(job, run.parameters)  # They were given for another definition.
        try:
            return _repeat(job, run, actor, idempotency_key)
        except StaleEditError:
            continue


def is_new_attempt(run: Run) -> bool:
    """Whether `run_again` would keep the run's `scheduled_for` and idempotency key."""
    return run.status not in _SUCCESSES and (run.is_finished or bool(run.scheduled_for))


def repeats_slot(run: Run) -> bool:
    return is_new_attempt(run) and bool(run.scheduled_for) and run.job.has_slots


def repeat_of(run: Run) -> Run | None:
    """The first later attempt that is neither a retry nor a further message of a plain task."""
    return _attempts(run).filter(attempt__gt=run.attempt, retries=0, message=None).order_by("attempt").first()


def _repeat(job: Job, run: Run, actor: str, idempotency_key: str) -> Run:
    is_enqueued = run.trigger == Trigger.ENQUEUED
    with transaction() as txn:
        if is_enqueued:
            txn.lock(Run, "id = %s", [run.id])  # Not the job: the insert may wait for a caller who has the same key.
        else:
            job = operations.lock_as_read(txn, job)
        if repeat := _earlier_repeat(job, run, idempotency_key):
            return repeat
        if repeats_slot(run):
            return _backfill(job, run, actor)
        values = {"parameters": run.parameters} | (_next_attempt(run) if is_new_attempt(run) else {})
        repeat = _enqueue(txn, job, run, values) if is_enqueued else operations.start_manual_run(txn, job, **values)
        operations.record_request(txn, job, repeat, actor, idempotency_key)
        return repeat


def _earlier_repeat(job: Job, run: Run, idempotency_key: str) -> Run | None:
    if is_new_attempt(run):
        return repeat_of(run)
    return operations.requested_earlier(job, idempotency_key, run.parameters, None)


def _attempts(run: Run) -> QuerySet[Run]:
    if run.scheduled_for:
        return Run.objects.filter(job_id=run.job_id, scheduled_for=run.scheduled_for)
    return queries.attempts_of(run)


def _next_attempt(run: Run) -> dict[str, Any]:
    attempts = _attempts(run)
    if attempts.filter(status__in=[*_SUCCESSES, Status.QUEUED, Status.RUNNING]).exists():
        # The console and the API translate these when they show them.
        raise RefusedError(gettext_noop("another attempt of this run has succeeded or is under way"))
    last = attempts.aggregate(last=Max("attempt"))["last"] or run.attempt
    kept = {name: value for name in ("series", "scheduled_for", "requested_for") if (value := getattr(run, name))}
    return kept | {"attempt": last + 1}


def _backfill(job: Job, run: Run, actor: str) -> Run:
    assert run.scheduled_for
    plan = backfills.backfill(job.name, run.scheduled_for, run.scheduled_for, actor=actor)
    if plan.left_out:
        raise RefusedError(gettext_noop("this slot has since succeeded or is under way"))
    if not plan.runs:
        raise RefusedError(gettext_noop("this time is not a past slot of the job's schedule"))
    return plan.runs[0]


def _enqueue(txn: Transaction, job: Job, run: Run, values: dict[str, Any]) -> Run:
    if job.retired_at or job.is_second_delay:
        why = "retired" if job.retired_at else "a second-delay job"
        raise RefusedError(f'"{job.name}" is {why}, so its runs cannot be enqueued')
    if run.key is not None:
        values |= {"key": run.key, "key_digest": keys.digest_of(job.pk, run.key), "holds_key": True}
    repeat = creation.new_run(
        txn, job, Trigger.ENQUEUED, None, in_job_counts=False, enqueue_priority=run.enqueue_priority, **values
    )
    Transition.JOIN_LINE.apply(repeat, txn.now)
    repeat.line = lines.line_of(job, repeat)
    creation.set_expiry(job, repeat)
    try:
        txn.flush()
    except db.IntegrityError:
        raise RefusedError(gettext_noop("another run with the same key is waiting already")) from None
    return repeat

"""Operator actions on jobs and runs, for the console, the API and the commands. Each writes an audit record."""

import hashlib
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from steadybeat.executors.jobs import parameters
from steadybeat.executors.jobs.parameters import Parameters
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.outcome import Outcome
from steadybeat.ledger import queries, signals
from steadybeat.ledger.bridge import entry_jobs, handover
from steadybeat.ledger.errors import NotFoundError, RefusedError, StaleEditError
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import Cause, Job, Origin, Run, RunRequest, Stage, Status, Trigger
from steadybeat.ledger.outside.refusals import refuse_to_run
from steadybeat.ledger.runs import finishing, next_slot, overlap
from steadybeat.ledger.slots import failure_pauses, firing, pauses
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep import edits, unreadable, workflows
from steadybeat.schedules import Kind


class SlotChangedError(RefusedError):
    """The slot that the caller wants to skip is no longer the job's next slot."""


class UnchangedError(RefusedError):
    """The job was paused already, or was not paused. Only raised for a caller who asks for it."""


def run_now(
    name: str,
    *,
    actor: str,
    idempotency_key: str = "",
    settings: Parameters | None = None,
    scheduled_for: datetime | None = None,
    restrict: Callable[[Job, dict[str, Any]], None] | None = None,
) -> Run:
    """Start a manual run, even of a paused job. The overlap rule applies, so the run may be `skipped`.

    `restrict` raises if the caller may not give these parameters.
    """
    while True:
        job = queries.get_job(name)
        refuse_to_run(job)
        given = parameters.as_json(job.name, job.executor, settings) or None
        if earlier := requested_earlier(job, idempotency_key, given, scheduled_for):
            return earlier
        if given and restrict:
            restrict(job, given)
        check_parameters(job, settings)  # Before the transaction, since validators are users' code.
        with suppress(StaleEditError), transaction() as txn:
            job = lock_as_read(txn, job)
            if earlier := requested_earlier(job, idempotency_key, given, scheduled_for):
                return earlier
            run = start_manual_run(txn, job, parameters=given, requested_for=scheduled_for)
            record_request(txn, job, run, actor, idempotency_key)
            return run


def check_parameters(job: Job, given: Parameters | None) -> None:
    """Raises InvalidJobError. Without parameters, only a missing setting counts: workers judge the job's own."""
    if given and not job.executor.startswith(parameters.FUNCTION_PREFIX):
        require_executor(job)
    try:
        checked_parameters(job, given)
    except InvalidJobError as error:
        if given or any(problem.is_missing for problem in error.problems):
            raise


def checked_parameters(job: Job, given: Parameters | None, code: Any = None) -> dict[str, Any]:
    """As JSON data. `code` is the executor's class or the Celery task, if the caller has it."""
    if not job.is_workflow:
        return parameters.checked(job.name, job.executor, job.settings, given, code)
    checked = parameters.checked_for_workflow(job.spec, given)
    for name, _ in parameters.by_step(job.spec, checked):
        if not job.policy.steps[name].executor.startswith(parameters.FUNCTION_PREFIX):
            require_executor(job.step_as_job(name))
    return checked


def require_executor(job: Job) -> None:
    if not (job.is_workflow or parameters.can_be_checked(job.executor)):
        raise RefusedError(
            f'the settings for "{job.name}" cannot be checked, since this process has no executor '
            f'"{job.executor}"; load its module with STEADYBEAT_MODULES'
        )


def lock_as_read(txn: Transaction, read: Job) -> Job:
    """Raises StaleEditError if the job has been edited since it was read."""
    job = _lock_unretired(txn, read.name)
    if (job.pk, job.version) != (read.pk, read.version):
        raise StaleEditError(f'someone else changed "{job.name}" in the meantime')
    return job


def start_manual_run(txn: Transaction, job: Job, **values: Any) -> Run:
    if not job.policy_error:
        unreadable.update_flag(txn, job)  # The job may have been fixed since beat flagged it.
    if problem := job.problem or job.policy_error:
        raise RefusedError(f'"{job.name}" cannot run: {problem}')
    if not (job.is_second_delay or job.on_hold):
        firing.account_for_due_slots(txn, job)
    run = overlap.admit(txn, job, Trigger.MANUAL, None)
    vars(run).update(values)
    if run.stage == Stage.UNSENT:
        txn.send_signal(signals.run_requested, job, run=run)
    return run


def record_request(txn: Transaction, job: Job, run: Run, actor: str, idempotency_key: str) -> None:
    run.note_starter(job, actor)
    if idempotency_key:
        txn.add(RunRequest, job_id=job.pk, key=_digest(idempotency_key), run_id=run.id, at=txn.now)
    detail: dict[str, Any] = {"run": str(run.id)}
    if run.parameters:  # Only the names, since the values may be secret.
        detail["parameters"] = ", ".join(".".join(path) for path, _ in parameters.by_path(job.executor, run.parameters))
    txn.audit(actor, "ran", job, **detail)


def requested_earlier(
    job: Job, idempotency_key: str, given: dict[str, Any] | None, scheduled_for: datetime | None
) -> Run | None:
    requests = RunRequest.objects.filter(job_id=job.pk, key=_digest(idempotency_key))
    if not (idempotency_key and (request := requests.first())):
        return None
    run = queries.get_run(request.run_id)
    if (run.parameters, run.requested_for) != (given, scheduled_for):
        raise RefusedError(f"this idempotency key has already started run {run.id}, which has other parameters")
    return run


def pause(name: str, *, actor: str, must_change: bool = False) -> Job:
    """Stop firing new slots. Existing runs continue."""
    with transaction() as txn:
        job = _lock_unretired(txn, name)
        if not job.paused:
            _refuse_if_left_to_stock(job)
            just_due = job.next_run_at and txn.now - job.next_run_at <= firing.JITTER
            if not job.is_second_delay:
                firing.account_for_due_slots(txn, job, missed_because=None if just_due else Cause.PAUSED)
            job.paused = True
            next_slot.set_next_slot(job, job.next_run_at)
            _record(txn, job, actor, "paused")
        elif must_change:
            raise UnchangedError(f'"{name}" was paused already')
        return job


def resume(name: str, *, actor: str, must_change: bool = False) -> Job:
    """Fire again from now on, skipping the slots of the pause. Also clears a job's `problem`, to try it again."""
    with transaction() as txn:
        job = _lock_unretired(txn, name)
        if not job.enabled and not job.paused:
            _refuse_if_left_to_stock(job, "it is not paused")
            raise RefusedError(f'"{name}" is switched off in {definition.where_to_edit(job)}; enable it there')
        if job.problem and job.origin == Origin.BRIDGE and not job.paused:
            raise RefusedError(f'"{name}" cannot run: {job.problem}; mend {definition.where_to_edit(job)}')
        if job.paused or job.problem:
            pauses.account_for_pause(txn, job)
            job.paused = False
            job.pause_record = None
            job.paused_after = None
            failure_pauses.start_afresh(job)
            if job.origin != Origin.BRIDGE:
                job.set_problem("")
                edits.record(txn, job)
            next_slot.plan_from_now(txn, job)
            _record(txn, job, actor, "resumed")
        elif must_change:
            raise UnchangedError(f'"{name}" was not paused')
        return job


def skip_next(name: str, *, actor: str, slot: datetime | None = None) -> Run:
    """Record the next slot as skipped, and leave the later ones alone.

    If `slot` is given, it must be the next slot. That keeps a repeated request, or one that arrives after the slot has
    fired, from skipping a later slot.
    """
    with transaction() as txn:
        job = _lock_unretired(txn, name)
        if not (next_run_at := job.next_run_at):
            _refuse_if_left_to_stock(job, "no slot can be skipped")
            why = f"its schedule is {job.schedule}" if job.state() == "active" else f"it is {job.state()}"
            raise RefusedError(f'"{name}" has no next slot to skip right now: {why}')
        if job.timetable.kind is Kind.DELAY:
            following = job.timetable.cycle_after(next_run_at, job.anchor)
        else:
            following = next_slot.slot_after(txn, job, next_run_at)
        if slot and not _is_same_slot(slot, next_run_at, following):
            actual, asked = (each.astimezone(job.zone).isoformat() for each in (next_run_at, slot))
            raise SlotChangedError(f'the next slot of "{name}" is {actual}, not {asked}; nothing was skipped')
        job.next_run_at = following
        txn.audit(actor, "skipped", job, slot=next_run_at.isoformat())
        skipped = Outcome(Status.SKIPPED, reason=f"skipped by {actor}", cause=Cause.OPERATOR)
        return finishing.record_without_running(txn, job, Trigger.SCHEDULE, next_run_at, skipped)


def cancel(run_id: uuid.UUID | str, *, actor: str) -> Run:
    """A queued run is cancelled at once. A running one is asked to stop, and killed after `cancel_grace`."""
    found = queries.get_run(run_id)
    with transaction() as txn:
        if not (locked := txn.lock_run(found.job_id, found.id)):
            raise NotFoundError(f"no run {run_id}")
        job, run = locked
        if run.is_finished:
            raise RefusedError(f"run {run.id} has already ended: {run.status}")
        finishing.cancel(txn, job, run, Cause.OPERATOR, f"cancelled by {actor}")
        txn.audit(actor, "cancelled", job, run=str(run.id))
    if run.steps_left is not None:
        workflows.review(txn.now, run.id)
    return run


def delete(name: str, *, actor: str) -> None:
    """Remove a job with its history. The name is free at once, and pruning deletes the rows in batches."""
    with transaction() as txn:
        job = txn.lock_job_named(name)
        if not job.is_deletable:
            raise RefusedError(f'"{name}" is defined in {definition.where_to_edit(job)}; remove it there first')
        definition.delete(txn, job, actor=actor)


def _digest(idempotency_key: str) -> str:
    return hashlib.sha256(idempotency_key.encode(errors="replace")).hexdigest()


def _is_same_slot(asked: datetime, slot: datetime, following: datetime | None) -> bool:
    """Times are shown to users in whole seconds. Such a time names a slot, unless the next is in the same second."""
    if asked == slot:
        return True
    return asked == slot.replace(microsecond=0) and not (following and asked == following.replace(microsecond=0))


def _lock_unretired(txn: Transaction, name: str) -> Job:
    job = txn.lock_job_named(queries.get_job(name).name)
    if job.retired_at:
        raise RefusedError(f'"{name}" is retired: it was removed from {definition.where_to_edit(job)}')
    return job


def _refuse_if_left_to_stock(job: Job, consequence: str = "it cannot be paused here") -> None:
    """The stock scheduler's beat may not have Steadybeat installed, and would then fire the job regardless."""
    if job.enabled:
        return
    if job.origin == Origin.BRIDGE and not handover.current().since:
        remedy = "enable or disable its periodic task"
    elif job.origin == Origin.CODE and job.name in entry_jobs.left_to_stock():
        remedy = "edit beat_schedule"
    else:
        return
    raise RefusedError(
        f'the stock scheduler fires "{job.name}", so {consequence}; {remedy}, or switch to Steadybeat\'s beat'
    )


def _record(txn: Transaction, job: Job, actor: str, action: str) -> None:
    txn.audit(actor, action, job)
    txn.send_signal(signals.job_changed, job, action=action)

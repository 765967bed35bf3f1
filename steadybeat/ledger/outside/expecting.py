"""A slot of an outside job becomes a run that waits for a report, and is missed if none comes within the grace."""

from datetime import datetime, timedelta
from typing import Any

from pydantic import ValidationError

from steadybeat.executors.builtin.external import External
from steadybeat.executors.outcome import UNFINISHED, Cause, Outcome, Status
from steadybeat.ledger.models import Job, Run, Stage, Trigger
from steadybeat.ledger.outside import keys
from steadybeat.ledger.runs import creation, finishing, next_slot
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.slots import unrecorded
from steadybeat.ledger.transaction import Transaction
from steadybeat.schedules import format_duration


def grace_of(job: Job) -> timedelta:
    try:
        return External.Settings.model_validate(job.settings).grace
    except ValidationError:  # A newer version has stored them. The job must still be watched.
        return External.Settings().grace


def expect_due_slots(txn: Transaction, job: Job, first: datetime) -> None:
    """After an outage, the slots before the latest share one run."""
    *earlier, (first, stretch) = unrecorded.stretches(txn, job, first, txn.now)
    job.next_run_at = next_slot.slot_after(txn, job, stretch.last)
    for start, passed in earlier:
        expect(txn, job, start, slot_count=passed.count, last_slot=passed.last)
    if stretch.before_last:
        expect(txn, job, first, slot_count=stretch.count - 1, last_slot=stretch.before_last)
    expect(txn, job, stretch.last)


def expect(txn: Transaction, job: Job, slot: datetime | None, **values: Any) -> Run:
    run = creation.new_run(txn, job, Trigger.SCHEDULE if slot else Trigger.MANUAL, slot, **values)
    Transition.AWAIT_REPORT.apply(run, run.ready_at + grace_of(job))
    run.set_reason(Cause.WAITING_FOR_REPORT, "waiting for a report")
    creation.count_as_unfinished(job, run)
    return run


def await_end(job: Job, run: Run, started_at: datetime) -> None:
    run.started_at = started_at
    Transition.AWAIT_END.apply(run, started_at + (job.policy.timeout or grace_of(job)))
    run.clear_reason()


def lock_open_runs(txn: Transaction, job: Job) -> list[Run]:
    """Those that wait for a start or an end, oldest first."""
    if not job.unfinished:
        return []
    txn.flush()
    # By id, or MySQL would lock the runs of other jobs as it passes them.
    found = Run.objects.filter(status__in=UNFINISHED, job_id=job.pk, stage=Stage.OUTSIDE)
    return txn.lock_all(Run, ids) if (ids := list(found.values_list("id", flat=True))) else []


def give_up(txn: Transaction, job: Job, run: Run) -> None:
    """End a run whose report is overdue."""
    if run.started_at:
        reason = f"it started, but reported no end within {format_duration(run.due_at - run.started_at)}"
        finishing.finish(txn, job, run, Outcome.of_error(reason, cause=Cause.TIMEOUT), may_retry=False)
    elif job.was_held_since(run.due_at):
        _end_unreported(txn, job, run, Status.MISSED, Cause.HOLD, "no report came, and the job was on hold")
    elif job.paused:
        _end_unreported(txn, job, run, Status.SKIPPED, Cause.PAUSED, "no report came, and the job was paused")
    else:
        reason = f"no report came within {format_duration(run.due_at - run.ready_at)}"
        if not keys.of_job(job):
            reason += ', and the job has no ping URL; make one with "steadybeat ping-url"'
        _end_unreported(txn, job, run, Status.MISSED, Cause.NO_REPORT, reason)


def pass_over(txn: Transaction, job: Job, run: Run) -> None:
    """End the wait for a slot, since a later one has been reported."""
    if run.due_at <= txn.now:
        give_up(txn, job, run)
    else:
        reason = "no report came, but a later slot's did within the grace"
        _end_unreported(txn, job, run, Status.SKIPPED, Cause.NO_REPORT, reason)


def apply_edit(txn: Transaction, job: Job, *, is_retimed: bool) -> None:
    """For a job that was an outside job until this edit."""
    if not job.is_outside:
        stop_watching(txn, job, Cause.EXECUTOR_CHANGED, "the job is no longer an outside job")
        return
    for run in lock_open_runs(txn, job):
        if run.started_at:
            await_end(job, run, run.started_at)
        elif not job.enabled:
            _end_unreported(txn, job, run, Status.SKIPPED, Cause.DISABLED, "the job was disabled")
        elif is_retimed:
            _end_unreported(txn, job, run, Status.SKIPPED, Cause.OPERATOR, "the job's schedule was changed")
        else:
            Transition.AWAIT_REPORT.apply(run, run.ready_at + grace_of(job))


def stop_watching(txn: Transaction, job: Job, cause: Cause, reason: str) -> None:
    for run in lock_open_runs(txn, job):
        finishing.cancel(txn, job, run, cause, reason)


def _end_unreported(txn: Transaction, job: Job, run: Run, status: Status, cause: Cause, reason: str) -> None:
    prefix = f"{run.slot_count:,} slots {status}: " if run.slot_count > 1 else ""
    finishing.finish(txn, job, run, Outcome(status, reason=prefix + reason, cause=cause))

"""Records the slots that pass while a job is paused, as one skipped run with their count."""

from datetime import datetime, timedelta

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger.models import Job, Run, Trigger
from steadybeat.ledger.runs import finishing, next_slot
from steadybeat.ledger.slots import stretches, unrecorded
from steadybeat.ledger.transaction import Transaction, transaction

BATCH = 100

_INSTANT = timedelta(microseconds=1)


def skip_due_slots() -> bool:
    """One round. True if there may be more."""
    with transaction() as txn:
        jobs = txn.lock(Job, f"skip_at < {{now}} ORDER BY skip_at LIMIT {BATCH}", skip_locked=True)
        for job in jobs:
            account_for_pause(txn, job)
        return len(jobs) == BATCH


def account_for_pause(txn: Transaction, job: Job) -> None:
    """Record a locked job's slots before now. A slot at exactly now is left out, since a resume would fire it."""
    since = job.skip_at
    until = txn.now - _INSTANT
    if not since or since > until:
        return
    job.skip_at = None
    if not (job.paused and job.is_in_force):
        return
    try:
        first = job.timetable.first(since, min(job.anchor, since))
        due = unrecorded.stretches(txn, job, first, until) if first else []
        next_slot.set_next_slot(job, next_slot.slot_after(txn, job, until) if due else first)
    except (ValueError, OverflowError) as error:
        next_slot.flag(txn, job, error)
        return
    for start, stretch in due:
        _record(txn, job, start, stretch.last, stretch.count)
        # A record stands for consecutive slots, so it ends before one that was skipped in advance.
        if next_slot.slot_after(txn, job, stretch.last) != job.timetable.next_after(stretch.last, job.anchor):
            job.pause_record = None
        txn.flush()  # The next stretch may extend this record.


def record_blocked_send(txn: Transaction, job: Job, *, is_last: bool) -> None:
    """Record a slot that another scheduler would have sent now, had the job not been paused."""
    _record(txn, job, txn.now, txn.now if is_last or job.pause_record else None, 1)


def skipped_the_last_slot(job: Job, run: Run) -> bool:
    """Whether a new record says that a pause has skipped the job's last slot, so that it will never run."""
    return (
        (run.status, run.cause) == (Status.SKIPPED, Cause.PAUSED)
        and run.last_slot is not None
        and job.paused
        and not job.skip_at
    )


def _record(txn: Transaction, job: Job, first: datetime, last: datetime | None, count: int) -> None:
    if earlier := job.pause_record and txn.lock(Run, "id = %s", [job.pause_record]):
        [record] = earlier
        stretches.extend(txn, record, count, last)
        record.set_reason(Cause.PAUSED, _reason(record.slot_count))
    else:
        skipped = Outcome(Status.SKIPPED, reason=_reason(count), cause=Cause.PAUSED)
        record = finishing.record_without_running(
            txn, job, Trigger.SCHEDULE, first, skipped, slot_count=count, last_slot=last
        )
        job.pause_record = record.id


def _reason(count: int) -> str:
    return f"{count:,} {'slot' if count == 1 else 'slots'} skipped: the job was paused"

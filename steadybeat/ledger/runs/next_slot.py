"""Computes and stores a job's next slot."""

import logging
from datetime import datetime

from django import db

from steadybeat.ledger import signals
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.transaction import Transaction
from steadybeat.schedules import Kind

logger = logging.getLogger(__name__)


def plan_from_now(txn: Transaction, job: Job) -> None:
    """After a job is created, rescheduled or resumed: the first slot that is not in the past."""
    set_next_slot(job, None)
    if not job.is_in_force:
        return
    try:
        set_next_slot(job, _first_slot(txn, job))
    except db.Error:
        raise
    except Exception as error:
        flag(txn, job, error)


def set_next_slot(job: Job, slot: datetime | None) -> None:
    """For a paused job, the slot will be recorded as skipped instead. A second-delay job has no slots to skip."""
    job.next_run_at = None if job.paused else slot
    job.skip_at = slot if job.paused and not job.is_second_delay else None


def slot_after(txn: Transaction, job: Job, instant: datetime) -> datetime | None:
    """The first later slot that has no record."""
    return _unless_recorded(txn, job, job.timetable.next_after(instant, job.anchor))


def plan_next_cycle(txn: Transaction, job: Job) -> None:
    """After a run ends: plan the next run of a second-delay job, if it has no unfinished run."""
    if job.next_run_at is None and job.is_second_delay:
        plan_from_now(txn, job)


def flag(txn: Transaction, job: Job, error: Exception | str) -> None:
    """Stop scheduling a job that cannot be evaluated, until it is saved or resumed."""
    set_next_slot(job, None)
    job.set_problem(str(error).strip() or type(error).__name__)
    logger.error('Job "%s" cannot be scheduled: %s', job.label, job.problem)
    txn.send_signal(signals.job_changed, job, action="flagged")


def _first_slot(txn: Transaction, job: Job) -> datetime | None:
    timetable = job.timetable
    now = txn.now
    if timetable.kind is Kind.DELAY:
        if job.unfinished:
            return None
        earliest = timetable.cycle_after(job.last_finished_at, job.anchor) if job.last_finished_at else now
        return earliest and timetable.first(max(earliest, now), job.anchor)
    return _unless_recorded(txn, job, timetable.first(now, job.anchor))


def _unless_recorded(txn: Transaction, job: Job, slot: datetime | None) -> datetime | None:
    """A slot that an operator skipped in advance has its record already, so a later one takes its place."""
    while slot and job.last_slot and slot <= job.last_slot and _is_recorded(txn, job, slot):
        slot = job.timetable.next_after(slot, job.anchor)
    return slot


def _is_recorded(txn: Transaction, job: Job, slot: datetime) -> bool:
    txn.flush()
    return Run.objects.filter(job_id=job.pk, scheduled_for=slot).exists()

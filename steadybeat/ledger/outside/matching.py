"""Which slot the first report of a run is for."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from steadybeat.executors.outcome import Status
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.outside import expecting
from steadybeat.ledger.runs import next_slot
from steadybeat.ledger.transaction import Transaction
from steadybeat.schedules import Kind

EARLY = timedelta(minutes=1)
"""How far a client's clock may be ahead, but no more than a tenth of the time between two slots."""


def awaits_report(job: Job, open_runs: Sequence[Run], now: datetime) -> bool:
    """Whether a slot that has had no report is due, or nearly."""
    return _is_nearly_due(job, now) or any(run.status == Status.QUEUED for run in open_runs)


def take_run(txn: Transaction, job: Job, open_runs: Sequence[Run]) -> Run:
    """The run that waits for this report, or else a new one. Call it once the job's due slots have their runs."""
    expected = [run for run in open_runs if run.status == Status.QUEUED]
    # A slot that was skipped in advance must stay where it is.
    restarts_interval = _counts_from_reports(job) and not (job.last_slot and job.last_slot > txn.now)
    is_early = _is_nearly_due(job, txn.now)
    latest = _latest_attempt(job, txn.now)
    if is_early and not restarts_interval:
        run = _take_early(txn, job)
    elif not is_early and expected and expected[-1] == latest:
        run = expected.pop()
    elif not is_early and latest and _is_still_owed(job, latest, txn.now):
        run = next_attempt(txn, job, latest)
    else:
        run = expecting.expect(txn, job, txn.now if restarts_interval and job.last_slot != txn.now else None)
    for earlier in expected:
        expecting.pass_over(txn, job, earlier)
    if restarts_interval:
        job.anchor = txn.now
        next_slot.plan_from_now(txn, job)
    return run


def next_attempt(txn: Transaction, job: Job, earlier: Run) -> Run:
    of_slot = Run.objects.filter(job_id=job.pk, scheduled_for=earlier.scheduled_for).order_by("attempt")
    last = (earlier.scheduled_for and of_slot.only("attempt").last()) or earlier
    return expecting.expect(txn, job, earlier.scheduled_for, attempt=last.attempt + 1, series=earlier.series)


def time_between_slots(job: Job) -> timedelta | None:
    slot = job.next_run_at or job.skip_at
    following = slot and not job.policy_error and job.timetable.next_after(slot, job.anchor)
    return following - slot if slot and following else None


def _counts_from_reports(job: Job) -> bool:
    """Nobody knows at which minute `every 1h` runs elsewhere, unless it has a `start`."""
    return job.is_schedulable and job.has_slots and job.timetable.kind is Kind.INTERVAL and not job.policy.start


def _is_nearly_due(job: Job, now: datetime) -> bool:
    if not job.next_run_at or job.next_run_at - now > EARLY:
        return False
    gap = time_between_slots(job)
    return not gap or job.next_run_at - now <= gap / 10


def _take_early(txn: Transaction, job: Job) -> Run:
    assert job.next_run_at
    slot = job.next_run_at
    job.next_run_at = next_slot.slot_after(txn, job, slot)
    return expecting.expect(txn, job, slot, ready_at=txn.now)


def _latest_attempt(job: Job, now: datetime) -> Run | None:
    """Of the latest slot that has come, or has been reported early."""
    runs = Run.objects.filter(job_id=job.pk).defer("output", "error").order_by("scheduled_for", "attempt")
    early = runs.filter(scheduled_for__gt=now, scheduled_for__lte=now + EARLY).exclude(status=Status.SKIPPED)
    return early.last() or runs.filter(scheduled_for__lte=now).last()


def _is_still_owed(job: Job, latest: Run, now: datetime) -> bool:
    """Whether the run ended without success, and its slot is still the job's present one."""
    slot = latest.scheduled_for
    if not (slot and latest.is_finished and latest.status != Status.SUCCEEDED and job.has_slots):
        return False
    if slot < job.anchor and not _counts_from_reports(job):
        return False  # It is a slot of an earlier schedule.
    following = job.timetable.next_after(max(slot, job.anchor), job.anchor)
    return latest.slot_count == 1 and not (following and following <= now)

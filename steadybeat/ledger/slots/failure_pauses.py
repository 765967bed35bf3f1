"""The policy `pause_after`: a job that keeps failing is paused, in the transaction that records the last failure."""

from steadybeat.ledger import signals
from steadybeat.ledger.models import Job, Run, Trigger
from steadybeat.ledger.runs import next_slot
from steadybeat.ledger.transaction import Transaction

ACTOR = "pause_after"


def pause_if_due(txn: Transaction, job: Job, run: Run) -> None:
    """Call once the run's failure has been added to the streak."""
    if job.paused or not _has_had_enough(job, job.failure_streak):
        return
    job.paused = True
    job.paused_after = job.failure_streak - job.failures_forgiven
    next_slot.set_next_slot(job, job.next_run_at)
    txn.audit(ACTOR, "paused", job, failures=job.paused_after, run=str(run.id))
    txn.send_signal(signals.job_changed, job, action="paused", failed_run=run)


def ends_retries(job: Job, run: Run) -> bool:
    """For a failure that is not yet in the streak. Unlimited retries would go on failing throughout the pause.

    An enqueued run keeps its retry, since that waits for the resume.
    """
    is_endless = job.policy.retry.attempts == "unlimited" and run.trigger != Trigger.ENQUEUED
    return is_endless and _has_had_enough(job, job.failure_streak + 1)


def start_afresh(job: Job) -> None:
    """The streak stays, since the job is failing until it has succeeded."""
    job.failures_forgiven = job.failure_streak


def _has_had_enough(job: Job, streak: int) -> bool:
    # A job that the stock scheduler fires is stored as disabled, and a pause might not stop it.
    limit = job.policy.pause_after
    return limit is not None and streak - job.failures_forgiven >= limit and job.enabled and not job.retired_at

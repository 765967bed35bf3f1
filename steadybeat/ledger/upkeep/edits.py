"""Applies the edits of a job to its waiting runs, in batches, since there may be any number of them."""

from collections.abc import Callable
from datetime import datetime, timedelta

from django.db.models import Q

from steadybeat.executors.outcome import UNFINISHED
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import withdrawing
from steadybeat.ledger.models import Job, JobEdit, Part, Run, Stage, Status
from steadybeat.ledger.runs import finishing, gate
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep import limit_edits, line_edits, resending

JOBS_AT_ONCE = 50
SEND_MARGIN = timedelta(seconds=5)
"""A publisher that read the job just before an edit has recorded its send within this time."""

Router = Callable[[Job], tuple[str, str]]
"""The queues to which a job's runs, and its parts, would be sent now."""


def record(txn: Transaction, job: Job) -> None:
    """Record that a locked job's executor, settings or policy has changed."""
    # A plain task's enqueued runs are counted once they have left their line, and a job that is being made has none.
    counts_all = job.is_plain_task or not job.executor
    if job.unfinished if counts_all else _has_unfinished_runs(job):
        txn.add(JobEdit, job_id=job.pk, at=txn.now, due_at=txn.now)
        txn.defer(limit_edits.count_running_work, job)


def withdraw_queued_runs(txn: Transaction, job: Job) -> None:
    """Cancel a job's queued runs. Those beyond the first batch are stopped by the gate, and cancelled by upkeep."""
    if _has_unfinished_runs(job):
        job.withdrawn_at = txn.now
        if _cancel_withdrawn(txn, job):
            record(txn, job)


def apply_to_waiting_runs(route: Router) -> bool:
    """One round. True if there is more to do."""
    now = database.now()
    has_more = False
    for edit in JobEdit.objects.filter(due_at__lte=now).order_by("due_at")[:JOBS_AT_ONCE]:
        # Postpone it first, so that an edit which raises cannot block the others.
        JobEdit.objects.filter(pk=edit.pk).update(due_at=now + SEND_MARGIN)
        job = Job.objects.filter(pk=edit.job_id).first()
        if (job and _apply_batch(job, edit.at, route)) or line_edits.move_batch(edit.job_id):
            JobEdit.objects.filter(pk=edit.pk).update(due_at=now)
            has_more = True
        elif now - edit.at >= SEND_MARGIN:
            JobEdit.objects.filter(pk=edit.pk).delete()
    return has_more


def _apply_batch(job: Job, edited_at: datetime, route: Router) -> bool:
    return _finish_withdrawing(job) or limit_edits.unblock(job) or _reroute(job, edited_at, route)


def _has_unfinished_runs(job: Job) -> bool:
    return bool(job.unfinished) or Run.objects.filter(status__in=UNFINISHED, job_id=job.pk).exists()


def _finish_withdrawing(job: Job) -> bool:
    if not job.withdrawn_at:
        return False
    if withdrawing.cancel_batch(job, job.withdrawn_at, *gate.why_withdrawn(job)):
        return True
    with transaction() as txn:
        locked = txn.lock_job(job.pk)
        return bool(locked and locked.withdrawn_at and _cancel_withdrawn(txn, locked))


def _cancel_withdrawn(txn: Transaction, job: Job) -> bool:
    """True if some may be left."""
    until = f"created_at <= (SELECT withdrawn_at FROM {Job._meta.db_table} WHERE id = {job.pk})"
    cancelled = finishing.cancel_all(txn, job, *gate.why_withdrawn(job), Status.QUEUED, condition=until)
    if len(cancelled) < finishing.CANCELS_AT_ONCE:
        job.withdrawn_at = None
    return job.withdrawn_at is not None


def _reroute(job: Job, edited_at: datetime, route: Router) -> bool:
    """Resend work whose queue has changed. The message on the old queue stays, and will find nothing to claim."""
    is_out = Q(stage__in=[Stage.SENT, Stage.SUSPECT], sent_at__lte=edited_at + SEND_MARGIN)
    queued = queries.admitted([job.pk]).filter(is_out).exclude(status=Status.RUNNING)
    reducing = Run.objects.filter(is_out, status=Status.RUNNING, job_id=job.pk)
    parts = Part.objects.filter(is_out, run__in=queries.admitted([job.pk]), node_id=None)
    of_runs, of_parts = route(job)
    return (
        resending.send_again(queued.exclude(queue=of_runs), was_lost=False)
        | resending.send_again(reducing.exclude(queue=of_parts), was_lost=False)
        | resending.send_again(parts.exclude(queue=of_parts), was_lost=False)
    )

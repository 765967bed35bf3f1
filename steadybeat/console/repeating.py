"""Running a run again."""

from django.utils.translation import gettext as _

from steadybeat.ledger import backfills, operations
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Run, Status, Trigger
from steadybeat.ledger.transaction import transaction


def repeats_slot(run: Run) -> bool:
    """Whether it would run again as its slot, with that time and idempotency key, rather than as a manual run."""
    succeeded = run.status in (Status.SUCCEEDED, Status.SENT)
    return bool(run.scheduled_for) and not succeeded and backfills.has_slots(run.job)


def run_again(run: Run, *, actor: str, idempotency_key: str) -> Run:
    """A slot needs no key: asking twice gives the same new attempt, even if that has failed meanwhile."""
    job, slot = run.job, run.scheduled_for
    if not (slot and repeats_slot(run)):
        return operations.run_now(job.name, actor=actor, idempotency_key=idempotency_key)
    later = Run.objects.filter(job_id=job.pk, scheduled_for=slot, attempt__gt=run.attempt, trigger=Trigger.BACKFILL)
    with transaction() as txn:
        txn.lock_job(job.pk)
        if repeat := later.order_by("attempt").first():
            return repeat
        plan = backfills.backfill(job.name, slot, slot, actor=actor)
    if plan.left_out:
        raise RefusedError(_("this slot has since succeeded or is under way"))
    if not plan.runs:
        raise RefusedError(_("this time is not a past slot of the job's schedule"))
    return plan.runs[0]

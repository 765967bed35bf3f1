"""The overlap rule: what becomes of a slot or a request while the job has other runs."""

from datetime import datetime

from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import sql
from steadybeat.ledger.models import Job, Run, Trigger
from steadybeat.ledger.models.run import REPLAYS
from steadybeat.ledger.runs import creation, finishing
from steadybeat.ledger.transaction import Transaction

WAITING_LIMIT = 1000
"""How many of a job's slots may wait for their turn, under `overlap: queue` or `misfire: all`."""


def admit(txn: Transaction, job: Job, trigger: Trigger, slot: datetime | None, *, is_late: bool = False) -> Run:
    """A queued run, or a skipped one with the reason."""
    overlap = job.policy.overlap
    if not job.unfinished or overlap is Overlap.ALLOW:
        return creation.open_run(txn, job, trigger, slot)
    # Replays must not cost the job its regular slots, nor a run that an outage left behind its catch-up.
    if overlap is Overlap.SKIP and job.unfinished > job.replays and not (is_late and not job.held):
        reason = "the previous run had not finished"
        return finishing.record_unrun(txn, job, trigger, slot, Status.SKIPPED, reason)
    if overlap is Overlap.QUEUE and job.unfinished - job.replays > WAITING_LIMIT:
        reason = f"{WAITING_LIMIT:,} earlier runs were already waiting"
        return finishing.record_unrun(txn, job, trigger, slot, Status.MISSED, reason)
    if overlap is Overlap.REPLACE and job.unfinished > job.replays:
        regular = f"{sql.table(Run).quote('trigger')} NOT IN {tuple(map(str, REPLAYS))}"
        for status in (Status.QUEUED, Status.RUNNING):
            finishing.cancel_all(txn, job, "replaced by a newer run", status, condition=regular)
    return creation.open_run(txn, job, trigger, slot, held=job.unfinished > 0)


def readmit(txn: Transaction, job: Job, run: Run) -> None:
    """A plain task that counted as `sent` has reached a worker after all, perhaps with all its successors."""
    overlap = job.policy.overlap
    if overlap is Overlap.ALLOW:
        return
    later = Run.objects.filter(job_id=job.pk, id__gt=run.id).exclude(trigger__in=REPLAYS)
    takes_turns = run.trigger in REPLAYS or (overlap is Overlap.QUEUE and not job.is_second_delay)
    if not takes_turns and later.exclude(status__in=[Status.SKIPPED, Status.MISSED, Status.CANCELLED]).exists():
        finishing.finish(txn, job, run, Outcome(Status.SKIPPED, reason="a later run was sent before a worker took it"))
    elif job.unfinished > 1:
        creation.hold(txn, job, run)

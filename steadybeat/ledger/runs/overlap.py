"""The overlap rule: what becomes of a slot or a request while the job has other runs."""

from datetime import datetime

from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger import sql
from steadybeat.ledger.models import Job, Run, Trigger
from steadybeat.ledger.models.run import EXTRA_RUNS
from steadybeat.ledger.runs import creation, finishing
from steadybeat.ledger.transaction import Transaction

WAITING_LIMIT = 1000
"""How many of a job's slots may wait for their turn, under `overlap: queue` or `misfire: all`."""


def admit(txn: Transaction, job: Job, trigger: Trigger, slot: datetime | None, *, is_late: bool = False) -> Run:
    """Create a run under the overlap rule: queued, held for its turn, or recorded as not run."""
    overlap = job.policy.overlap
    if not job.unfinished or job.policy.runs_side_by_side:
        return creation.open_run(txn, job, trigger, slot)
    # Catch-up, backfill and enqueued runs never cause a skip. And a slot that is late after an outage waits for
    # the run from before the outage, instead of being skipped.
    if overlap is Overlap.SKIP and job.unfinished > job.replays and not (is_late and not job.held):
        skipped = Outcome(Status.SKIPPED, reason="the previous run had not finished", cause=Cause.OVERLAP)
        return finishing.record_without_running(txn, job, trigger, slot, skipped)
    if overlap is Overlap.QUEUE and job.unfinished - job.replays > WAITING_LIMIT:
        reason = f"{WAITING_LIMIT:,} earlier runs were already waiting"
        missed = Outcome(Status.MISSED, reason=reason, cause=Cause.TOO_MANY_WAITING)
        return finishing.record_without_running(txn, job, trigger, slot, missed)
    if overlap is Overlap.REPLACE and job.unfinished > job.replays:
        regular = f"{sql.table(Run).quote('trigger')} NOT IN {tuple(map(str, EXTRA_RUNS))}"
        for status in (Status.QUEUED, Status.RUNNING):
            finishing.cancel_all(txn, job, Cause.REPLACED, "replaced by a newer run", status, condition=regular)
    return creation.open_run(txn, job, trigger, slot, held=job.unfinished > 0)


def readmit(txn: Transaction, job: Job, run: Run) -> None:
    """Apply the rule again to a plain task that was recorded as `sent`, and has now reached a worker.

    The messages of later slots may be arriving with it, as when a worker starts on a queue that had none.
    """
    overlap = job.policy.overlap
    if job.policy.runs_side_by_side:
        return
    later = Run.objects.filter(job_id=job.pk, id__gt=run.id).exclude(trigger__in=EXTRA_RUNS)
    takes_turns = run.trigger in EXTRA_RUNS or (overlap is Overlap.QUEUE and not job.is_second_delay)
    if not takes_turns and later.exclude(status__in=[Status.SKIPPED, Status.MISSED, Status.CANCELLED]).exists():
        reason = "a later run was sent before a worker took it"
        finishing.finish(txn, job, run, Outcome(Status.SKIPPED, reason=reason, cause=Cause.OVERLAP))
    elif job.unfinished > 1:
        creation.hold(txn, job, run)

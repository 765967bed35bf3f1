"""The overlap rule: what becomes of a slot or a request while the job has other runs."""

from datetime import datetime

from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger import queries, sql
from steadybeat.ledger.limits import per_setting
from steadybeat.ledger.models import Job, Run, Trigger
from steadybeat.ledger.models.run import EXTRA_RUNS, REPLAYS
from steadybeat.ledger.runs import creation, finishing
from steadybeat.ledger.transaction import Transaction

WAITING_LIMIT = 1000
"""How many of a job's slots may wait for their turn, under `overlap: queue` or `misfire: all`, or for its limits."""

_TOO_MANY = Outcome(
    Status.MISSED, reason=f"{WAITING_LIMIT:,} earlier runs were already waiting", cause=Cause.TOO_MANY_WAITING
)
_REPLACED = (Cause.REPLACED, "replaced by a newer run")


def admit(txn: Transaction, job: Job, trigger: Trigger, slot: datetime | None, *, is_late: bool = False) -> Run:
    """Create a run under the overlap rule: queued, held for its turn, or recorded as not run."""
    overlap = job.policy.overlap
    if not job.unfinished:
        return creation.open_run(txn, job, trigger, slot)
    if job.policy.runs_side_by_side:
        return _admit_alongside(txn, job, trigger, slot, is_late=is_late)
    # Catch-up, backfill and enqueued runs never cause a skip. And a slot that is late after an outage waits for
    # the run from before the outage, instead of being skipped.
    if overlap is Overlap.SKIP and job.unfinished > job.replays and not (is_late and not job.held):
        skipped = Outcome(Status.SKIPPED, reason="the previous run had not finished", cause=Cause.OVERLAP)
        return finishing.record_without_running(txn, job, trigger, slot, skipped)
    if overlap is Overlap.QUEUE and job.unfinished - job.replays > WAITING_LIMIT:
        return finishing.record_without_running(txn, job, trigger, slot, _TOO_MANY)
    if overlap is Overlap.REPLACE and job.unfinished > job.replays:
        finishing.cancel_all(txn, job, *_REPLACED, Status.QUEUED, condition=_is_regular(), by_stage=True)
        finishing.cancel_all(txn, job, *_REPLACED, Status.RUNNING, condition=_is_regular())
    return creation.open_run(txn, job, trigger, slot, held=job.unfinished > 0)


def readmit(txn: Transaction, job: Job, run: Run) -> None:
    """Apply the rule again to a plain task that was recorded as `sent`, and has now reached a worker.

    The messages of later slots may be arriving with it, as when a worker starts on a queue that had none.
    """
    overlap = job.policy.overlap
    if job.policy.runs_side_by_side:
        return
    later = queries.without_enqueued(job).filter(id__gt=run.id).exclude(trigger__in=REPLAYS)
    takes_turns = run.trigger in EXTRA_RUNS or (overlap is Overlap.QUEUE and not job.is_second_delay)
    if not takes_turns and later.exclude(status__in=[Status.SKIPPED, Status.MISSED, Status.CANCELLED]).exists():
        reason = "a later run was sent before a worker took it"
        finishing.finish(txn, job, run, Outcome(Status.SKIPPED, reason=reason, cause=Cause.OVERLAP))
    elif job.unfinished > 1:
        creation.hold(txn, job, run)


def _admit_alongside(txn: Transaction, job: Job, trigger: Trigger, slot: datetime | None, *, is_late: bool) -> Run:
    """With `concurrency`, the overlap rule applies only once the job has as many runs as that allows."""
    policy = job.policy
    limit = policy.concurrency.limit if policy.concurrency else 0
    regular = job.unfinished - job.replays
    if policy.limits and regular >= limit + WAITING_LIMIT:
        return finishing.record_without_running(txn, job, trigger, slot, _TOO_MANY)
    if policy.concurrency and regular >= limit and policy.overlap in (Overlap.SKIP, Overlap.REPLACE):
        rivals = _rivals(txn, job, trigger)
        if policy.overlap is Overlap.REPLACE:
            for run in [run for run in rivals if not run.cancel_at][::-1][limit - 1 :]:
                finishing.cancel(txn, job, run, *_REPLACED)
        elif len(rivals) >= limit + is_late:  # A slot that is late after an outage waits, as it does for a turn.
            reason = f"as many earlier runs had not finished as its concurrency of {limit:,} allows"
            skipped = Outcome(Status.SKIPPED, reason=reason, cause=Cause.OVERLAP)
            return finishing.record_without_running(txn, job, trigger, slot, skipped)
    return creation.open_run(txn, job, trigger, slot)


def _rivals(txn: Transaction, job: Job, trigger: Trigger) -> list[Run]:
    """The unfinished slots and manual runs that need the same places as a new one, oldest first."""
    assert job.policy.concurrency
    per = job.policy.concurrency.per
    if per and trigger == Trigger.MANUAL:
        return []  # It may be for any value of the setting, so it waits for its place.
    # Beat publishes the runs that are still unflushed, so these are taken as they are.
    new = [run for run in txn.added(Run) if run.job_id == job.pk and run.trigger not in EXTRA_RUNS]
    runs = [*txn.lock(Run, f"job_id + 0 = %s AND {_is_regular()} ORDER BY id", [job.pk]), *new]
    runs = [run for run in runs if not run.is_finished]
    of_slots = per and per_setting.setting_of(job, None, per)
    return [run for run in runs if not per or per_setting.setting_of(job, run.parameters, per) == of_slots]


def _is_regular() -> str:
    """An SQL condition. Naming the stages saves reading a backlog of enqueued runs."""
    is_admitted = f"stage IN {tuple(map(str, queries.ADMITTED))}"
    return f"{is_admitted} AND {sql.table(Run).quote('trigger')} NOT IN {tuple(map(str, EXTRA_RUNS))}"

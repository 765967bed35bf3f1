"""Deletes old history in bounded batches."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet

from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Change, Job, LogLine, Part, PartSweep, Run, RunRequest, Stage, Status
from steadybeat.ledger.retention import ALWAYS_KEPT, KEPT_FOR_WAITERS
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import rollups, unreadable

BATCH = 1000
JOBS_AT_ONCE = 50
REQUESTS_KEPT_FOR = timedelta(days=1)
CHANGES_KEPT_FOR = timedelta(days=400)
# Each kind has its own quota, so that a frequent job's successes cannot push out last night's error.
_SUCCESSES = (Status.SUCCEEDED, Status.SENT)
_OTHERS = (Status.SKIPPED, Status.MISSED, Status.CANCELLED)


def prune() -> bool:
    """Do one round. True if there is more to do."""
    now = database.now()
    due = list(Job.objects.filter(prune_at__lte=now).defer("settings").order_by("prune_at")[:JOBS_AT_ONCE])
    if not due:
        return False
    rollups.advance()
    watermark = rollups.watermark()
    for job in due:
        _prune_job(job, now, watermark)
    return True


def prune_records() -> bool:
    now = database.now()
    more = _delete_some(RunRequest.objects.filter(at__lt=now - REQUESTS_KEPT_FOR))
    return _delete_some(Change.objects.filter(at__lt=now - CHANGES_KEPT_FOR)) or more


def sweep_parts() -> bool:
    """Delete the parts that a finished run no longer needs. True if there are more."""
    sweeps = list(PartSweep.objects.filter(due_at__lte=database.now()).order_by("due_at")[:JOBS_AT_ONCE])
    for sweep in sweeps:
        stages = [Stage.HELD, Stage.BLOCKED] if sweep.status == Status.QUEUED else [Stage.DONE]
        parts = Part.objects.filter(run_id=sweep.run_id, stage__in=stages, status=sweep.status)
        if _delete_some(parts):
            return True
        sweep.delete()
    return bool(sweeps)


def _prune_job(job: Job, now: datetime, watermark: datetime) -> None:
    if job.policy_error and not job.deleted:
        unreadable.review(job.pk)
    surplus = _surplus(job, now)
    # A run that the roll-up has yet to count stays, or it would be missing from charts and metrics.
    cutoff = watermark if job.deleted else min(watermark, now - KEPT_FOR_WAITERS)
    prunable = [row for row in surplus if row.due_at <= cutoff][:BATCH]
    ids = [row.id for row in prunable]
    # Dependants go first and outside the job's lock, which firing needs.
    has_dependants = _delete_some(LogLine.objects.filter(run_id__in=[row.id for row in prunable if row.log_size]))
    has_dependants |= _delete_some(
        Part.objects.filter(run_id__in=[row.id for row in prunable if row.levels is not None])
    )
    with transaction() as txn:
        if not (locked := txn.lock_job(job.pk)):
            return
        locked.prune_at = txn.now
        if has_dependants:
            return
        locked.finished_kept -= Run.objects.filter(pk__in=ids, stage=Stage.DONE).delete()[0] if ids else 0
        slots = [row.scheduled_for for row in prunable if row.status in _SUCCESSES]
        locked.pruned_through = max(filter(None, [locked.pruned_through, *slots]), default=None)
        if len(prunable) == BATCH:
            return
        is_complete = len(prunable) == len(surplus) and locked.finished_kept == job.finished_kept - len(prunable)
        locked.prune_at = None if is_complete and not locked.deleted else txn.now + KEPT_FOR_WAITERS / 4
        if locked.deleted and not Run.objects.filter(job_id=job.pk).exists():
            Job.objects.filter(pk=job.pk).delete()


def _surplus(job: Job, now: datetime) -> list[Run]:
    """The oldest runs beyond what the job keeps: up to a batch of each kind."""
    keep = job.policy.keep_runs
    runs = queries.runs_of(job).only("status", "due_at", "scheduled_for", "log_size", "levels")
    if job.deleted:
        return list(runs.filter(stage=Stage.DONE).reverse()[:BATCH])
    if keep == "all" or job.policy_error:
        return []
    last_results = list(runs.filter(status__in=queries.RESULTS).values_list("id", flat=True)[:ALWAYS_KEPT])
    surplus: list[Run] = []
    for kind, count in ((_SUCCESSES, keep), (FAILURES, keep), (_OTHERS, max(keep, ALWAYS_KEPT))):
        of_kind = runs.filter(status__in=kind)
        for newest_surplus in of_kind.values_list("id", flat=True)[count : count + 1]:
            # A slot skipped in advance must keep its record until its time has come.
            is_past = Q(scheduled_for=None) | Q(scheduled_for__lte=now)
            surplus += of_kind.filter(is_past, id__lte=newest_surplus).exclude(id__in=last_results).reverse()[:BATCH]
    return surplus


def _delete_some(rows: QuerySet[Any]) -> bool:
    """True if some may be left."""
    ids = list(rows.values_list("pk", flat=True)[:BATCH])
    rows.model.objects.filter(pk__in=ids).delete()
    return len(ids) == BATCH

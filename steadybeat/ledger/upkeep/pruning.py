"""Deletes old history in bounded batches."""

import uuid
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Lower

from steadybeat.executors.outcome import FAILURES, UNFINISHED
from steadybeat.ledger import checkpoints, queries, retention, revisions, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import (
    Change,
    CountDelta,
    Job,
    LogLine,
    Part,
    PartSweep,
    Revision,
    Run,
    RunRequest,
    Stage,
    Status,
)
from steadybeat.ledger.retention import ALWAYS_KEPT, KEPT_FOR_WAITERS
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep import edits, rollups, unreadable
from steadybeat.ledger.workflows.waits import job_waits

BATCH = 1000
JOBS_AT_ONCE = 50
RECHECK = KEPT_FOR_WAITERS / 4
"""The least time between two visits to a job, unless the first left runs behind."""
REQUESTS_KEPT_FOR = timedelta(days=1)
CHANGES_KEPT_FOR = timedelta(days=400)
# Each kind has its own quota, so that a frequent job's successes cannot push out last night's error.
_SUCCESSES = (Status.SUCCEEDED, Status.SENT)
_OTHERS = (Status.SKIPPED, Status.MISSED, Status.CANCELLED)
_COLUMNS = ("status", "due_at", "scheduled_for", "log_size", "levels")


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
    more |= _prune_orphans()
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
    # A run that the roll-up has yet to count stays, or it would be missing from charts and metrics.
    counted = watermark if job.deleted else min(watermark, now - KEPT_FOR_WAITERS)
    expiries = _expiries(job, now)
    prunable = [run for run, expiry in expiries.items() if expiry <= now and run.due_at <= counted][:BATCH]
    ids = [run.id for run in prunable]
    # Dependants go first and outside the job's lock, which firing needs.
    has_dependants = _delete_dependants(prunable)
    with transaction() as txn:
        if not (locked := txn.lock_job(job.pk)):
            return
        locked.prune_at = txn.now
        if has_dependants:
            return
        is_unchanged = (locked.finished_kept, locked.version) == (job.finished_kept, job.version)
        locked.finished_kept -= _delete_finished(ids)
        slots = [run.scheduled_for for run in prunable if run.status in _SUCCESSES]
        locked.pruned_through = max(filter(None, [locked.pruned_through, *slots]), default=None)
        if len(prunable) == BATCH:
            return
        for run in prunable:
            del expiries[run]
        following = min(expiries.values(), default=None) if is_unchanged and not locked.deleted else now
        locked.prune_at = following and max(following, txn.now + RECHECK)
        if locked.deleted:
            _finish_deleting(txn, locked)
    revisions.prune(job)


def _finish_deleting(txn: Transaction, job: Job) -> None:
    if not queries.runs_of(job).values("id").first():
        for model in (CountDelta, Revision):
            model.objects.filter(job_id=job.pk).delete()
        Job.objects.filter(pk=job.pk).delete()
    elif not job.withdrawn_at:  # A transaction may have enqueued runs before the deletion, and committed after it.
        edits.withdraw_queued_runs(txn, job)


def _expiries(job: Job, now: datetime) -> dict[Run, datetime]:
    """When the job's oldest finished runs may go: up to a batch for each rule."""
    others = queries.without_enqueued(job).exclude(status__in=UNFINISHED).reverse().only(*_COLUMNS)
    enqueued = queries.enqueued(job.pk, Stage.DONE).only(*_COLUMNS)
    if job.deleted:
        return dict.fromkeys([*others[:BATCH], *enqueued[:BATCH]], now)
    expiries: dict[Run, datetime] = {}
    if job.policy_error:
        return expiries
    if awaited := job_waits.needed_successes(job, now) if job.is_followed else set():
        others = others.exclude(id__in=awaited)
        enqueued = enqueued.exclude(id__in=awaited)
    if age := retention.age_limit(job.policy, enqueued=False):
        # A slot skipped in advance must keep its record until its time has come.
        expiries |= {run: max(run.due_at, run.scheduled_for or run.due_at) + age for run in others[:BATCH]}
    if (keep := retention.count_limit(job.policy)) is not None:
        expiries |= {run: now for run in _surplus(job, keep, now) if run.id not in awaited}
    if age := retention.age_limit(job.policy, enqueued=True):
        expired = list(enqueued.filter(due_at__lte=now - age)[:BATCH])
        expiries |= {run: run.due_at + age for run in [*expired, *enqueued.filter(due_at__gt=now - age)[:1]]}
    return expiries


def _surplus(job: Job, keep: int, now: datetime) -> list[Run]:
    """The oldest runs beyond `keep_runs`: up to a batch of each kind."""
    last_results = list(queries.without_enqueued(job, queries.RESULTS).values_list("id", flat=True)[:ALWAYS_KEPT])
    surplus: list[Run] = []
    for kind, count in ((_SUCCESSES, keep), (FAILURES, keep), (_OTHERS, max(keep, ALWAYS_KEPT))):
        of_kind = queries.without_enqueued(job, kind).only(*_COLUMNS)
        for newest_surplus in of_kind.values_list("id", flat=True)[count : count + 1]:
            # A slot skipped in advance must keep its record until its time has come.
            is_past = Q(scheduled_for=None) | Q(scheduled_for__lte=now)
            surplus += of_kind.filter(is_past, id__lte=newest_surplus).exclude(id__in=last_results).reverse()[:BATCH]
    return surplus


def _prune_orphans() -> bool:
    """Delete the runs that were committed only after their deleted job had gone. True if there may be more."""
    more = False
    for job_id in _vanished_jobs():
        counted = queries.enqueued(job_id, Stage.DONE).filter(due_at__lte=rollups.watermark())
        more |= _delete_some(counted) | _delete_some(queries.enqueued(job_id, Stage.DELAYED))
    return more


def _vanished_jobs() -> list[int]:
    """Jumps through the index from job to job. MySQL does that by itself for DISTINCT."""
    runs = Run._meta.db_table
    with_runs = f"""
        SELECT MIN(job_id) FROM {runs}
        UNION ALL
        SELECT (SELECT MIN(job_id) FROM {runs} WHERE job_id > found.id) FROM found WHERE found.id IS NOT NULL
    """
    if database.connection().vendor == "mysql":
        with_runs = f"SELECT DISTINCT job_id FROM {runs}"
    has_job = f"EXISTS (SELECT 1 FROM {Job._meta.db_table} job WHERE job.id = found.id)"
    query = f"WITH RECURSIVE found (id) AS ({with_runs}) SELECT id FROM found WHERE id IS NOT NULL AND NOT {has_job}"
    return [job_id for (job_id,) in sql.fetch(query)]


def _delete_dependants(runs: list[Run]) -> bool:
    """True if some may be left."""
    more = _delete_some(LogLine.objects.filter(run_id__in=[run.id for run in runs if run.log_size]))
    more |= checkpoints.release([run.id for run in runs], BATCH)
    return _delete_some(Part.objects.filter(run_id__in=[run.id for run in runs if run.levels is not None])) or more


def _delete_finished(ids: list[uuid.UUID]) -> int:
    """A plain task's run may have been reopened since it was read."""
    # Comparing an expression keeps the database on the primary key, whatever its statistics say of the stage.
    return Run.objects.alias(place=Lower("stage")).filter(pk__in=ids, place=Stage.DONE).delete()[0]


def _delete_some(rows: QuerySet[Any]) -> bool:
    """True if some may be left."""
    ids = list(rows.values_list("pk", flat=True)[:BATCH])
    rows.model.objects.filter(pk__in=ids).delete()
    return len(ids) == BATCH

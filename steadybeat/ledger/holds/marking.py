"""Keeps `Job.on_hold` true for exactly the jobs that a hold covers, and for their steps."""

import operator
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial, reduce

from django import db
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Greatest
from django.db.transaction import on_commit

from steadybeat.ledger import signals, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.holds import finding
from steadybeat.ledger.models import Cause, Hold, Job, Run, Stage
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction, transaction

MUTEX = "holds"
"""The marker under which holds are changed, and copied to jobs. Nothing waits for a job while it has this."""
BATCH = 5000
_SIGNALS_AT_ONCE = 500


def mark_all() -> None:
    """Returns when every job agrees with the holds."""
    after = 0
    while after := mark_batch(after):
        pass
    # What is left was locked, or is new. Waiting for one job at a time cannot deadlock.
    while job_ids := list(_outdated(finding.in_force()).values_list("pk", flat=True)[:BATCH]):
        for job_id in job_ids:
            with transaction() as txn:
                txn.lock_job(job_id)
                _mark(txn, Q(pk=job_id))


def mark_batch(after: int = 0) -> int:
    """Skips the jobs that are locked. Returns the id to go on after, or 0 if there is no more."""
    with transaction() as txn:
        job_ids = _mark(txn, Q(pk__gt=after))
    return job_ids[-1] if len(job_ids) == BATCH else 0


def is_complete() -> bool:
    return not _outdated(finding.in_force()).exists()


def on_saved(txn: Transaction, jobs: Sequence[Job]) -> None:
    """Call for locked jobs that are new, or whose team or tags may change in this transaction."""
    for job in jobs:
        txn.defer(_mark_saved, job)


def unblock_overlooked() -> bool:
    """For runs that began to wait just as their job was freed, and those beyond a batch. True if there may be more."""
    if not _freed_runs().exists():
        return False
    with transaction() as txn:
        return _unblock_runs(txn)


def _mark(txn: Transaction, among: Q) -> list[int]:
    txn.lock_marker(MUTEX)
    outdated = _outdated(finding.in_force()).filter(among).order_by("pk").select_for_update(skip_locked=True)
    rows = list(outdated.values_list("pk", "on_hold", "alert_state")[:BATCH])
    _update([pk for pk, on_hold, _ in rows if not on_hold], "on_hold = TRUE")
    if freed := [pk for pk, on_hold, _ in rows if on_hold]:
        _update(freed, "on_hold = FALSE, released_at = %s", txn.now)
        _unblock_runs(txn)
    watched = [pk for pk, _, alert_state in rows if alert_state]
    for at in range(0, len(watched), _SIGNALS_AT_ONCE):
        # A job that the caller has locked was read before the update.
        txn.flush_and_clear()
        for job in txn.lock_all(Job, watched[at : at + _SIGNALS_AT_ONCE]):
            txn.send_signal(signals.hold_changed, job)
    return [pk for pk, _, _ in rows]


def _freed_runs() -> QuerySet[Run]:
    # Not a join, which would lock the jobs too.
    on_hold = Subquery(Job.objects.filter(pk=OuterRef("job_id")).values("on_hold"))
    return Run.objects.filter(stage=Stage.BLOCKED, cause=Cause.HOLD).alias(on_hold=on_hold).filter(on_hold=False)


def _unblock_runs(txn: Transaction) -> bool:
    if run_ids := list(_freed_runs().select_for_update(skip_locked=True).values_list("id", flat=True)[:BATCH]):
        # They could not have started earlier, and so are not late.
        changes = {"ready_at": Greatest(F("ready_at"), Value(txn.now)), "sends": 0, "cause": "", "reason": ""}
        Transition.UNBLOCK.update(Run.objects.filter(pk__in=run_ids), txn.now, None, **changes)
    return len(run_ids) == BATCH


def _update(job_ids: Collection[int], assignments: str, *values: object) -> None:
    if job_ids:
        among, params = sql.one_of("id", job_ids)
        sql.execute(f"UPDATE {Job._meta.db_table} SET {assignments} WHERE {among}", [*values, *params])


def _outdated(in_force: QuerySet[Hold]) -> QuerySet[Job]:
    """The jobs whose `on_hold` is wrong."""
    holds = list(in_force)
    # With `=False`, Django writes `NOT on_hold`, for which SQLite uses no index.
    is_marked, is_unmarked = (Q(on_hold__in=[value]) for value in (True, False))
    if not holds:
        return Job.objects.filter(is_marked)
    if any(hold.scope.is_everything for hold in holds):
        return Job.objects.filter(is_unmarked)
    covered = reduce(operator.or_, (hold.scope.jobs() for hold in holds))
    is_covered = Q(Exists(covered.filter(pk=OuterRef("pk")))) | Q(
        Exists(covered.filter(pk=OuterRef("workflow_id"))), workflow_id__isnull=False
    )
    return Job.objects.filter((is_covered & is_unmarked) | (~is_covered & is_marked))


def _mark_saved(txn: Transaction, jobs: list[Job]) -> None:
    holds = list(finding.in_force())
    for job in jobs:
        if not job.on_hold and any(hold.covers(job) for hold in holds):
            job.on_hold = True
            txn.send_signal(signals.hold_changed, job)
    on_commit(partial(_mark_committed, jobs), using=database.alias())


def _mark_committed(jobs: list[Job]) -> None:
    """A hold that began or ended during the save could not see it. This also frees jobs, and marks their steps."""
    with suppress(db.Error):  # Otherwise beat does it.
        if any(job.on_hold for job in jobs) or Hold.objects.exists():
            for at in range(0, len(jobs), BATCH):
                job_ids = [job.pk for job in jobs[at : at + BATCH]]
                with transaction() as txn:
                    _mark(txn, Q(pk__in=job_ids) | Q(workflow_id__in=job_ids))

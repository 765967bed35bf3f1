"""Cancels a job's backlog, without reading its runs or locking the job."""

from datetime import datetime
from uuid import UUID

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import counts
from steadybeat.ledger.models import Cause, CountDelta, Job, Run, Stage, Status
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import transaction

BATCH = 2000

_RUNS = Run._meta.db_table


def cancel_batch(job: Job, created_by: datetime, cause: Cause, reason: str) -> int:
    """Cancel runs that are delayed or in a line, and so have no turn or place to give up. Returns their number."""
    with transaction() as txn:
        if not (ids := _lock_batch(job, created_by)):
            return 0
        values = Transition.FINISH.changes(txn.now, Status.CANCELLED) | dict.fromkeys(finishing.CLEARED_AT_END)
        values |= {"finished_at": txn.now, "cause": cause, "reason": reason}
        among, params = sql.one_of("id", ids)
        changes = ", ".join(f"{sql.table(Run).quote(column)} = %s" for column in values)
        sql.execute(f"UPDATE {_RUNS} SET {changes} WHERE {among}", [*values.values(), *params])
        txn.add(CountDelta, job_id=job.pk, at=txn.now, run_id=ids[-1], cancelled=len(ids))
    counts.update_jobs([job.pk])
    return len(ids)


def _lock_batch(job: Job, created_by: datetime) -> list[UUID]:
    among, statuses = sql.one_of("status", [Status.QUEUED])
    locking = "" if database.connection().vendor == "sqlite" else "FOR UPDATE SKIP LOCKED"
    # The order, and the expression for the stage, keep the database on the index on status.
    query = f"""
        SELECT id FROM {_RUNS}
        WHERE {among} AND job_id = %s AND LOWER(stage) IN ('{Stage.DELAYED}', '{Stage.PENDING}') AND created_at <= %s
        ORDER BY status, id LIMIT {BATCH} {locking}
    """
    rows = sql.fetch(query, [*statuses, job.pk, created_by])
    return [UUID(str(run_id)) for (run_id,) in rows]

"""Cancels the backlog of a job that was retired or deleted, without reading its runs or locking the job."""

from uuid import UUID

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import counts
from steadybeat.ledger.models import CountDelta, Job, Run, Stage, Status
from steadybeat.ledger.runs import finishing, gate
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import transaction

BATCH = 2000

_RUNS = Run._meta.db_table


def cancel_batch(job: Job) -> bool:
    """Cancel runs that are delayed or in a line, and so have no turn or place to give up. True if there were any."""
    cause, reason = gate.why_withdrawn(job)
    with transaction() as txn:
        if not (ids := _lock_batch(job)):
            return False
        values = Transition.FINISH.changes(txn.now, Status.CANCELLED) | dict.fromkeys(finishing.CLEARED_AT_END)
        values |= {"finished_at": txn.now, "cause": cause, "reason": reason}
        among, params = sql.one_of("id", ids)
        changes = ", ".join(f"{sql.table(Run).quote(column)} = %s" for column in values)
        sql.execute(f"UPDATE {_RUNS} SET {changes} WHERE {among}", [*values.values(), *params])
        txn.add(CountDelta, job_id=job.pk, at=txn.now, run_id=ids[-1], cancelled=len(ids))
    counts.update_jobs([job.pk])
    return True


def _lock_batch(job: Job) -> list[UUID]:
    among, statuses = sql.one_of("status", [Status.QUEUED])
    locking = "" if database.connection().vendor == "sqlite" else "FOR UPDATE SKIP LOCKED"
    # The order, and the expression for the stage, keep the database on the index on status.
    query = f"""
        SELECT id FROM {_RUNS}
        WHERE {among} AND job_id = %s AND LOWER(stage) IN ('{Stage.DELAYED}', '{Stage.PENDING}') AND created_at <= %s
        ORDER BY status, id LIMIT {BATCH} {locking}
    """
    rows = sql.fetch(query, [*statuses, job.pk, job.withdrawn_at])
    return [UUID(str(run_id)) for (run_id,) in rows]

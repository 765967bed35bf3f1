"""Whether other work waits for a process that is taking the enqueued runs of one job."""

import uuid
from collections.abc import Callable, Collection

from steadybeat.ledger import sql
from steadybeat.ledger.db import clock_estimate
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.enqueued.rotation import with_jobs
from steadybeat.ledger.models import Job, Part, Run, Stage, Status, Trigger


def has_messages(queues: Collection[str], but_of_job: int) -> bool:
    """Whether a run or a part has been sent to one of the queues and has not started, other than `released_runs`."""
    # A plain task with a countdown counts as sent when that ends.
    is_sent = f"stage = '{Stage.SENT}' AND queue IN ({sql.marks(queues)}) AND sent_at <= %s"
    params = [*queues, clock_estimate.now()]
    query = f"""
        SELECT EXISTS (SELECT 1 FROM {Run._meta.db_table} WHERE {is_sent} AND NOT ({_is_released()}))
            OR EXISTS (SELECT 1 FROM {Part._meta.db_table} WHERE {is_sent})
    """
    return bool(sql.fetch(query, [*params, but_of_job, *params])[0][0])


def released_runs(job_id: int, queue: str, limit: int) -> list[uuid.UUID]:
    """The job's enqueued runs that have waited at the gate, and have then been sent a message each."""
    runs = sql.table(Run)
    query = f"SELECT id FROM {runs.name} WHERE stage = '{Stage.SENT}' AND queue = %s AND {_is_released()}"
    return [runs.read(["id"], row).id for row in sql.fetch(f"{query} ORDER BY due_at LIMIT %s", [queue, job_id, limit])]


def has_other_job(job_id: int, serves: Callable[[Job], bool]) -> bool:
    """Whether another job's enqueued runs come first: by their priority, or because no process is executing any."""
    groups = lines.groups()
    others = [group for group in groups if lines.job_id_of(group) != job_id]
    if not others:
        return False
    own = (group for group in groups if lines.job_id_of(group) == job_id and lines.of_group(group, limit=1))
    own_rank = next(map(lines.rank_of, own), None)
    for group, job in with_jobs([each for each in others if own_rank is None or lines.rank_of(each) <= own_rank]):
        can_start = job and job.starts_enqueued_runs and not (job.is_plain_task or job.policy_error) and serves(job)
        if job and can_start and lines.of_group(group, limit=1):
            is_more_urgent = own_rank is not None and lines.rank_of(group) < own_rank
            if is_more_urgent or not Run.objects.filter(status=Status.RUNNING, job=job, stage=Stage.RUNNING).exists():
                return True
    return False


def _is_released() -> str:
    """A condition that takes the job's id."""
    # Not by status or job, whose indexes would lead through the job's whole backlog.
    return f"job_id + 0 = %s AND {sql.table(Run).quote('trigger')} = '{Trigger.ENQUEUED}' AND levels IS NULL"

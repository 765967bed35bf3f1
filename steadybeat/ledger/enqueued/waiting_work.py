"""Whether other work waits for a process that is taking the enqueued runs of one job."""

from collections.abc import Callable, Collection

from steadybeat.ledger.db import clock_estimate
from steadybeat.ledger.enqueued import lines
from steadybeat.ledger.enqueued.rotation import with_jobs
from steadybeat.ledger.models import Job, Part, Run, Stage, Status


def has_messages(queues: Collection[str]) -> bool:
    """Whether a run or a part has been sent to one of the queues, and has not started."""
    # A plain task with a countdown counts as sent when that ends.
    sent = {"stage": Stage.SENT, "queue__in": queues, "sent_at__lte": clock_estimate.now()}
    return Run.objects.filter(**sent).exists() or Part.objects.filter(**sent).exists()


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

"""`@startup` jobs: they fire when a beat starts and no other is alive."""

from steadybeat.ledger import nodes, queries
from steadybeat.ledger.models import Job, Node, NodeKind, Status, Trigger
from steadybeat.ledger.runs import overlap
from steadybeat.ledger.transaction import transaction

_MARKER = "startup"


def register_beat(beat: Node) -> None:
    """Write a beat's first heartbeat under a lock, so that of two that start together, the later sees the earlier."""
    with transaction() as txn:
        txn.lock_marker(_MARKER)
        nodes.report_alive(beat)


def fire_startup_jobs(beat: Node) -> bool:
    """Fire the jobs if no earlier beat is alive. False means that this is not known yet, so call again."""
    with transaction() as txn:
        marker = txn.lock_marker(_MARKER)
        earlier = Node.objects.filter(role=NodeKind.BEAT, started_at__lt=beat.started_at)
        if marker.value == str(beat.pk) or earlier.filter(seen_at__gt=beat.started_at).exists():
            return True
        if earlier.filter(stopped_at__gt=beat.started_at).exists():
            return True
        if nodes.live(NodeKind.BEAT, txn.now).filter(started_at__lt=beat.started_at).exists():
            return False
        marker.value = str(beat.pk)
        for job_id in (
            Job.objects.filter(next_run_at=None, schedule="@startup").order_by("pk").values_list("pk", flat=True)
        ):
            job = txn.lock_job(job_id)
            if job and job.is_schedulable and job.timetable.allows(txn.now, job.anchor) and not _has_held_run(job):
                overlap.admit(txn, job, Trigger.STARTUP, txn.now, is_late=True)
        return True


def _has_held_run(job: Job) -> bool:
    """However often beat restarts during a hold, the job runs once after it."""
    return job.on_hold and queries.admitted([job.pk]).filter(trigger=Trigger.STARTUP, status=Status.QUEUED).exists()

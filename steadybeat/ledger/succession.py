"""Lets a worker's process go from one run to the next without waiting for a message."""

import uuid
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger import claiming, finishing, gate, logs, outbox, parts, tables
from steadybeat.ledger.claiming import Claim, Claimant
from steadybeat.ledger.models import Job, Part, Run, Stage
from steadybeat.ledger.outbox import Parcel
from steadybeat.ledger.transaction import Transaction, transaction

BACKLOG_WAIT = timedelta(seconds=1)
"""A run that waited longer, beside others of its job, is part of a backlog."""
PAGES_A_LOOK = 4
PAGE = 25


def report_run(
    claim: Claim, outcome: Outcome, lines: Sequence[logs.Line], progress: Any, successor: Claimant | None
) -> tuple[Claim | None, list[Parcel]]:
    """Record an outcome, and return the runs that it has freed to go: one that `successor` took, and those to send."""
    with transaction() as txn:
        if not finishing.record_report(txn, claim.run, outcome, lines, progress):
            return _claimed_before(txn, successor), []
        txn.complete()
        ready = [run for run in txn.in_hand(Run) if run.stage == Stage.UNSENT and run.due_at <= txn.now]
        if not ready:
            return None, []
        jobs = {job.pk: job for job in tables.select(Job, "id", {run.job_id for run in ready})}
        suited = (run for run in ready if successor and _suits(txn, jobs[run.job_id], run, claim, successor))
        following = None
        if successor and (run := next(suited, None)):
            ready.remove(run)
            claiming.start(jobs[run.job_id], run, successor, txn.now)
            run.queue = claim.run.queue
            following = Claim(jobs[run.job_id], run, txn.now)
        return following, outbox.reserve(txn, [(jobs[run.job_id], run) for run in ready])


def is_in_backlog(claim: Claim) -> bool:
    return claim.job.unfinished - claim.job.held > 1 and claim.at - claim.run.ready_at > BACKLOG_WAIT


class Rotation:
    """Finds work of other jobs that waits behind one job's backlog, and gives each of those jobs its turn."""

    def __init__(self) -> None:
        self._last_job_id = 0

    def claim_beside(self, backlog: Claim, claimant: Claimant) -> Claim | None:
        """Its message stays in the queue, and finds nothing to claim."""
        behind = {"stage": Stage.SENT, "queue": backlog.work.queue}
        # The jobs whose runs are under way first. There are few of these, and they are due to end.
        started = Run.objects.filter(status=Status.RUNNING).exclude(job_id=backlog.job.pk)
        if part_id := Part.objects.filter(run__in=started, **behind).values_list("id", flat=True).first():
            return parts.claim_part(part_id, claimant)
        run_id = started.filter(**behind).values_list("id", flat=True).first() or next(self._queued(backlog), None)
        return claiming.claim_run(run_id, claimant) if run_id else None

    def _queued(self, backlog: Claim) -> Iterator[uuid.UUID]:
        # Each page starts at another job, so the cost does not grow with anybody's backlog.
        queued = Run.objects.filter(status=Status.QUEUED).order_by("job_id", "id")
        for _ in range(PAGES_A_LOOK):
            later = queued.filter(job_id__gt=self._last_job_id)
            page = list(later.values_list("id", "job_id", "stage", "queue", "job__executor")[:PAGE])
            for run_id, job_id, stage, queue, executor in page:
                self._last_job_id = job_id
                is_other = job_id != backlog.job.pk and not executor.startswith(CELERY_PREFIX)
                if is_other and (stage, queue) == (Stage.SENT, backlog.work.queue):
                    yield run_id
            if len(page) < PAGE:
                self._last_job_id = 0


def _suits(txn: Transaction, job: Job, run: Run, ended: Claim, successor: Claimant) -> bool:
    """A plain task needs its message, and another queue's run another worker."""
    is_alike = not job.is_plain_task and job.policy.queue == ended.job.policy.queue
    return is_alike and not gate.obstacle(job, run, successor, txn.now)


def _claimed_before(txn: Transaction, successor: Claimant | None) -> Claim | None:
    """The next run, if an earlier try at this report was committed without the worker hearing so."""
    if not (successor and successor.task_id):
        return None
    taken = Run.objects.filter(task_id=successor.task_id, stage=Stage.RUNNING, claim=successor.token)
    return next((Claim(run.job, run, txn.now) for run in taken.select_related("job")), None)

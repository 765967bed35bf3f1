"""A worker claims a run. However often the broker delivers its message, only one claim succeeds."""

import uuid
from datetime import datetime
from typing import NamedTuple

from steadybeat.executors.outcome import Status
from steadybeat.ledger import nodes
from steadybeat.ledger.models import Job, Part, Run, Stage, Work
from steadybeat.ledger.models.run import CLAIMABLE
from steadybeat.ledger.runs import gate
from steadybeat.ledger.runs.gate import Claimant as Claimant
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction, transaction


class Claim(NamedTuple):
    job: Job
    run: Run
    at: datetime
    part: Part | None = None
    job_version: str = ""
    """The version of the job's row, if the claim took the fast path."""
    monotonic_at: float = 0
    """On the fast path only: `at` on the monotonic clock, never later than the true value."""

    @property
    def work(self) -> Work:
        return self.part or self.run


def claim_run(run_id: uuid.UUID, claimant: Claimant) -> Claim | None:
    """Claim a queued run, or the reduce step of one whose parts have ended. Safe to repeat."""
    with transaction() as txn:
        for job in txn.lock(Job, f"id = (SELECT job_id FROM {Run._meta.db_table} WHERE id = %s)", [run_id], whole=True):
            txn.read_clock_again()  # The lease starts now, however long the wait for the job's lock was.
            for run in txn.lock(Run, "id = %s", [run_id]):
                is_own = run.stage == Stage.RUNNING and run.claim == claimant.token
                # The broker may deliver a message twice; only the delivery that finds it waiting may execute.
                if is_own or (run.stage in CLAIMABLE and take(txn, job, run, claimant)):
                    return Claim(run.job_as_started(job), run, txn.now)
        return None


def take(txn: Transaction, job: Job, run: Run, claimant: Claimant) -> bool:
    """Start a locked run, if the gate lets it."""
    if is_admitted := gate.admits(txn, job, run, claimant):
        start(job, run, claimant, txn.now)
    return is_admitted


def start(job: Job, work: Work, claimant: Claimant, now: datetime) -> None:
    """Claim a locked run or part. The caller has checked that it may start."""
    if work.status == Status.QUEUED:  # Otherwise it is a reduce step, and its run started earlier.
        work.started_at = (job.policy.poll and work.started_at) or now  # All polls share one timeout.
        work.clear_reason()
        if isinstance(work, Run):
            work.job_version = job.version
            work.line = None
            work.holds_key = None
            if job.policy.timeout:
                # A hold may have put off the timeout of a step that polls.
                work.timeout_at = (job.policy.poll and work.timeout_at) or work.started_at + job.policy.timeout
    Transition.CLAIM.apply(work, now + nodes.lease())
    work.worker = claimant.worker
    work.pid = claimant.pid
    work.claim = claimant.token
    work.task_id = claimant.task_id or work.task_id
    if claimant.task_id not in (None, work.id):
        # It started without its message, so it is no evidence that messages sent before it were lost.
        work.sends = 0

"""A worker takes a run. Whatever the broker repeats, each attempt is taken once."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import finishing, pace, places
from steadybeat.ledger.models import Job, Part, Run, Stage, Work
from steadybeat.ledger.models.run import ON_THE_WAY
from steadybeat.ledger.transaction import Transaction, transaction

HANDOVER_LEASES = 15
"""How long workers that lack an executor leave its runs to others: five minutes at the default lease."""
HANDOVER_PAUSE = timedelta(seconds=1)


@dataclass(frozen=True)
class Claimant:
    """A worker process, for one delivery."""

    worker: str
    pid: int
    lacks: Callable[[Job], str]
    """What the worker would need for a job and does not have; empty if nothing."""
    token: uuid.UUID = field(default_factory=uuid.uuid4)


@dataclass(frozen=True)
class Claim:
    job: Job
    run: Run
    at: datetime
    part: Part | None = None
    job_version: str = ""
    """The version of the job's row, where the claim took the short cut."""
    monotonic_at: float = 0
    """Then also `at` on the monotonic clock, erring on the early side."""

    @property
    def work(self) -> Work:
        return self.part or self.run


def claim_run(run_id: uuid.UUID, claimant: Claimant) -> Claim | None:
    """Take a queued run, or the reduce step of one whose parts have ended. Safe to repeat."""
    with transaction() as txn:
        for job in txn.lock(Job, f"id = (SELECT job_id FROM {Run._meta.db_table} WHERE id = %s)", [run_id], whole=True):
            txn.read_clock_again()  # The lease must not count from before the wait for the job.
            for run in txn.lock(Run, "id = %s", [run_id]):
                if run.stage == Stage.RUNNING and run.claim == claimant.token:
                    return Claim(job, run, txn.now)
                # The broker may deliver a message twice; only the delivery that finds it waiting may execute.
                if run.stage in ON_THE_WAY and take(txn, job, run, claimant):
                    return Claim(job, run, txn.now)
        return None


def take(txn: Transaction, job: Job, run: Run, claimant: Claimant) -> bool:
    """Start a locked run, unless it has expired, needs another worker or must wait for a lock."""
    if run.status == Status.QUEUED and has_expired(run, txn.now):
        expire(txn, job, run)
    elif lacking := claimant.lacks(job):
        if failure := hand_over(txn, run, claimant, lacking):
            finishing.finish(txn, job, run, failure)
    elif (
        run.status != Status.QUEUED
        or run.places
        or not job.policy.locks
        or places.request(txn, run, dict.fromkeys(job.policy.locks, 1))
    ):
        start(job, run, claimant, txn.now)
        return True
    return False


def start(job: Job, work: Work, claimant: Claimant, now: datetime) -> None:
    work.stage, work.due_at = Stage.RUNNING, now + pace.lease()
    work.worker, work.pid, work.claim = claimant.worker, claimant.pid, claimant.token
    if work.status == Status.QUEUED:
        work.status, work.started_at, work.reason = Status.RUNNING, now, ""
        if isinstance(work, Run) and job.policy.timeout:
            work.timeout_at = now + job.policy.timeout


def hand_over(txn: Transaction, work: Work, claimant: Claimant, lacking: str) -> Outcome | None:
    """Leave work to a worker with newer code. Once that has gone on too long, returns the failure instead."""
    work.declined_at = work.declined_at or txn.now
    complaint = f"worker {claimant.worker} has no {lacking}"
    if txn.now - work.declined_at >= HANDOVER_LEASES * pace.lease():
        return Outcome.of_error(f"{complaint}, and no other worker took the run")
    work.stage, work.due_at, work.sends = Stage.UNSENT, txn.now + HANDOVER_PAUSE, 0
    work.reason = f"{complaint}; waiting for one that does"
    return None


def has_expired(run: Run, now: datetime) -> bool:
    return run.expires_at is not None and run.expires_at <= now


def expire(txn: Transaction, job: Job, run: Run) -> None:
    finishing.finish(txn, job, run, Outcome(Status.MISSED, reason="expired before a worker started it"))


def _has_places(txn: Transaction, job: Job, run: Run) -> bool:
    return bool(run.places) or not job.policy.locks or places.request(txn, run, dict.fromkeys(job.policy.locks, 1))

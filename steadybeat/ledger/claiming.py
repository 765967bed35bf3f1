"""A worker takes a run. Whatever the broker repeats, each attempt is taken once."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import database, finishing, locks, pace, tables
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

    @property
    def work(self) -> Work:
        return self.part or self.run


def claim_run(run_id: uuid.UUID, claimant: Claimant) -> Claim | None:
    """Take a queued run, or the reduce step of one whose parts have ended. Safe to repeat."""
    if not (found := read_with_job(run_id)):
        return None
    job, run, now = found
    if run.stage == Stage.RUNNING and run.claim == claimant.token:
        return Claim(job, run, now)
    if run.stage not in ON_THE_WAY:
        return None
    if run.status != Status.QUEUED or job.policy.locks or has_expired(run, now) or claimant.lacks(job):
        with transaction() as txn:
            locked = txn.lock_run(job.pk, run_id)
            if locked and locked[1].stage in ON_THE_WAY and take(txn, *locked, claimant):
                return Claim(job, locked[1], txn.now)
            return None
    changes = start(job, run, claimant, now)
    # The broker may deliver a message twice; only the delivery that flips the status may execute.
    assignments = ", ".join(f"{name} = %s" for name in changes)
    claimed = tables.execute(
        f"UPDATE {Run._meta.db_table} SET {assignments} WHERE id = %s AND status = %s",
        [*changes.values(), run_id, Status.QUEUED],
    )
    return Claim(job, run, now) if claimed else None


def take(txn: Transaction, job: Job, run: Run, claimant: Claimant) -> bool:
    """Start a locked run, unless it has expired, needs another worker or must wait for a lock."""
    if run.status == Status.QUEUED and has_expired(run, txn.now):
        expire(txn, job, run)
    elif lacking := claimant.lacks(job):
        if failure := hand_over(txn, run, claimant, lacking):
            finishing.finish(txn, job, run, failure)
    elif run.status != Status.QUEUED or locks.acquire(txn, job, run):
        start(job, run, claimant, txn.now)
        return True
    return False


def start(job: Job, work: Work, claimant: Claimant, now: datetime) -> dict[str, object]:
    """Mark work as running, and return the changes."""
    changes: dict[str, object] = {
        "stage": Stage.RUNNING,
        "due_at": now + pace.lease(),
        "worker": claimant.worker,
        "pid": claimant.pid,
        "claim": claimant.token,
    }
    if work.status == Status.QUEUED:
        changes |= {"status": Status.RUNNING, "started_at": now, "reason": ""}
        if isinstance(work, Run) and job.policy.timeout:
            changes["timeout_at"] = now + job.policy.timeout
    vars(work).update(changes)
    return changes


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


def read_with_job(run_id: uuid.UUID) -> tuple[Job, Run, datetime] | None:
    """A run, its job and the time, in one round trip and without locks."""
    jobs, runs = tables.table(Job), tables.table(Run)
    (job_columns, job_sql), (run_columns, run_sql) = jobs.selection(("description",)), runs.selection()
    clock = database.CLOCK_SQL.get(database.connection().vendor, "NULL")
    join = f"{runs.name} JOIN {jobs.name} ON {jobs.name}.id = {runs.name}.job_id"
    for row in tables.fetch(f"SELECT {job_sql}, {run_sql}, {clock} FROM {join} WHERE {runs.name}.id = %s", [run_id]):
        now = database.read_clock(row[-1]) if row[-1] else database.now()
        return jobs.read(job_columns, row), runs.read(run_columns, row[len(job_columns) :]), now
    return None

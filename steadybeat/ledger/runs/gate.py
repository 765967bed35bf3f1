"""The one place that decides whether a run whose turn has come may start."""

import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto

from steadybeat.executors.jobs.policy import TIMING_FIELDS, Overlap
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import pace
from steadybeat.ledger.models import Job, Run, Stage, Work
from steadybeat.ledger.runs import finishing, next_slot, places
from steadybeat.ledger.transaction import Transaction

HANDOVER_LEASES = 15
"""How long workers that lack an executor leave its runs to others: five minutes at the default lease."""
HANDOVER_PAUSE = timedelta(seconds=1)

_NO_SAY_IN_A_START = frozenset(
    {*TIMING_FIELDS, "overlap", "misfire", "misfire_grace", "retry", "cancel_grace", "queue", "keep_runs", "alerts"}
    | {"broadcast", "shards", "parts"}
)
"""The policy keys that a claim need not look at. A new key is not among them, so no fast path can skip it."""
_LONGEST_PLAIN_POLICY = 500
_plain_policies = deque(["{}"], maxlen=32)


@dataclass(frozen=True)
class Claimant:
    """A worker process, for one claim."""

    worker: str
    pid: int
    lacks: Callable[[Job], str]
    """What the worker would need for a job and does not have; empty if nothing."""
    task_id: uuid.UUID | None = None
    """The Celery task that the process is in, where that need not be the work's own."""
    token: uuid.UUID = field(default_factory=uuid.uuid4)


class Obstacle(Enum):
    WITHDRAWN = auto()
    EXPIRED = auto()
    UNREADABLE_POLICY = auto()
    MISSING_CODE = auto()
    PLACES = auto()


def obstacle(job: Job, run: Run, claimant: Claimant, now: datetime) -> Obstacle | None:
    """What keeps a run from starting as it is. Changes nothing, so the job need not be locked."""
    if run.status != Status.QUEUED:  # The reduce step of a run that has passed already.
        return Obstacle.MISSING_CODE if claimant.lacks(run.job_as_started(job)) else None
    if job.withdrawn_at and run.created_at <= job.withdrawn_at:
        return Obstacle.WITHDRAWN
    if run.expires_at and run.expires_at <= now:
        return Obstacle.EXPIRED
    if job.policy_fault:
        return Obstacle.UNREADABLE_POLICY
    if claimant.lacks(job):
        return Obstacle.MISSING_CODE
    return Obstacle.PLACES if (run.places or []) != sorted(places_for(job)) else None


def admits(txn: Transaction, job: Job, run: Run, claimant: Claimant) -> bool:
    """Whether a locked run may start now. If not, it has ended or waits, with the reason."""
    match obstacle(job, run, claimant, txn.now):
        case Obstacle.WITHDRAWN:
            finishing.cancel(txn, job, run, withdrawal_reason(job))
        case Obstacle.EXPIRED:
            expire(txn, job, run)
        case Obstacle.UNREADABLE_POLICY:
            places.release(txn, run)
            run.stage, run.due_at, run.reason = Stage.BLOCKED, txn.now, job.policy_fault
            if not job.problem:
                next_slot.flag(txn, job, job.policy_fault)
        case Obstacle.MISSING_CODE:
            if run.status == Status.QUEUED:
                places.release(txn, run)
            if failure := hand_over(txn, run, claimant, claimant.lacks(run.job_as_started(job))):
                finishing.finish(txn, job, run, failure)
        case Obstacle.PLACES if not places.request(txn, run, places_for(job)):
            pass
        case _:
            job.follows_deleted = False
            _note_if_plain(job)
            return True
    return False


def plain_policies() -> tuple[str, ...]:
    """Stored policies that have passed here, and were seen to need no decision. Only these may take a fast path."""
    return tuple(_plain_policies)


def places_for(job: Job) -> dict[str, int]:
    """The names whose places the job's runs need, each with how many it has."""
    sizes = dict.fromkeys(job.policy.locks, 1)
    if job.follows_deleted and job.policy.overlap is not Overlap.ALLOW:
        sizes[places.of_deleted_job(job.name)] = 1
    return sizes


def send_back(txn: Transaction, job: Job, run: Run) -> None:
    """Take a waiting run out of its places and lines. It asks again when a worker next has it."""
    places.release(txn, run)
    if run.stage == Stage.BLOCKED:
        run.stage, run.due_at, run.sends, run.reason = Stage.UNSENT, txn.now, 0, ""


def hand_over(txn: Transaction, work: Work, claimant: Claimant, lacking: str) -> Outcome | None:
    """Leave work to a worker with newer code. Once that has gone on too long, returns the failure instead."""
    work.declined_at = work.declined_at or txn.now
    complaint = f"worker {claimant.worker} has no {lacking}"
    if txn.now - work.declined_at >= HANDOVER_LEASES * pace.lease():
        return Outcome.of_error(f"{complaint}, and no other worker took the run")
    work.stage, work.due_at, work.sends = Stage.UNSENT, txn.now + HANDOVER_PAUSE, 0
    work.reason = f"{complaint}; waiting for one that does"
    return None


def expire(txn: Transaction, job: Job, run: Run) -> None:
    finishing.finish(txn, job, run, Outcome(Status.MISSED, reason="expired before a worker started it"))


def withdrawal_reason(job: Job) -> str:
    return f"the job was {'deleted' if job.deleted else 'retired'}"


def _note_if_plain(job: Job) -> None:
    is_plain = not job.policy_fault and job.policy.model_fields_set <= _NO_SAY_IN_A_START
    if is_plain and len(job.policy_json) <= _LONGEST_PLAIN_POLICY and job.policy_json not in _plain_policies:
        _plain_policies.append(job.policy_json)

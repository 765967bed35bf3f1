"""The one place that decides whether a run or a part may start, once it has its turn.

`postgres_fast_path` skips the gate, but only for runs that its allow-lists show to have no rule to check.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger import nodes
from steadybeat.ledger.enqueued import admission
from steadybeat.ledger.limits import needs, semaphores
from steadybeat.ledger.models import Job, Part, Run, Stage, Trigger, Work
from steadybeat.ledger.models.run import UNKNOWN_ARGUMENTS
from steadybeat.ledger.runs import creation, finishing, next_slot, places
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction

DECLINE_LEASES = 15
"""For how many leases workers that lack a run's code may decline it before it fails: five minutes by default."""
DECLINE_DELAY = timedelta(seconds=1)
EXPIRED = Outcome(Status.MISSED, reason="expired before a worker started it", cause=Cause.EXPIRED)
CANCELLED_BY_CODE = Outcome(Status.CANCELLED, reason="cancelled by application code", cause=Cause.APPLICATION)


@dataclass(frozen=True)
class Claimant:
    """The worker process that makes a claim. Its `token` identifies this one claim."""

    worker: str
    pid: int
    lacks: Callable[[Job], str]
    """Names the code that the worker lacks for a job, or returns "" if it has all."""
    task_id: uuid.UUID | None = None
    """The Celery task that the process is executing. It differs from the work's if that starts without its message."""
    token: uuid.UUID = field(default_factory=uuid.uuid4)


class Obstacle(Enum):
    WITHDRAWN = auto()
    EXPIRED = auto()
    NOT_YET = auto()
    HOLD = auto()
    UNREADABLE_POLICY = auto()
    MISSING_CODE = auto()
    TURN = auto()
    SHARED_TURN = auto()
    PLACES = auto()


def obstacle(job: Job, run: Run, claimant: Claimant, now: datetime) -> Obstacle | None:
    """What keeps a run from starting now, if anything. It only reads, so the job need not be locked."""
    if run.status != Status.QUEUED:  # A reduce step, whose run has passed the gate already.
        job = run.job_as_started(job)
        return Obstacle.MISSING_CODE if claimant.lacks(job) else _lacks_places(job, run, run)
    if job.withdrawn_at and run.created_at <= job.withdrawn_at:
        return Obstacle.WITHDRAWN
    if run.cancel_at or (run.expires_at and run.expires_at <= now):
        return Obstacle.EXPIRED
    if run.trigger == Trigger.ENQUEUED and not run.started_at and (run.ready_at > now or _is_stopped(job)):
        return Obstacle.NOT_YET
    if _is_on_hold(job, run):
        return Obstacle.HOLD
    if job.policy_error:
        return Obstacle.UNREADABLE_POLICY
    if claimant.lacks(job):
        return Obstacle.MISSING_CODE
    if not run.in_job_counts and admission.needs_job_lock(job):
        return Obstacle.TURN
    if _shares_its_turn(job, run):
        return Obstacle.SHARED_TURN
    return _lacks_places(job, run, run)


def admits(txn: Transaction, job: Job, run: Run, claimant: Claimant) -> bool:
    """Whether a locked run may start now. If not, this ends it or makes it wait, and stores the reason."""
    match obstacle(job, run, claimant, txn.now):
        case Obstacle.WITHDRAWN:
            finishing.cancel(txn, job, run, *why_withdrawn(job))
        case Obstacle.EXPIRED:
            expire(txn, job, run)
        case Obstacle.NOT_YET:
            admission.put_back(txn, job, run)
        case Obstacle.HOLD:
            wait_for_release(txn, run)
        case Obstacle.UNREADABLE_POLICY:
            places.release(txn, run)
            Transition.BLOCK.apply(run, txn.now)
            run.set_reason(Cause.UNREADABLE_POLICY, job.policy_error)
            if not job.problem:
                next_slot.flag(txn, job, job.policy_error)
        case Obstacle.MISSING_CODE:
            if failure := decline(txn, run, claimant, claimant.lacks(run.job_as_started(job))):
                finishing.finish(txn, job, run, failure)
        case Obstacle.TURN:
            return admission.take_turn(txn, job, run) and admits(txn, job, run, claimant)
        case Obstacle.SHARED_TURN:
            admission.wait_for_turn(txn, job, run)
        case Obstacle.PLACES if not places.request(txn, run, needs.of_work(run.job_as_started(job), run, run)):
            if _waits_for_its_tenant_in_turn(job, run):
                admission.give_up_turn(txn, job, run)
        case _:
            job.follows_deleted = False
            places.count_start(txn, run)
            return True
    return False


def wait_for_release(txn: Transaction, run: Run) -> None:
    """It keeps no place, since jobs that are not held may need that."""
    places.release(txn, run)
    creation.wait_for_release(run, txn.now)


def admits_part(txn: Transaction, job: Job, run: Run, part: Part) -> bool:
    """Whether a locked part has a place under each of its job's limits. If not, this makes it wait."""
    if _lacks_places(job, run, part) and not places.request(txn, part, needs.of_work(job, run, part)):
        return False
    places.count_start(txn, part)
    return True


def send_back(txn: Transaction, job: Job, run: Run, part: Part | None = None) -> None:
    """Free the places of waiting work, and unblock it. It requests them again when a worker next tries to claim it."""
    work = part or run
    _give_up_places(txn, work)
    if work.stage == Stage.BLOCKED:
        places.unblock(txn, work)


def decline(txn: Transaction, work: Work, claimant: Claimant, lacking: str) -> Outcome | None:
    """Requeue work for a worker that has its code. If it has been declined for too long, return its failure."""
    _give_up_places(txn, work)
    work.declined_at = work.declined_at or txn.now
    problem = f"worker {claimant.worker} has no {lacking}"
    if txn.now - work.declined_at >= DECLINE_LEASES * nodes.lease():
        return Outcome.of_error(f"{problem}, and no other worker took the run", cause=Cause.MISSING_CODE)
    Transition.DECLINE.apply(work, txn.now + DECLINE_DELAY)
    work.sends = 0
    work.set_reason(Cause.MISSING_CODE, f"{problem}; waiting for one that does")
    return None


def expire(txn: Transaction, job: Job, run: Run) -> None:
    """`cancel_enqueued` may not lock the job, so it ends a run that has left its line by making it expire."""
    if run.cancel_at:
        run.set_reason(CANCELLED_BY_CODE.cause, CANCELLED_BY_CODE.reason)
    timed_out = finishing.stopped_outcome(job, run, txn.now) if job.policy.poll else None
    finishing.finish(txn, job, run, CANCELLED_BY_CODE if run.cancel_at else timed_out or EXPIRED)


def why_withdrawn(job: Job) -> tuple[Cause, str]:
    if not job.retired_at and job.is_outside:
        return Cause.EXECUTOR_CHANGED, "the job became an outside job"
    return (Cause.DELETED, "the job was deleted") if job.deleted else (Cause.RETIRED, "the job was retired")


def _is_on_hold(job: Job, run: Run) -> bool:
    return job.on_hold and run.status == Status.QUEUED and not _must_go_on(job, run)


def _must_go_on(job: Job, run: Run) -> bool:
    """A run that has started goes on to its end, through the Celery tasks that replaced it.

    So does a task's own retry whose message cannot be sent a second time.
    """
    is_replaced = job.is_plain_task and run.started_at
    return bool(is_replaced) or run.arguments == UNKNOWN_ARGUMENTS


def _is_stopped(job: Job) -> bool:
    return not job.enabled or job.paused or bool(job.retired_at)


def _lacks_places(job: Job, run: Run, work: Work) -> Obstacle | None:
    """Also if, since it was granted its places, an edit has changed a limit or brought running work under it."""
    granted = needs.stored(work)
    is_outdated = granted != needs.of_work(job, run, work) or semaphores.is_any_overfull(granted)
    return Obstacle.PLACES if is_outdated else None


def _shares_its_turn(job: Job, run: Run) -> bool:
    """After an edit from side by side to turns, every run that had been admitted has a turn. Only one may run."""
    if job.policy.runs_side_by_side or job.unfinished - job.held < 2:
        return False
    running = Run.objects.filter(status=Status.RUNNING, job_id=job.pk).exclude(series=run.series)
    if _must_go_on(job, run):
        return bool(run.key_digest) and running.filter(key_digest=run.key_digest).exists()
    return running.exists()


def _waits_for_its_tenant_in_turn(job: Job, run: Run) -> bool:
    takes_turns = run.trigger == Trigger.ENQUEUED and not job.policy.runs_side_by_side
    return takes_turns and run.cause == Cause.RATE_LIMIT and bool(job.policy.limited_per)


def _give_up_places(txn: Transaction, work: Work) -> None:
    if isinstance(work, Run) and work.status == Status.RUNNING:
        places.release_for_parts(txn, work)
    else:
        places.release(txn, work)

"""Attempts of plain Celery tasks. They share one task id, and each stands for one message with that id.

A task may send further messages under its id: a retry, a follow-up or its replacement. It reports them when it ends,
unless one reaches a worker first. Only a second delivery of the same message is a repeat.
"""

import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger.models import Job, Run, Stage
from steadybeat.ledger.models.run import ON_THE_WAY
from steadybeat.ledger.runs import claiming, creation, finishing, logs, overlap, places
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.transaction import Transaction, transaction

REPLACEMENT_PREFIX = "replacement-"
STEPS_AWAITED_FOR = timedelta(hours=1)
"""After that, a run without a timeout that was replaced by a chain or a group counts as `sent`."""
_IDENTITY = ("message", "retries")


class UnrecordedError(Exception):
    """The ledger no longer knows the task."""


class StillRunningError(Exception):
    """An attempt holds the lease. Whether it is alive shows when the lease is renewed or lapses."""

    def __init__(self, run: Run) -> None:
        self.run = run


@dataclass(frozen=True)
class Message:
    identity: str
    """As in `Run.message_identity`."""
    follows: str = ""
    """The identity of the message whose task sent this one. Beat's own follow none."""
    arguments: str | None = None
    """What it takes to send it again, where that is not the job's own call."""
    queue: str = ""
    priority: int = 0
    wait: timedelta = timedelta()
    """Its countdown."""

    @property
    def retries(self) -> int:
        return int(self.identity.rpartition(":")[2])

    @property
    def is_replacement(self) -> bool:
        return self.identity.startswith(REPLACEMENT_PREFIX)


def claim_task(task_id: uuid.UUID, message: Message, claimant: Claimant) -> Claim | None:
    """Take the attempt that a delivery stands for, opening it if need be. None means: do not execute."""
    with transaction() as txn:
        if not (job := _lock_job(txn, task_id)):
            raise UnrecordedError
        run = _lock_attempt(txn, task_id, message.identity)
        if run and run.stage == Stage.RUNNING and run.claim == claimant.token:
            return Claim(job, run, txn.now)
        if job.deleted:
            return None
        run = _attempt_of_known(txn, job, run, message) if run else _attempt_of_new(txn, job, task_id, message)
        if run and _is_resting(run):
            _reopen(job, run)
            if not run.started_at:
                overlap.readmit(txn, job, run)
        if not run or run.status != Status.QUEUED:
            return None
        # A countdown lets a message pass a backlog, so its start must not be taken to show that those are lost.
        if run.sent_at and run.sent_at == run.ready_at:
            run.sent_at = run.created_at
        run.ready_at = min(run.ready_at, txn.now)
        begun = run.started_at, run.timeout_at
        if run.stage in ON_THE_WAY and claiming.take(txn, job, run, claimant):
            if begun[0]:  # A replacement goes on with its run.
                run.started_at, run.timeout_at = begun
            return Claim(job, run, txn.now)
        if message.follows:
            run.arguments, run.queue = message.arguments, run.queue or message.queue
        return None


def report(
    claimed: Run,
    outcome: Outcome,
    lines: Sequence[logs.Line],
    progress: Any,
    sent: Sequence[Message],
    *,
    is_retried: bool = False,
) -> None:
    """End an attempt whose task has messages out under its own id."""
    with transaction() as txn:
        if not (locked := txn.lock_run(claimed.job_id, claimed.id)):
            return
        job, run = locked
        if not finishing.accept_report(txn, run, claimed, outcome, lines, progress):
            return
        if run.cancel_at:
            finishing.finish(txn, job, run, outcome)
            return
        recorded = set(run.followers or ())
        for message in sent:
            if not message.is_replacement and message.identity not in recorded:
                _await(txn, _open_follower(txn, job, run, message), message, run.queue)
        if replacement := next((message for message in sent if message.is_replacement), None):
            _replace(txn, job, run, replacement, outcome.reason)
        else:
            run.retried = is_retried
            finishing.finish(txn, job, run, outcome)


def end_unclaimed(task_id: uuid.UUID, outcome: Outcome, *, before: datetime | None = None) -> None:
    """End a run, of any kind, whose message will never execute."""
    with transaction() as txn:
        if not (job := _lock_job(txn, task_id)):
            return
        attempts = Run.objects.filter(task_id=task_id)
        if before and attempts.filter(started_at__isnull=False, finished_at__gte=before).exists():
            return  # It was that attempt's message. Others may be out under the same id.
        waiting = "task_id = %s AND status IN (%s, %s) ORDER BY attempt"
        for run in txn.lock(Run, waiting, [task_id, Status.QUEUED, Status.SENT]):
            if not (before and run.created_at > before):
                _end_waiting(txn, job, run, outcome)
                return


def end_replacement(task_id: uuid.UUID, replacement: Message, outcome: Outcome) -> bool:
    """A task of the chain or group that replaced a run has failed. False while the run has yet to report that."""
    with transaction() as txn:
        if not (job := _lock_job(txn, task_id)):
            return True
        if run := _lock_attempt(txn, task_id, replacement.identity):
            _end_waiting(txn, job, run, outcome)
            return True
        sender = _lock_attempt(txn, task_id, replacement.follows)
        return not (sender and sender.stage == Stage.RUNNING)


def end_at_sending(outcomes: Mapping[Run, Outcome]) -> None:
    """For runs that no worker is expected to report on."""
    with transaction() as txn:
        jobs = {job.pk: job for job in txn.lock_all(Job, {run.job_id for run in outcomes})}
        sent_at = {run.id: run.sent_at for run in outcomes}
        for run in txn.lock_all(Run, list(sent_at)):
            # A worker may have reported the message already, which does not mean that it can report its outcome.
            if run.stage in (Stage.SENDING, Stage.SENT) and run.sent_at == sent_at[run.id]:
                finishing.finish(txn, jobs[run.job_id], run, outcomes[run])


def has_begun_before(run: Run) -> bool:
    """Whether an earlier attempt had the same message."""
    earlier = Run.objects.filter(task_id=run.task_id, attempt__lt=run.attempt).exclude(started_at=None)
    return run.attempt > 1 and run.message_identity in {each.message_identity for each in earlier.only(*_IDENTITY)}


def outcome_unknown(run: Run) -> Outcome:
    if run.started_at and not run.queue:
        return Outcome(Status.SENT, reason="the tasks that replaced it have not ended, so the outcome is unknown")
    return Outcome(
        Status.SENT, reason=f'no Steadybeat worker serves the queue "{run.queue}", so the outcome is unknown'
    )


def _attempt_of_known(txn: Transaction, job: Job, run: Run, message: Message) -> Run | None:
    if run.cancel_at:
        return None
    if run.stage == Stage.RUNNING:
        raise StillRunningError(run)
    if run.status != Status.LOST:
        return run
    # With two sends, the other message was the one that started.
    if run.retried or (run.started_at and run.sends > 1):
        return None
    run.retried = True
    return _open_late(txn, job, run, message)


def _attempt_of_new(txn: Transaction, job: Job, task_id: uuid.UUID, message: Message) -> Run | None:
    if not message.follows:
        return None
    if not (sender := _lock_attempt(txn, task_id, message.follows)):
        raise UnrecordedError
    if message.identity in (sender.followers or ()) or sender.cancel_at or sender.status == Status.CANCELLED:
        return None  # Its attempt has been pruned, or is not wanted.
    if sender.status == Status.QUEUED or _is_resting(sender):
        # A worker without Steadybeat had the sender's message.
        sender.message, sender.retries = message.identity, max(sender.retries, message.retries)
        return sender
    if message.is_replacement and sender.stage == Stage.RUNNING:
        raise StillRunningError(sender)
    if message.is_replacement or message.retries > Message(message.follows).retries:
        # Should the sender die, or have died, only one of this message and the retry policy may go on.
        if sender.retried and not sender.followers:
            return None
        sender.retried |= sender.status != Status.SUCCEEDED
    return _open_late(txn, job, sender, message)


def _open_late(txn: Transaction, job: Job, previous: Run, message: Message) -> Run:
    """A message that nobody waited for is never thrown away, but its job may have moved on to another run."""
    of_others = Run.objects.filter(job_id=job.pk, status__in=[Status.QUEUED, Status.RUNNING])
    must_wait = job.policy.overlap is not Overlap.ALLOW and of_others.exclude(task_id=previous.task_id).exists()
    run = _open_follower(txn, job, previous, message, held=must_wait)
    txn.flush()
    return run


def _open_follower(txn: Transaction, job: Job, sender: Run, message: Message, *, held: bool = False) -> Run:
    retries = max(sender.retries, message.retries)
    run = creation.open_next_attempt(txn, job, sender, at=txn.now, retries=retries, held=held)
    run.task_id, run.message = sender.task_id, message.identity
    if message.identity != sender.message_identity:
        sender.followers = [*(sender.followers or ()), message.identity]
    return run


def _await(txn: Transaction, run: Run, message: Message, default_queue: str) -> None:
    run.stage, run.sends, run.arguments = Stage.SENT, 1, message.arguments
    run.due_at = run.ready_at = run.sent_at = txn.now + message.wait
    run.queue, run.priority = message.queue or default_queue, message.priority
    # The message has its own expiry, which a worker reports.
    run.expires_at = None


def _replace(txn: Transaction, job: Job, run: Run, replacement: Message, note: str) -> None:
    """The run waits again, and takes its outcome from the replacement."""
    logs.append(txn, run, [logs.Line(txn.now, logging.INFO, note)])
    places.release(txn, run)
    run.status, run.message, run.claim, run.reason = Status.QUEUED, replacement.identity, None, note
    _await(txn, run, replacement, "")
    if not run.queue:  # Other tasks come first, and no queue will hold its message until they have ended.
        run.due_at = run.ready_at = run.timeout_at or txn.now + STEPS_AWAITED_FOR


def _end_waiting(txn: Transaction, job: Job, run: Run, outcome: Outcome) -> None:
    if run.status == Status.SENT:
        _reopen(job, run)
    if run.status == Status.QUEUED:
        finishing.finish(txn, job, run, outcome)


def _lock_job(txn: Transaction, task_id: uuid.UUID) -> Job | None:
    of_task = f"id = (SELECT job_id FROM {Run._meta.db_table} WHERE task_id = %s LIMIT 1)"
    return next(iter(txn.lock(Job, of_task, [task_id], whole=True)), None)


def _lock_attempt(txn: Transaction, task_id: uuid.UUID, identity: str) -> Run | None:
    retries = Message(identity).retries if identity.startswith(":") else -1
    latest = "task_id = %s AND (message = %s OR message IS NULL AND retries = %s) ORDER BY attempt DESC LIMIT 1"
    return next(iter(txn.lock(Run, latest, [task_id, identity, retries])), None)


def _is_resting(run: Run) -> bool:
    """It was ended when it was sent, since no worker was expected to report on it."""
    return run.status == Status.SENT or (run.status == Status.SKIPPED and bool(run.sent_at) and not run.started_at)


def _reopen(job: Job, run: Run) -> None:
    run.status, run.stage, run.finished_at = Status.QUEUED, Stage.SENT, None
    job.finished_kept -= 1
    creation.occupy(job, run)

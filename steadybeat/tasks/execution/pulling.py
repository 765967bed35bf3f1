"""The Celery task `steadybeat.pull`: woken by a hint, a process executes enqueued runs straight from the ledger.

It stops after a slice of time, so that other messages get the process, and publishes a new hint if runs are left.
"""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from celery import Celery, shared_task
from celery.exceptions import Ignore
from django import db

from steadybeat.executors.outcome import Outcome
from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued.pulling import Ended, Puller
from steadybeat.ledger.enqueued.rotation import Position
from steadybeat.ledger.models import Job
from steadybeat.ledger.models.run import time_of_id
from steadybeat.ledger.runs import logs
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.tasks import run_log
from steadybeat.tasks.broker import messages
from steadybeat.tasks.execution import executor_run, follow_on, job_code

SLICE_SECONDS = 0.15


def register_task() -> None:
    shared_task(name=messages.PULL_TASK, **executor_run.TASK_OPTIONS)(pull)


def pull(task: Any) -> int:
    """Returns the number of runs that it executed."""
    app = task.app
    queue = task.request.get(messages.QUEUE_HEADER)
    hinted_at = time_of_id(uuid.UUID(task.request.id))
    position = _position(os.getpid(), queue)
    # This process has looked since, and has published a new hint if it left any runs.
    if hinted_at < position.looked_at:
        raise Ignore
    puller = Puller(queue, hinted_at, position, partial(_serves, app, queue))
    successor = executor_run.successors_of(task, SLICE_SECONDS)
    claim = _first_claim(app, queue, puller, successor())
    count = 0
    while claim:
        _, claim = executor_run.execute_and_record(app, claim, successor, partial(_report, puller))
        count += 1
    if not puller.is_drained:
        follow_on.hint(app, queue)
    with suppress(db.Error), database.own_connection():  # Otherwise beat does it.
        puller.update_counts()
    return count


def _first_claim(app: Celery, queue: str, puller: Puller, claimant: Claimant | None) -> Claim | None:
    try:
        claims, outgoing, _ = database.with_retries(
            partial(puller.exchange, [], claimant), purpose="claim a run", timeout=nodes.lease().total_seconds()
        )
    except database.OUTAGES:
        raise Ignore from None  # Beat sends another hint. Retrying longer would block the worker's shutdown.
    follow_on.send(app, outgoing)
    with suppress(db.Error), database.own_connection():
        if claims and puller.rotation.has_more():
            follow_on.hint(app, queue)  # This run may take long, so wake another process.
    return next(iter(claims), None)


def _report(
    puller: Puller,
    claim: Claim,
    outcome: Outcome,
    lines: Sequence[logs.Line],
    progress: Any,
    successor: Claimant | None,
) -> tuple[Claim | None, list[Outgoing]]:
    claims, outgoing, succeeded = puller.exchange([Ended(claim, outcome, lines, progress)], successor)
    for job, run in succeeded:
        run_log.on_run_finished(job, run)
    return next(iter(claims), None), outgoing


def _serves(app: Celery, queue: str, job: Job) -> bool:
    return (job.policy.queue or _default_queue(app)) == queue and not job_code.missing_code(job)


_default_queue = cache(messages.default_queue)


@cache
def _position(pid: int, queue: str) -> Position:
    return Position()

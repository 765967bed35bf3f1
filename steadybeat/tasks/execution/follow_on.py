"""What a worker's process publishes once work has ended. It only saves time: beat would send what is left."""

import os
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from celery import Celery
from django import db

from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.follow_on import backlogs
from steadybeat.ledger.models import Run, Stage
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.tasks.broker.connection import is_fully_supported
from steadybeat.tasks.broker.publisher import BrokerDownError, Publisher

LOOK_AGAIN_SECONDS = 0.25
"""After nothing was found behind a backlog."""
MISSES_A_TURN = 20


class _Turns:
    def __init__(self) -> None:
        self.rotation = backlogs.Rotation()
        self.next_look = 0.0
        self.misses = 0
        self.own_queue = ""


def send(app: Celery, parcels: Sequence[Outgoing]) -> None:
    if parcels:
        with suppress(BrokerDownError, db.Error), database.own_connection():
            _courier(app).send(parcels)


def give_others_a_turn(app: Celery, ended: Claim) -> None:
    """After a run of a backlog, another job's work from behind it goes to this worker's own queue, to be next."""
    if backlogs.is_in_backlog(ended):
        _give_a_turn(app, ended.run.worker, ended.run.queue, ended.job.pk)


def found_nothing_to_claim(app: Celery, work_id: uuid.UUID, worker_name: str, queue: str) -> None:
    """A backlog that was cancelled or moved leaves its messages, and these must not hold up other jobs either."""
    turns = _turns_of(app, os.getpid())
    turns.misses += 1
    if turns.misses % MISSES_A_TURN == 0:
        with suppress(db.Error), database.own_connection():
            # While runs are joining a lock's line, a turn would let a later one join first.
            if not Run.objects.filter(pk=work_id, stage=Stage.BLOCKED).exists():
                _give_a_turn(app, worker_name, queue, None)


def _give_a_turn(app: Celery, worker_name: str, queue: str, backlog_job_id: int | None) -> None:
    turns = _turns_of(app, os.getpid())
    if time.monotonic() < turns.next_look or not is_fully_supported(app):
        return
    turns.next_look = time.monotonic() + LOOK_AGAIN_SECONDS
    with suppress(BrokerDownError, db.Error), database.own_connection():
        if not turns.own_queue:
            if not (worker := nodes.worker_named(worker_name)):
                return
            turns.own_queue = worker.own_queue
        if not _courier(app).is_empty(turns.own_queue):
            # With backlogs in several queues, copies would pile up faster than this queue gets its turns.
            turns.next_look = 0
        elif parcel := turns.rotation.next_beside(queue, backlog_job_id):
            _courier(app).send_copy(parcel, turns.own_queue)
            turns.next_look = 0


def _courier(app: Celery) -> Publisher:
    """One for each private connection, which only one thread or greenlet has at a time."""
    return _courier_of(app, os.getpid(), id(database.connection()))


@cache
def _courier_of(app: Celery, pid: int, connection_id: int) -> Publisher:
    return Publisher(app)


@cache
def _turns_of(app: Celery, pid: int) -> _Turns:
    return _Turns()

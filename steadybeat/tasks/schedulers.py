"""Joins schedulers declared in code to beats and workers."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from django import db
from django.dispatch import receiver

from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.scheduler.service import schedulers
from steadybeat.executors.scheduler.task import Task
from steadybeat.ledger import pace
from steadybeat.ledger.jobs import from_code
from steadybeat.ledger.models import Node
from steadybeat.tasks import lifecycle
from steadybeat.tasks.schedulers_ledger import InstalledLedger
from steadybeat.tasks.schedulers_watch import DeclarationWatch
from steadybeat.tasks.upkeep import Upkeep

Task.ledger = InstalledLedger()

_watches: WeakKeyDictionary[Upkeep, DeclarationWatch] = WeakKeyDictionary()
_stopped_workers: set[Node] = set()
_worker_turn = threading.Lock()


def declare_jobs(node: Node, upkeep: Upkeep, owner: str, specs: Sequence[JobSpec]) -> None:
    """Say, once for each owner and from a `beat_started` receiver, which jobs this beat has in its code.

    The newest declaration among live beats wins, and a job that none of them declares is retired.
    """
    _watch_of(node, upkeep).declare(owner, specs)


def _watch_of(node: Node, upkeep: Upkeep) -> DeclarationWatch:
    if upkeep not in _watches:
        _watches[upkeep] = DeclarationWatch(node)
        upkeep.every(pace.heartbeat().total_seconds(), _watches[upkeep].look)
    return _watches[upkeep]


@receiver(lifecycle.modules_loaded)
def _load(sources: Iterable[object], **_: Any) -> None:
    schedulers.load(sources)


@receiver(lifecycle.beat_started)
def _declare(node: Node, upkeep: Upkeep, **_: Any) -> None:
    _watch_of(node, upkeep)  # A beat without schedulers has to notice those that have vanished.
    for scheduler in schedulers:
        declare_jobs(node, upkeep, scheduler.name, scheduler.specs())


@receiver(lifecycle.worker_started)
def _start_up(node: Node, upkeep: Upkeep, **_: Any) -> None:
    if not schedulers.list():
        return
    for scheduler in schedulers:
        schedulers.start_up(scheduler.name)
    # The worker is about to fork, and its children must not share a connection that a hook has opened.
    db.connections.close_all()
    upkeep.every(pace.heartbeat().total_seconds(), lambda: _follow_removals(node))


@receiver(lifecycle.worker_stopped)
def _shut_down(node: Node, **_: Any) -> None:
    with _worker_turn:
        _stopped_workers.add(node)
        for scheduler in reversed(schedulers.list()):
            schedulers.shut_down(scheduler.name)


def _follow_removals(node: Node) -> None:
    """Shut down a scheduler that was removed from any process, and start it again if a beat brings it back."""
    if node.started_at is None:
        return  # It has yet to reach the database.
    removed = from_code.removed_since(node.started_at)
    with _worker_turn:
        for scheduler in () if node in _stopped_workers else schedulers:
            (schedulers.shut_down if scheduler.name in removed else schedulers.start_up)(scheduler.name)

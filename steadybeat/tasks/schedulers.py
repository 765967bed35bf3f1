"""Joins schedulers declared in code to beats and workers."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from steadybeat.executors.job import JobSpec
from steadybeat.ledger import pace
from steadybeat.ledger.models import Node
from steadybeat.tasks.schedulers_watch import DeclarationWatch
from steadybeat.tasks.upkeep import Upkeep

_watches: WeakKeyDictionary[Upkeep, DeclarationWatch] = WeakKeyDictionary()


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

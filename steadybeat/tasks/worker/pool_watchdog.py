"""Replaces the processes of a worker's pool that would keep their tasks waiting for ever."""

import logging
import uuid
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from steadybeat.ledger import pace
from steadybeat.ledger.runs import leases
from steadybeat.tasks.compat import celery
from steadybeat.tasks.execution import subprocesses

logger = logging.getLogger(__name__)
K = TypeVar("K", bound=Hashable)


class PoolWatch:
    """Looks once a heartbeat. It counts looks and not seconds, so that a database outage is held against nobody."""

    def __init__(self, worker: Any, executing: Callable[..., Mapping[int, Collection[uuid.UUID]]]) -> None:
        self._worker = worker
        self._executing = executing
        self._patience = round((pace.lease() + leases.time_to_stop()) / pace.heartbeat())
        self._frozen: dict[int, int] = {}
        self._hung: dict[tuple[int, uuid.UUID], int] = {}

    def look(self) -> None:
        children = celery.pool_pids(self._worker)
        # The pool goes on handing tasks to a frozen child.
        self._frozen = _one_more_look(self._frozen, filter(subprocesses.is_frozen, children))
        for pid, looks in self._frozen.items():
            self._replace(pid, looks, "been frozen")
        lasting = self._executing(for_seconds=pace.heartbeat().total_seconds())
        in_hand = [(pid, task_id) for pid in children for task_id in lasting.get(pid, ())]
        self._hung = _one_more_look(self._hung, leases.unclaimed(self._worker.hostname, in_hand))
        for (pid, _), looks in self._hung.items():
            self._replace(pid, looks, "held a task without starting it")

    def _replace(self, pid: int, looks: int, fault: str) -> None:
        if looks == self._patience + 1:
            seconds = (self._patience * pace.heartbeat()).total_seconds()
            logger.warning("Process %d of the pool has %s for %d s, and is being replaced.", pid, fault, seconds)
            subprocesses.kill(pid)


def _one_more_look(looks: dict[K, int], found: Iterable[K]) -> dict[K, int]:
    return {key: looks.get(key, 0) + 1 for key in found}

"""Replaces pool processes that are frozen or hung, whose tasks would otherwise wait forever."""

import logging
import uuid
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from steadybeat.ledger import nodes
from steadybeat.ledger.runs import leases
from steadybeat.tasks.compat import pools
from steadybeat.tasks.execution import subprocesses

logger = logging.getLogger(__name__)
K = TypeVar("K", bound=Hashable)


class PoolWatchdog:
    """Checks once a heartbeat. It counts checks, not seconds, so that time in a database outage does not count."""

    def __init__(self, worker: Any, executing: Callable[..., Mapping[int, Collection[uuid.UUID]]]) -> None:
        self._worker = worker
        self._executing = executing
        self._max_checks = round((nodes.lease() + leases.time_to_stop()) / nodes.heartbeat_interval())
        self._frozen: dict[int, int] = {}
        self._hung: dict[tuple[int, uuid.UUID], int] = {}

    def check(self) -> None:
        children = pools.pool_pids(self._worker)
        # The pool goes on handing tasks to a frozen child.
        self._frozen = _count_again(self._frozen, filter(subprocesses.is_frozen, children))
        for pid, count in self._frozen.items():
            self._replace(pid, count, "been frozen")
        long_running = self._executing(for_seconds=nodes.heartbeat_interval().total_seconds())
        held = [(pid, task_id) for pid in children for task_id in long_running.get(pid, ())]
        self._hung = _count_again(self._hung, leases.unclaimed(self._worker.hostname, held))
        for (pid, _), count in self._hung.items():
            self._replace(pid, count, "held a task without starting it")

    def _replace(self, pid: int, count: int, problem: str) -> None:
        if count == self._max_checks + 1:
            seconds = (self._max_checks * nodes.heartbeat_interval()).total_seconds()
            logger.warning("Process %d of the pool has %s for %d s, and is being replaced.", pid, problem, seconds)
            subprocesses.kill(pid)


def _count_again(counts: dict[K, int], found: Iterable[K]) -> dict[K, int]:
    """For each key that was found, the number of checks in a row that have found it."""
    return {key: counts.get(key, 0) + 1 for key in found}

"""A worker's main process shows that it is alive, and vouches for the tasks it has in hand."""

import math
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from steadybeat.ledger import nodes, pace
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, Role
from steadybeat.ledger.runs import leases
from steadybeat.ledger.upkeep import reaping
from steadybeat.tasks.broker import messages
from steadybeat.tasks.compat import celery
from steadybeat.tasks.execution import subprocesses
from steadybeat.tasks.worker import shutdown


class Heartbeat:
    def __init__(self, worker: Any, node: Node) -> None:
        self._worker = worker
        self._node = node
        self._waiting: set[uuid.UUID] = set()
        self._reported: set[uuid.UUID] = set()
        self._renewed_at = time.monotonic()

    def beat(self) -> None:
        now = nodes.report_alive(self._node, queues=self._queues())
        # A frozen process does not get its work done, so its leases must lapse.
        responsive = {pid: ids for pid, ids in self.executing().items() if subprocesses.is_responsive(pid)}
        leases.renew(self._node.name, responsive, now)
        self._renewed_at = time.monotonic()
        # A younger task is not the one that was told to stop, though it may have the same id and process.
        if lasting := self.executing(for_seconds=leases.time_to_stop().total_seconds()):
            for pid in leases.overdue_processes(self._node.name, lasting, now) - {os.getpid()}:
                self._kill(pid, lasting[pid])

    def report_reserved(self) -> None:
        """Apart from `beat`, since a child that froze while claiming keeps this waiting for its row."""
        if in_hand := {task_id for request in self._requests() if (task_id := messages.ledger_id(request.id))}:
            leases.report_reserved(in_hand, database.now(), self._node.pk)
            self._reported |= in_hand

    def report_changes(self) -> None:
        """What cannot wait for a heartbeat: that the worker is stopping, and which messages would die with it."""
        if not self._node.stopping_since and self._is_stopping():
            nodes.report_stopping(self._node)
        waiting = {
            task_id
            for request in self._requests()
            if not celery.is_active(request) and (task_id := messages.ledger_id(request.id))
        }
        # Most messages start at once, and are not worth a write.
        if lingering := (waiting & self._waiting) - self._reported:
            leases.report_reserved(lingering, database.now(), self._node.pk)
        if gone := self._reported - waiting:
            leases.report_released(gone, self._node.pk)
        self._waiting, self._reported = waiting, (self._reported | lingering) - gone

    def stand_in_for_greenlets(self) -> None:
        """On a real thread. A task that computes or blocks keeps all greenlets waiting, but its worker is alive."""
        if time.monotonic() - self._renewed_at < pace.heartbeat().total_seconds() * 1.25:
            database.close_own_connection()
            return
        with suppress(Exception), database.own_connection():  # The greenlets will report a fault that lasts.
            self.beat()
            self.report_reserved()

    def executing(self, *, for_seconds: float = -math.inf) -> dict[int, set[uuid.UUID]]:
        """The ledger's tasks that each process has begun."""
        found: defaultdict[int, set[uuid.UUID]] = defaultdict(set)
        for request in celery.active_requests():
            is_begun = request.time_start and time.time() - request.time_start >= for_seconds
            if is_begun and (task_id := messages.ledger_id(request.id)):
                found[celery.process_of(self._worker, request)].add(task_id)
        return dict(found)

    def stand_in_for_beat(self) -> bool:
        """Nothing stays in progress for ever, even while no beat is alive."""
        return not nodes.live(Role.BEAT, database.now()).exists() and reaping.reap()

    def _is_stopping(self) -> bool:
        return shutdown.has_begun() or celery.is_closing(self._worker)

    def _queues(self) -> list[str]:
        return sorted(self._worker.app.amqp.queues.consume_from)

    def _requests(self) -> Iterator[Any]:
        return celery.requests_in_hand(self._worker.consumer)

    def _kill(self, pid: int, task_ids: set[uuid.UUID]) -> None:
        # The process may have moved on to another task while the database was being asked.
        for request in self._requests():
            if request.worker_pid == pid and messages.ledger_id(request.id) in task_ids:
                subprocesses.kill_descendants(pid, timeout=0)
                subprocesses.kill(pid)
                return

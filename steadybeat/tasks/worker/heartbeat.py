"""Writes a worker's heartbeat, and renews the leases of the tasks that the worker holds."""

import math
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, NodeKind
from steadybeat.ledger.runs import leases
from steadybeat.ledger.upkeep import reaping
from steadybeat.tasks.broker import messages
from steadybeat.tasks.compat import celery, pools
from steadybeat.tasks.execution import subprocesses
from steadybeat.tasks.execution.isolation import process_table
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
        executing = self.executing()
        # Celery learns of a task's start on its event loop, which may be waiting for the broker or have ended.
        for pid, task_id in process_table.current_tasks().items():
            if task_id:
                executing.setdefault(pid, set()).add(task_id)
        # A frozen process makes no progress, so let its leases expire.
        responsive = {pid: ids for pid, ids in executing.items() if subprocesses.is_responsive(pid)}
        leases.renew(self._node.name, responsive, now)
        self._renewed_at = time.monotonic()
        # Kill the processes that ignore a stop request. Skip tasks that started recently: such a task cannot be the
        # one that was asked to stop, even with the same task id and process.
        if long_running := self.executing(for_seconds=leases.time_to_stop().total_seconds()):
            for pid in leases.overdue_processes(self._node.name, long_running, now) - {os.getpid()}:
                self._kill(pid, long_running[pid])

    def report_reserved(self) -> None:
        """Separate from `beat`, because this blocks on a run's row lock if a pool process froze while claiming it."""
        if held := {task_id for request in self._requests() if (task_id := messages.ledger_id(request.id))}:
            leases.report_reserved(held, database.now(), self._node.pk)
            self._reported |= held

    def report_changes(self) -> None:
        """Report what cannot wait for a heartbeat: a shutdown, and the unstarted messages that the worker holds."""
        if not self._node.stopping_since and self._is_stopping():
            nodes.report_stopping(self._node)
        waiting = {
            task_id
            for request in self._requests()
            if not celery.is_active(request) and (task_id := messages.ledger_id(request.id))
        }
        # Most messages start at once, and are not worth a write.
        if still_waiting := (waiting & self._waiting) - self._reported:
            leases.report_reserved(still_waiting, database.now(), self._node.pk)
        if gone := self._reported - waiting:
            leases.report_released(gone, self._node.pk)
        self._waiting = waiting
        self._reported = (self._reported | still_waiting) - gone

    def beat_if_greenlets_blocked(self) -> None:
        """Runs on a real thread. A task that computes or blocks stalls all greenlets, but its worker is still alive."""
        if time.monotonic() - self._renewed_at < nodes.heartbeat_interval().total_seconds() * 1.25:
            database.close_own_connection()
            return
        with suppress(Exception), database.own_connection():  # The regular heartbeat logs any error that persists.
            self.beat()
            self.report_reserved()

    def executing(self, *, for_seconds: float = -math.inf) -> dict[int, set[uuid.UUID]]:
        """By process id, the ledger's tasks that have been running for at least `for_seconds`."""
        found: defaultdict[int, set[uuid.UUID]] = defaultdict(set)
        for request in celery.active_requests():
            has_started = request.time_start and time.time() - request.time_start >= for_seconds
            if has_started and (task_id := messages.ledger_id(request.id)):
                found[pools.process_of(self._worker, request)].add(task_id)
        return dict(found)

    def reap_if_no_beat(self) -> bool:
        """Reap expired leases while no beat is alive, so that no run stays in progress forever."""
        return not nodes.live(NodeKind.BEAT, database.now()).exists() and reaping.reap()

    def _is_stopping(self) -> bool:
        return shutdown.has_begun() or celery.is_closing(self._worker)

    def _queues(self) -> list[str]:
        return sorted(self._worker.app.amqp.queues.consume_from)

    def _requests(self) -> Iterator[Any]:
        return celery.held_requests(self._worker.consumer)

    def _kill(self, pid: int, task_ids: set[uuid.UUID]) -> None:
        # The process may have moved on to another task during the database query.
        for request in self._requests():
            if request.worker_pid == pid and messages.ledger_id(request.id) in task_ids:
                subprocesses.kill_descendants(pid, timeout=0)
                subprocesses.kill(pid)
                return

"""Calls the schedulers' start-up and shutdown hooks in a worker's main process."""

import threading

from django import db

from steadybeat.executors.scheduler.service import schedulers
from steadybeat.ledger.jobs import from_code
from steadybeat.ledger.models import Node


class SchedulerHooks:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._lock = threading.Lock()
        self._has_stopped = False

    def start_up(self) -> bool:
        """Returns whether there are any schedulers."""
        if not schedulers.list():
            return False
        for scheduler in schedulers:
            schedulers.start_up(scheduler.name)
        # The worker is about to fork, and its children must not share a connection that a hook has opened.
        db.connections.close_all()
        return True

    def shut_down(self) -> None:
        with self._lock:
            self._has_stopped = True
            for scheduler in reversed(schedulers.list()):
                schedulers.shut_down(scheduler.name)

    def follow_removals(self) -> None:
        """Shut down a scheduler that any process has removed, and start it again if a beat declares it again."""
        if self._node.started_at is None:
            return  # The worker has not reached the database yet.
        removed = from_code.removed_since(self._node.started_at)
        with self._lock:
            for scheduler in () if self._has_stopped else schedulers:
                (schedulers.shut_down if scheduler.name in removed else schedulers.start_up)(scheduler.name)

"""When a process stops claiming enqueued runs, so that it becomes free for other work.

Stopping costs a round through the broker, and a group's room is wasted until its last run has ended. So the process
goes on unless the ledger shows that other work waits. For work that the ledger cannot show, such as a project's own
Celery tasks, it also stops after a while: sooner if it has lately had such a task, and later if its runs are long.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from django import db

from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import waiting_work
from steadybeat.ledger.enqueued.rotation import LOOK_SECONDS
from steadybeat.ledger.models import Job, Run
from steadybeat.tasks.execution.isolation import scope

SLICE_SECONDS = 0.2
"""For this long, a process takes enqueued runs although messages wait."""
LONG_SLICE_SECONDS = 1
"""For a process that has had no plain task for `QUIET_SECONDS`."""
QUIET_SECONDS = 60
RUN_LENGTHS = 4
SHARE_OF_TIME_LIMIT = 0.1
"""Celery's time limits count from the start of the group, and later runs must not lose much of their time."""


_worker_time_limits: list[float | None] = []


def note_time_limits(worker: Any) -> None:
    """Call in the main process. A task cannot see the limits that were given on the command line."""
    _worker_time_limits[:] = [worker.time_limit, worker.soft_time_limit]


class Slice:
    def __init__(self, task: Any, queue_of: Callable[[Job], str | None]) -> None:
        """`queue_of` gives None for a job that this worker cannot execute."""
        time_limit = min(filter(None, [task.time_limit, task.soft_time_limit, *_worker_time_limits]), default=math.inf)
        self.may_have_time_limit = time_limit < math.inf or not _worker_time_limits
        """A spawned process does not know its worker's limits."""
        self._began = time.monotonic()
        self._length = LONG_SLICE_SECONDS if scope.seconds_without_plain_task() > QUIET_SECONDS else SLICE_SECONDS
        self._limit = max(SLICE_SECONDS, SHARE_OF_TIME_LIMIT * time_limit)
        self._queue_of = queue_of
        self._others_wait = False
        self._look_again_at = self._began + LOOK_SECONDS

    def goes_on_after(self, run: Run) -> bool:
        """For a process that takes one run at a time, and so gives the other jobs of its queue their turns itself."""
        return time.monotonic() - self._began < SLICE_SECONDS or self._goes_on(run, self._length, is_group=False)

    def group_goes_on(self, first: Run, longest_run: float) -> bool:
        """`longest_run` includes the runs in hand, so claiming resumes while one slow run keeps the process busy."""
        return self._goes_on(first, max(self._length, RUN_LENGTHS * longest_run), is_group=True)

    def _goes_on(self, run: Run, length: float, *, is_group: bool) -> bool:
        now = time.monotonic()
        elapsed = now - self._began
        if elapsed >= min(self._limit, length):
            return False
        if now >= self._look_again_at:
            is_overtime = elapsed >= SLICE_SECONDS
            try:
                with database.own_connection():
                    self._others_wait = self._look(run, is_overtime=is_overtime, is_group=is_group)
            except db.Error:
                return False
            pause = max(2 * LOOK_SECONDS if is_overtime else LOOK_SECONDS, 20 * (time.monotonic() - now))
            self._look_again_at = now + pause if is_overtime else min(now + pause, self._began + SLICE_SECONDS)
        return not self._others_wait

    def _look(self, run: Run, *, is_overtime: bool, is_group: bool) -> bool:
        queues = [run.queue]
        if is_overtime and (worker := nodes.worker_named(run.worker)):
            queues = worker.queues
            adopted_job = run.job_id if is_group else 0  # A group takes its job's released runs itself.
            if worker.stopping_since or run.queue not in queues or waiting_work.has_messages(queues, adopted_job):
                return True
        return waiting_work.has_other_job(run.job_id, lambda job: self._queue_of(job) in queues)

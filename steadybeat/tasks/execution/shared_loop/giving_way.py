"""When a group stops claiming, so that its process becomes free for other work.

A process is free only once its last run has ended, and until then its room is wasted. So it goes on claiming unless
the ledger shows that other work waits. For work that the ledger cannot show, such as a project's own Celery tasks, it
also stops after a few times the length of its longest run, which wastes a small share of its time.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from steadybeat.ledger import nodes
from steadybeat.ledger.enqueued import waiting_work
from steadybeat.ledger.enqueued.rotation import LOOK_SECONDS
from steadybeat.ledger.models import Job
from steadybeat.ledger.runs.claiming import Claim

SLICE_SECONDS = 0.2
"""For this long, a process takes enqueued runs although messages wait."""
RUN_LENGTHS = 4
SHARE_OF_TIME_LIMIT = 0.1
"""Celery's time limits count from the start of the group, and later runs must not lose much of their time."""


_worker_time_limits: list[float | None] = []


def note_time_limits(worker: Any) -> None:
    """Call in the main process. A task cannot see the limits that were given on the command line."""
    _worker_time_limits[:] = [worker.time_limit, worker.soft_time_limit]


class Slice:
    def __init__(self, task: Any, first: Claim, began: float, queue_of: Callable[[Job], str | None]) -> None:
        """`queue_of` gives None for a job that this worker cannot execute."""
        time_limit = min(filter(None, [task.time_limit, task.soft_time_limit, *_worker_time_limits]), default=math.inf)
        self._first = first
        self._began = began
        self._limit = max(SLICE_SECONDS, SHARE_OF_TIME_LIMIT * time_limit)
        self._queue_of = queue_of
        self._others_wait = False
        self._look_again_at = time.monotonic() + LOOK_SECONDS

    def goes_on(self, longest_run: float) -> bool:
        """`longest_run` includes the runs in hand, so claiming resumes while one slow run keeps the process busy."""
        now = time.monotonic()
        elapsed = now - self._began
        if elapsed >= min(self._limit, max(SLICE_SECONDS, RUN_LENGTHS * longest_run)):
            return False
        if now >= self._look_again_at:
            self._others_wait = self._look(is_overtime=elapsed >= SLICE_SECONDS)
            self._look_again_at = now + max(LOOK_SECONDS, 20 * (time.monotonic() - now))
        return not self._others_wait

    def _look(self, *, is_overtime: bool) -> bool:
        run = self._first.run
        queues = [run.queue]
        if is_overtime and (worker := nodes.worker_named(run.worker)):
            queues = worker.queues
            if worker.stopping_since or run.queue not in queues or waiting_work.has_messages(queues, run.job_id):
                return True
        return waiting_work.has_other_job(run.job_id, lambda job: self._queue_of(job) in queues)

"""Passes several short runs to a pool process at once, since passing one costs as much as executing it.

The process's side is `execution.batch`. Celery learns that a task has started or succeeded when its batch ends or is
overdue. Its message is acknowledged only then, which is safe because the ledger drops one that has started before.
A project may also have workers without Steadybeat, which would not. So the process itself acknowledges each of a
project's plain tasks before it starts. Only Redis allows that, and on other brokers they go one by one.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from steadybeat.config.mode import is_standalone
from steadybeat.tasks.broker import messages
from steadybeat.tasks.compat import celery, pools
from steadybeat.tasks.execution import batch, follow_on
from steadybeat.tasks.plain import identity

SECONDS = 0.04
"""After this long a batch starts no further task."""
LATE_SECONDS = 0.1
"""A task that starts this long after its batch, as one claimed ahead may, gets time limits of its own."""
MIN_TIME_LIMIT = 10
"""Celery's time limits count from the start of a batch, so a task with a shorter one goes alone."""
MAX_FOLLOWERS = 32
MAX_CHANNELS = 32


class _Batch:
    """One job of the pool, whose callbacks go to the request that its process has reached."""

    def __init__(self, first: Any, followers: Sequence[Any], channel: batch.Channel) -> None:
        self.first = first
        self.current = first
        self.followers = deque(followers)
        self.channel = channel
        self.began = time.monotonic()
        self.offered = len(followers)
        self.ended_tasks = 0


class Batches:
    """The batches that are in the pool. Only for the thread of the event loop."""

    def __init__(
        self,
        worker: Any,
        *,
        put_back: Callable[[Sequence[Any], float], None],
        on_advance: Callable[[Any, Sequence[Any]], None],
    ) -> None:
        """`put_back` gets requests that have not started, and since when they have waited.

        `on_advance` gets a request that has ended, and those that its process has started since.
        """
        self.size = 1
        """How many followers the next batch may have: a few more than the last one had time for."""
        self.pool_can_acknowledge = False
        self._worker = worker
        self._put_back = put_back
        self._on_advance = on_advance
        self._open: list[_Batch] = []
        # A process must inherit the channels. One that is replaced by use must be counted or measured after each task.
        forks = "prefork" in worker.pool_cls.__module__ and pools.pool_forks(worker)
        self._are_possible = forks and not (worker.max_tasks_per_child or worker.max_memory_per_child)
        count = min(worker.concurrency, MAX_CHANNELS) if self._are_possible else 0
        self._free_channels = [batch.Channel(partial(follow_on.acknowledge, worker.app)) for _ in range(count)]

    def may_lead(self, request: Any) -> bool:
        if not (self._are_possible and self._may_be_batched(request)):
            return False
        return all(limit >= MIN_TIME_LIMIT for limit in self._time_limits(request) if limit)

    def may_follow(self, request: Any, first: Any) -> bool:
        return self._may_be_batched(request) and self._time_limits(request) == self._time_limits(first)

    def has_room(self) -> bool:
        return bool(self._free_channels)

    def count_followers(self) -> int:
        return sum(len(each.followers) for each in self._open)

    def open(
        self, first: Any, followers: Sequence[Any], trace: Any, on_result: Callable[[Any, Any], None]
    ) -> dict[str, Any]:
        """Returns the arguments of the pool's `apply_async` that differ from those for the first request alone."""
        new = _Batch(first, followers, self._free_channels.pop())
        self._open.append(new)
        new.channel.give_tickets(len(followers))
        tasks = [celery.tracer_arguments(each, is_empty=each.type == messages.RUN_TASK) for each in (first, *followers)]
        tags = [None, *(each.message.delivery_tag if _could_run_again(each) else None for each in followers)]
        return {
            "target": batch.execute,
            "args": (trace, tasks, tags, new.channel.number, new.began + SECONDS),
            "callback": lambda result: on_result(self._close(new), result),
            "error_callback": lambda error: self._close(new).on_failure(error),
            "timeout_callback": partial(self._on_timeout, new),
        }

    def take_back(self, *, older_than: float = 0) -> None:
        """Put back the requests that have not started, and tell Celery of those that have."""
        for each in reversed(self._open):
            if each.followers and time.monotonic() - each.began >= older_than:
                self._put_back(self._take_unstarted(each), each.began)
                self._catch_up(each)

    def drop_abandoned(self) -> None:
        """No result arrives for a task that was killed or revoked, or that the pool has discarded."""
        for each in [each for each in self._open if not celery.is_held(each.current)]:
            self._close(each)

    def _close(self, ended: _Batch) -> Any:
        """Returns the last request that it has started."""
        if ended in self._open:
            unstarted = self._take_unstarted(ended)
            self._catch_up(ended)
            self._put_back([*ended.followers, *unstarted], ended.began)
            self._open.remove(ended)
            self._free_channels.append(ended.channel)
            size = min(ended.ended_tasks * 5 // 4 + 2, MAX_FOLLOWERS)
            self.size = max(size, self.size) if ended.ended_tasks == ended.offered else size
        return ended.current

    def _on_timeout(self, overdue: _Batch, soft: bool, timeout: float) -> None:
        if overdue in self._open:
            self._catch_up(overdue)
        overdue.current.on_timeout(soft, timeout)

    def _take_unstarted(self, of: _Batch) -> list[Any]:
        count = of.channel.take_tickets(len(of.followers)) if of.followers else 0
        return [of.followers.pop() for _ in range(count)][::-1]

    def _catch_up(self, behind: _Batch) -> None:
        known = behind.current
        if not known.worker_pid:  # The pool's notice of the start has not been read yet.
            return
        started = []
        for ended in behind.channel.reports():
            # Any other is from an earlier batch, whose process was given up but is still alive.
            if ended.task_id == behind.current.id and behind.followers:
                previous = behind.current
                behind.current = behind.followers.popleft()
                started.append(behind.current)
                celery.call_as_the_pool_does(previous.on_success, ended.result)
                celery.call_as_the_pool_does(behind.current.on_accepted, known.worker_pid, ended.at)
                if ended.at - behind.began > LATE_SECONDS:
                    celery.restart_time_limits(behind.first)
        if started:
            behind.ended_tasks += len(started)
            self._on_advance(known, started)

    def _time_limits(self, request: Any) -> tuple[float | None, float | None]:
        hard, soft = request.time_limits
        task = request.task
        worker = self._worker
        return hard or task.time_limit or worker.time_limit, soft or task.soft_time_limit or worker.soft_time_limit

    def _may_be_batched(self, request: Any) -> bool:
        """Not a hint or a part, after which a process goes on with more, nor a task that is acknowledged late."""
        headers = request.request_dict
        is_awaited = identity.is_recorded(headers) and headers.get(identity.AWAITED_HEADER)
        is_safe = self.pool_can_acknowledge or not _could_run_again(request)
        is_one_run = request.type == messages.RUN_TASK or (is_awaited and is_safe)
        return bool(is_one_run) and not request.task.acks_late and celery.has_stock_request(request.task)


def _could_run_again(request: Any) -> bool:
    """Whether a second delivery could reach a worker that would not ask the ledger."""
    return request.type != messages.RUN_TASK and not is_standalone()

"""Passes a worker's requests to its pool, and keeps runs from waiting in a worker that cannot start them.

Requests wait here and not in the pool, so that they can still be requeued. While its runs are short, a worker
prefetches as Celery normally does. Otherwise it stops consuming as soon as a run takes its last free process, and
requeues the runs that it has not started. A host project's own tasks stay prefetched, as Celery would keep them.
Short runs that have to wait go to the pool in `batches`.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Any

from steadybeat.tasks.broker import connection, messages
from steadybeat.tasks.compat import celery
from steadybeat.tasks.plain import identity
from steadybeat.tasks.worker import shutdown
from steadybeat.tasks.worker.intake import batches, connection_check, heartbeat_watch, subscriptions
from steadybeat.tasks.worker.intake.subscriptions import Subscription
from steadybeat.tasks.worker.intake.waking import Waker

logger = logging.getLogger(__name__)

SHORT_SECONDS = 0.1
"""A run that takes less than this is short. A run that waits this long in a full worker is requeued."""
BACKLOG = 4
"""With this many requests waiting, also in batches, or its whole prefetch count, a worker fetches many at once."""


class Dispatcher:
    """Every method except `_on_result` runs on the event loop's thread."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._has_heartbeat = partial(heartbeat_watch.is_healthy, consumer.controller)
        self._execute = consumer.on_task_request
        self._apply = consumer.pool.apply_async
        self._loop_thread = 0
        self._waker = Waker(consumer.hub)
        self._subscription: Subscription | None = None
        self._timer: Any = None
        # Requests, each with the time at which it arrived or went to the pool.
        self._waiting: dict[Any, float] = {}
        self._started: dict[Any, float] = {}
        self._left: list[Any] = []
        self._checks: set[object] = set()
        self._batches = batches.Batches(consumer.controller, put_back=self._put_first, on_advance=self._on_advance)
        self._is_fetching = False
        self._short_in_a_row = 0
        self._expects_runs = False
        """While False, the worker consumes as Celery normally does, until it receives a run."""
        self._is_stopping = False
        consumer.on_task_request = self._receive
        consumer.pool.apply_async = self._apply_and_track
        celery.before_each_revoke(self._batches.take_back)

    def connect(self) -> None:
        self._loop_thread = threading.get_ident()
        self._waker.connect()
        self._subscription = subscriptions.subscription_of(self._consumer.task_consumer)
        self._subscription.requeue_left(self._left)
        self._left.clear()
        self._subscription.prefetch_more(self._batches.count_followers)
        has_one_broker = connection.is_fully_supported(self._consumer.app)
        self._batches.pool_can_acknowledge = has_one_broker and self._subscription.others_can_acknowledge()
        self._is_fetching = False
        self._timer = self._consumer.hub.call_repeatedly(SHORT_SECONDS, self._on_timer)

    def disconnect(self) -> None:
        """Called when the connection is lost. The broker redelivers every message that was not acknowledged."""
        if self._timer:
            self._timer.cancel()
        self._batches.take_back()
        if not self._is_stopping:
            self._subscription = None
            self._checks.clear()
            self._left += [each.message for each in self._waiting if _is_a_run(each) and not each.acknowledged]
            self._waiting = {request: since for request, since in self._waiting.items() if request.acknowledged}
            for request in self._waiting:
                celery.reserve(request)

    def stop(self) -> None:
        """Requeue every request that has not started. Celery would hold them until the last running task has ended."""
        self._is_stopping = True
        self._batches.take_back()
        if not self._subscription or shutdown.is_cold():
            return
        try:
            self._subscription.end()
            held = [request for request in self._started if _is_a_run(request) and not request.time_start]
            held += [*self._waiting, *celery.take_deferred_requests(self._consumer)]
            self._started.clear()
            self._requeue(self._subscription, [*dict.fromkeys(held)])
        except self._consumer.connection_errors + self._consumer.channel_errors as error:
            logger.warning("Cannot return the reserved messages to the broker: %r", error)

    def _receive(self, request: Any) -> None:
        self._waiting[request] = time.monotonic()
        self._expects_runs = _is_a_run(request)
        self._advance()
        unstarted = len(self._waiting) + self._batches.count_followers()
        has_backlog = unstarted and unstarted >= min(BACKLOG, self._consumer.initial_prefetch_count)
        if has_backlog and not self._is_fetching and self._may_lead_a_batch(request):
            self._is_fetching = True
            self._consumer.hub.call_later(0, self._fetch_a_batch, request.delivery_info["routing_key"])

    def _fetch_a_batch(self, queue: str) -> None:
        """Only after a delivery, so that the worker's queues keep their turns."""
        try:
            if self._subscription and not self._subscription.is_paused and self._may_start():
                self._subscription.fetch_runs(queue, self._batches.size)
        finally:
            self._is_fetching = False

    def _advance(self) -> None:
        self._start_waiting()
        if self._free_capacity() > 0:
            self._batches.take_back()
            self._start_waiting()
        if self._subscription and not self._is_stopping:
            is_wanted = self._wants_messages()
            if is_wanted == self._subscription.is_paused or (self._waiting and not is_wanted):
                # Deferred, because this may be called in the middle of handling a delivery or a result.
                self._consumer.hub.call_later(0, self._pause_or_resume)

    def _on_timer(self) -> None:
        self._batches.take_back(older_than=batches.SECONDS)
        self._batches.drop_abandoned()
        # Drop the tasks that were killed or revoked, since no result arrives for them.
        self._started = {request: since for request, since in self._started.items() if celery.is_held(request)}
        self._start_waiting()
        cutoff = time.monotonic() - SHORT_SECONDS
        is_stuck = self._free_capacity() <= 0 and all(since < cutoff for since in self._started.values())
        if is_stuck or any(since < cutoff and _is_a_run(request) for request, since in self._waiting.items()):
            self._short_in_a_row = 0
        elif self._free_capacity() > 0 and self._has_heartbeat():
            self._expects_runs = False  # So that a host's own tasks are still consumed if the database fails now.
        self._pause_or_resume()

    def _pause_or_resume(self) -> None:
        if not (subscription := self._subscription) or self._is_stopping:
            return
        if subscription.is_paused and self._wants_messages() and not self._prefetches():
            subscription.fetch(self._free_capacity())
        if self._wants_messages():
            subscription.resume()
        else:
            subscription.pause()
            runs = [request for request in self._waiting if _is_a_run(request)]
            self._requeue(subscription, [request for request in runs if subscription.is_shared(request.message)])
            self._expects_runs = True

    def _wants_messages(self) -> bool:
        if not self._expects_runs and not any(map(_is_a_run, self._waiting)):
            return True
        return self._has_heartbeat() and (self._prefetches() or self._free_capacity() > 0)

    def _prefetches(self) -> bool:
        # Prefetch only after a whole prefetch count of short runs, so that one message is not requeued repeatedly.
        return bool(self._short_in_a_row > self._consumer.initial_prefetch_count)

    def _free_capacity(self) -> int:
        autoscaler = getattr(self._consumer.controller, "autoscaler", None)
        capacity: int = autoscaler.max_concurrency if autoscaler else self._consumer.pool.num_processes
        return capacity - len(self._started) - len(self._checks)

    def _start_waiting(self) -> None:
        while self._waiting and self._free_capacity() > 0 and self._may_start():
            startable = (request for request in self._waiting if self._has_heartbeat() or not _is_a_run(request))
            if (request := next(startable, None)) is None:
                return
            del self._waiting[request]
            self._started[request] = time.monotonic()
            if _is_a_run(request):
                connection_check.request_check(request)
            self._execute(request)
            if not celery.is_held(request):  # It was revoked, or has expired.
                self._started.pop(request, None)

    def _may_start(self) -> bool:
        return not (self._is_stopping or shutdown.has_begun())

    def _requeue(self, subscription: Subscription, requests: list[Any]) -> None:
        subscription.requeue(requests)
        for request in requests:
            self._waiting.pop(request, None)
            celery.forget(request)

    def _apply_and_track(self, target: Any, *args: Any, callback: Any = None, **options: Any) -> Any:
        if (request := getattr(callback, "__self__", None)) in self._started:
            if followers := self._take_followers(request):
                return self._apply(**options | self._batches.open(request, followers, target, self._on_result))
            callback = partial(self._on_result, request)
        return self._apply(target, *args, callback=callback, **options)

    def _may_lead_a_batch(self, request: Any) -> bool:
        return self._prefetches() and self._batches.may_lead(request)

    def _take_followers(self, first: Any) -> list[Any]:
        """The runs at the front, less the share of the processes that are still free."""
        if not (self._waiting and self._batches.has_room() and self._may_lead_a_batch(first)):
            return []
        count = min(self._batches.size, len(self._waiting) // (max(self._free_capacity(), 0) + 1))
        runs = [*takewhile(lambda each: self._batches.may_follow(each, first), islice(self._waiting, count))]
        for request in runs:
            del self._waiting[request]
        return [request for request in runs if not celery.is_dropped_as_revoked(request)]

    def _on_advance(self, ended: Any, started: Sequence[Any]) -> None:
        if ended in self._started:
            self._started[started[-1]] = self._started.pop(ended)
        if self._subscription:
            self._subscription.expect_acknowledgements(started)

    def _put_first(self, requests: Sequence[Any], since: float) -> None:
        if requests:
            self._waiting = dict.fromkeys(requests, since) | self._waiting

    def _on_result(self, request: Any, result: Any) -> None:
        if connection_check.has_failed(result):
            self._call_on_loop(self._take_back, request)
            return
        try:
            request.on_success(result)
        finally:
            self._call_on_loop(self._on_finished, request)

    def _call_on_loop(self, method: Callable[..., None], *args: Any) -> None:
        if threading.get_ident() == self._loop_thread:
            method(*args)
        else:
            self._waker.call_soon(method, *args)

    def _on_finished(self, request: Any) -> None:
        if (since := self._started.pop(request, None)) is not None:
            self._short_in_a_row = self._short_in_a_row + 1 if time.monotonic() - since < SHORT_SECONDS else 0
        self._batches.take_back(older_than=batches.SECONDS)
        self._advance()

    def _take_back(self, request: Any) -> None:
        """The request's process has no database connection, so put the request first in line for another process."""
        self._started.pop(request, None)
        celery.mark_as_not_started(request)
        self._put_first([request], time.monotonic())
        self._short_in_a_row = 0
        self._check_idle_processes()
        self._advance()

    def _check_idle_processes(self) -> None:
        """Submit one connection check for each idle process, since the pool cannot be given a particular process.

        A process that fails its check stays busy for a while, so that it gets no run.
        """
        idle = self._consumer.pool.num_processes - len(self._started) - len(self._checks)
        for _ in range(idle if self._may_start() else 0):
            self._checks.add(check := object())
            on_end = partial(self._call_on_loop, self._end_check, check)
            self._apply(connection_check.occupy_unless_connected, (), {}, callback=on_end, error_callback=on_end)

    def _end_check(self, check: object, is_connected: object) -> None:
        self._checks.discard(check)
        if is_connected is False:
            self._check_idle_processes()
        self._advance()


def _is_a_run(request: Any) -> bool:
    return request.type in messages.OWN_TASKS or identity.is_recorded(request.request_dict)

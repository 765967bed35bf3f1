"""A `concurrent.futures.Future` that can be chained, combined and awaited."""

import asyncio
import concurrent.futures
import itertools
import logging
import math
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Generator, Iterable
from concurrent.futures import CancelledError, InvalidStateError
from contextlib import suppress
from typing import Any, ClassVar, TypeVar, overload

from asgiref.sync import sync_to_async

from steadybeat.executors.context import RunContext
from steadybeat.executors.ownership import active_run, copy_run_context

logger = logging.getLogger("steadybeat.pools")
T = TypeVar("T")
U = TypeVar("U")
Futures = concurrent.futures.Future[T] | Iterable[concurrent.futures.Future[T]]

# In Celery's threads pool a body cannot be interrupted while it blocks, so long waits are split into short ones.
_WAIT_SLICE_SECONDS = 0.2


class DeadlockError(RuntimeError):
    """Raised instead of waiting for a future where the wait could block the very work that it is waiting for."""


class RunFailedError(Exception):
    """Raised by the future of `run_job` when the run ends with any status other than `succeeded`."""

    def __init__(self, run: dict[str, Any]) -> None:
        super().__init__(run)
        self.run = run
        """The run's last attempt, as a dict in the format of `steadybeat runs --json`."""

    def __str__(self) -> str:
        return ": ".join(filter(None, [f'job "{self.run["job"]}" ended as {self.run["status"]}', self.run["reason"]]))


class _ThisThread(threading.local):
    runs_event_loop = False


this_thread = _ThisThread()


class Future(concurrent.futures.Future[T]):
    """The result of a call that may not have ended yet.

    It is a `concurrent.futures.Future` that can also be awaited, and chained with `then` and `exceptionally`. A failure
    that is never retrieved is logged when the future is garbage-collected.
    """

    _submit: ClassVar[Callable[[Callable[[Any], Any], Any], "Future[Any]"]]
    stand_in_worker: ClassVar[Callable[["Future[Any]", float | None], None] | None] = None
    """Set in Django's tests, which have no worker. It executes runs until the future ends, or for a timeout."""

    @classmethod
    def submit_chained_calls_with(cls, submit: Callable[[Callable[[Any], Any], Any], "Future[Any]"]) -> None:
        """Set how the functions given to `then` and `exceptionally` are run, since futures do not know about pools."""
        cls._submit = submit

    def __init__(self, *, needs_worker: bool = False) -> None:
        super().__init__()
        self.needs_worker = needs_worker
        """Whether this future depends, directly or indirectly, on a run on the cluster."""
        self._run = active_run()
        self._unretrieved_error: BaseException | None = None
        self.add_done_callback(_notify_waiters_if_cancelled)

    def get(self, timeout: float | None = None) -> T:
        """Wait for the call to end, and return its result or raise its exception.

        Raises TimeoutError after `timeout` seconds, which leaves the call running. In a coroutine of a virtual pool,
        use `await` instead: blocking there raises DeadlockError.
        """
        return self.result(timeout)

    def result(self, timeout: float | None = None) -> T:
        self._wait(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception()

    def __await__(self) -> Generator[Any, None, T]:
        self._check_not_blocking_a_worker()
        if work := self._stand_in():
            yield from sync_to_async(work)(self, None).__await__()
        return (yield from asyncio.wrap_future(self).__await__())

    @overload
    def then(self, function: Callable[[T], Awaitable[U]]) -> "Future[U]": ...
    @overload
    def then(self, function: Callable[[T], U]) -> "Future[U]": ...
    def then(self, function: Callable[[T], Any]) -> "Future[Any]":
        """Return a future for `function(result)`, which is called in the default pool once this future succeeds.

        `function` may be `async` or return a future. If this future fails or is cancelled, the new one ends in the same
        way, and `function` is not called.
        """
        return self._chained(function, on_failure=False)

    @overload
    def exceptionally(self, function: Callable[[BaseException], Awaitable[U]]) -> "Future[T | U]": ...
    @overload
    def exceptionally(self, function: Callable[[BaseException], U]) -> "Future[T | U]": ...
    def exceptionally(self, function: Callable[[BaseException], Any]) -> "Future[Any]":
        """Return a future for this future's result or, if it fails, for `function(error)`.

        `function` is called in the default pool. It may be `async` or return a future.
        """
        return self._chained(function, on_failure=True)

    def begin(self) -> bool:
        """Mark the future as running. Returns False if it has been cancelled."""
        with self._condition:
            return not self.cancelled() and self.set_running_or_notify_cancel()

    def succeed(self, result: T) -> None:
        """Set the result. Like `fail` and `adopt`, this does nothing if the future has already ended."""
        with suppress(InvalidStateError):
            self.set_result(result)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, StopIteration):  # asyncio cannot propagate it, so an `await` would hang.
            cause = error
            error = RuntimeError("the call raised StopIteration")
            error.__cause__ = cause
        with self._condition:
            if not self.done():
                self._unretrieved_error = error
        with suppress(InvalidStateError):
            self.set_exception(error)

    def adopt(self, ended: concurrent.futures.Future[T]) -> None:
        """Copy the result, exception or cancellation of a future that has ended."""
        if ended.cancelled():
            self.cancel()
        elif (error := ended.exception()) is not None:
            self.fail(error)
        else:
            self.succeed(ended.result())

    def follow(self, other: concurrent.futures.Future[T]) -> None:
        """Copy the outcome of `other` when it ends. Cancelling this future cancels `other`."""
        other.add_done_callback(self.adopt)
        self.add_done_callback(lambda _: other.cancel())

    def _chained(self, function: Callable[[Any], Any], *, on_failure: bool) -> "Future[Any]":
        following: Future[Any] = Future(needs_worker=self.needs_worker)
        context = copy_run_context()

        def run_next(_: object) -> None:
            if self.cancelled() or (self.exception() is not None) != on_failure:
                following.adopt(self)
            elif not following.cancelled():
                argument = self.exception() if on_failure else self.result()
                # Not called here: this thread may be an event loop, or the one that polls for every `run_job`.
                following.follow(context.run(Future._submit, function, argument))

        self.add_done_callback(run_next)
        return following

    def _wait(self, timeout: float | None) -> None:
        self._check_not_blocking_a_worker()
        if this_thread.runs_event_loop and not self.done():
            raise DeadlockError("get() would stop every coroutine of this pool; await the future instead")
        if work := self._stand_in():
            work(self, timeout)
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self.done():
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"the future had not ended after {timeout} s")
            with suppress(TimeoutError, CancelledError):
                super().exception(min(left, _WAIT_SLICE_SECONDS))
        self._unretrieved_error = None

    def _stand_in(self) -> "Callable[[Future[Any], float | None], None] | None":
        return Future.stand_in_worker if self.needs_worker and not self.done() else None

    def _check_not_blocking_a_worker(self) -> None:
        if self.needs_worker and not self.done() and active_run():
            raise DeadlockError(
                "waiting for run_job or an enqueued run inside a run holds a worker that the other job may need, "
                "which can deadlock the pool; spread the work with run.map and gather it in reduce"
            )

    def __del__(self) -> None:
        if self._unretrieved_error is not None:
            report_failure("A call failed, and nothing asked for its result", self._unretrieved_error, self._run)


def all_of(*futures: Futures[T]) -> Future[list[T]]:
    """Return a future for the list of all these futures' results, in order. Also takes iterables of futures.

    It ends when all of them have ended. If any failed or was cancelled, it ends like the first of those in the list.
    """
    members = _flattened(futures)
    combined: Future[list[T]] = _depending_on(members)
    ended = itertools.count(1)

    def gather(_: object) -> None:
        if next(ended) < len(members):
            return
        if unsuccessful := [member for member in members if not _has_succeeded(member)]:
            combined.adopt(unsuccessful[0])
        else:
            combined.succeed([member.result() for member in members])

    for member in members:
        member.add_done_callback(gather)
    if not members:
        combined.succeed([])
    return combined


def any_of(*futures: Futures[T]) -> Future[T]:
    """Return a future with the outcome of whichever of these futures ends first. Also takes iterables of futures.

    That outcome may be a failure. The other futures keep running.
    """
    if not (members := _flattened(futures)):
        raise ValueError("any_of needs at least one future")
    combined: Future[T] = _depending_on(members)
    for member in members:
        member.add_done_callback(combined.adopt)
    return combined


def _flattened(given: Iterable[Futures[Any]]) -> list[concurrent.futures.Future[Any]]:
    members = [member for item in given for member in (item if isinstance(item, Iterable) else [item])]
    for member in members:
        if not isinstance(member, concurrent.futures.Future):
            raise TypeError(f"only futures can be combined, not a {type(member).__name__}; get one from run_async")
    return members


def _depending_on(members: list[concurrent.futures.Future[Any]]) -> Future[Any]:
    return Future(needs_worker=any(isinstance(one, Future) and one.needs_worker and not one.done() for one in members))


def _has_succeeded(future: concurrent.futures.Future[Any]) -> bool:
    return not future.cancelled() and future.exception() is None


def report_failure(what: str, error: BaseException, run: RunContext | None) -> None:
    """Log a failure that no caller will see, also to the log of its run if it has one."""
    text = f"{what}:\n{''.join(traceback.format_exception(error)).rstrip()}"
    if run:
        run.note(text, logging.ERROR)
    logger.error("%s", run.mask(text) if run else text)


def _notify_waiters_if_cancelled(future: concurrent.futures.Future[Any]) -> None:
    # `concurrent.futures.wait` sees a cancellation only after this call, which a standard pool would make.
    if future.cancelled():
        future.set_running_or_notify_cancel()

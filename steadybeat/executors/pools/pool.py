"""The base class of pools, and what happens to them when the process forks or exits."""

import atexit
import concurrent.futures
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakSet

from steadybeat.executors.ownership import mark_thread_shared
from steadybeat.executors.pools.future import Future

T = TypeVar("T")

CLOSING_SECONDS = 5

_pools: WeakSet["Pool"] = WeakSet()
_inherited: list[dict[str, Any]] = []


class Pool(concurrent.futures.Executor, ABC):
    """Runs calls concurrently in this process. Make one with `virtual`, `fixed`, `cached` or `scheduled`.

    It is a `concurrent.futures.Executor`, so it also has `map` and works in a `with` statement. Its threads start on
    first use. After a fork the child's copy is empty, and when the process exits its calls get five seconds to end.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        """The call that made the pool, such as "fixed(4)"."""
        self.is_shut_down = False
        self._reset()
        _pools.add(self)

    def __repr__(self) -> str:
        return f"<{self.kind} pool>"

    @abstractmethod
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Call a plain or `async` function in the pool, and return a future for its result.

        Inside a run, what the call notes and logs goes to that run's log.
        """

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stop accepting calls, and cancel delayed calls that are not due yet.

        With `wait`, block until the remaining calls have ended. `cancel_futures` also cancels queued calls and running
        coroutines.
        """
        self._close(cancel_futures=cancel_futures)
        if wait:
            self._join(None)

    @abstractmethod
    def _reset(self) -> None:
        """Initialize the pool's state, with no threads and no calls. Also called in the child after a fork."""

    @abstractmethod
    def _close(self, *, cancel_futures: bool) -> None: ...

    @abstractmethod
    def _join(self, deadline: float | None) -> None: ...

    def _check_open(self) -> None:
        if self.is_shut_down:
            raise RuntimeError(f"this {self.kind} pool has been shut down")


def start_thread(target: Callable[[], None], kind: str) -> threading.Thread:
    def serve() -> None:
        mark_thread_shared()
        target()

    # A daemon, so that a call that hangs cannot keep its worker from stopping.
    thread = threading.Thread(target=serve, name=f"steadybeat-pool-{kind}", daemon=True)
    thread.start()
    return thread


def join(thread: threading.Thread, deadline: float | None) -> None:
    if thread is not threading.current_thread():
        thread.join(None if deadline is None else max(deadline - time.monotonic(), 0))


@atexit.register
def close_all() -> None:
    """Shut down every pool at exit. Calls get a few seconds to end, and cancelled coroutines one more to clean up."""
    pools = list(_pools)
    for cancel_futures, seconds in ((False, CLOSING_SECONDS), (True, 1)):
        deadline = time.monotonic() + seconds
        for pool in pools:
            pool._close(cancel_futures=cancel_futures)
        for pool in pools:
            pool._join(deadline)


def _after_fork() -> None:
    for pool in list(_pools):
        # Keep the inherited state alive. Garbage-collecting it would run the cleanup of the parent's coroutines in this
        # process, and close an event loop that the parent still uses.
        _inherited.append(dict(vars(pool)))
        pool._reset()


os.register_at_fork(after_in_child=_after_fork)

"""What all kinds of pool share: they start when first used, anew in each process, and close with it."""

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
    def __init__(self, kind: str) -> None:
        self.kind = kind
        """As it was asked for, such as "fixed(4)"."""
        self.is_shut_down = False
        self._start_afresh()
        _pools.add(self)

    def __repr__(self) -> str:
        return f"<{self.kind} pool>"

    @abstractmethod
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Call a plain or `async` function in the pool, on behalf of the caller's run."""

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls, and drop delayed ones. `cancel_futures` also drops waiting calls and coroutines."""
        self._close(cancel_futures=cancel_futures)
        if wait:
            self._join(None)

    @abstractmethod
    def _start_afresh(self) -> None:
        """Set up the state of a pool that has no threads."""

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
    """Shut down every pool of a process that is ending. Calls get a few seconds, and coroutines one more to unwind."""
    pools = list(_pools)
    for cancel_futures, seconds in ((False, CLOSING_SECONDS), (True, 1)):
        deadline = time.monotonic() + seconds
        for pool in pools:
            pool._close(cancel_futures=cancel_futures)
        for pool in pools:
            pool._join(deadline)


def _after_fork() -> None:
    for pool in list(_pools):
        # Collecting the parent's coroutines would run their cleanup here, and closing its loop would break it there.
        _inherited.append(dict(vars(pool)))
        pool._start_afresh()


os.register_at_fork(after_in_child=_after_fork)

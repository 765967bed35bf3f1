"""The virtual pool, which runs any number of coroutines on one event loop."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from steadybeat.executors.contract import awaited
from steadybeat.executors.ownership import as_coroutine_of_run, cancel_with_run, copy_run_context, mark_thread_shared
from steadybeat.executors.pools.future import Future, this_thread
from steadybeat.executors.pools.pool import Pool, join, start_thread
from steadybeat.executors.pools.threads import cached

T = TypeVar("T")


class VirtualPool(Pool):
    def __init__(self) -> None:
        # A plain function could block the event loop, so plain functions run on threads.
        self._threads = cached()
        super().__init__("virtual")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call: Callable[[], Any] = partial(fn, *args, **kwargs)
        future: Future[T] = Future()
        with self._lock:
            self._check_open()
            if not inspect.iscoroutinefunction(fn):
                # Submit it now rather than from the loop. If the process is exiting, the thread pool could be closed by
                # the time the loop got to it.
                on_a_thread = self._threads.call_after(0, call)
                future.add_done_callback(lambda _: on_a_thread.cancel())
                call = partial(_final_result, on_a_thread)
            self._started_loop().call_soon_threadsafe(self._create_task, future, call, context=copy_run_context())
        cancel_with_run(future)
        return future

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_thread: threading.Thread | None = None
        self._closing = asyncio.Event()
        self._tasks: dict[asyncio.Task[None], Future[Any]] = {}

    def _started_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            loop = asyncio.new_event_loop()
            loop.set_default_executor(ThreadPoolExecutor(initializer=mark_thread_shared))
            self._loop_thread = start_thread(partial(self._run_loop, loop), self.kind)
            self._loop = loop
        return self._loop

    def _run_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        this_thread.runs_event_loop = True
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self._until_drained())
        self._threads.shutdown()

    async def _until_drained(self) -> None:
        await self._closing.wait()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _create_task(self, future: Future[Any], call: Callable[[], Awaitable[Any]]) -> None:
        task = asyncio.create_task(_await_into(future, call))
        self._tasks[task] = future
        task.add_done_callback(self._tasks.pop)
        future.add_done_callback(lambda ended: self._on_loop(task.cancel) if ended.cancelled() else None)

    def _on_loop(self, callback: Callable[[], object]) -> None:
        if self._loop:
            with suppress(RuntimeError):  # The loop has closed, and its tasks have ended.
                self._loop.call_soon_threadsafe(callback)

    def _cancel_all(self) -> None:
        for future in list(self._tasks.values()):
            future.cancel()

    def _close(self, *, cancel_futures: bool) -> None:
        with self._lock:
            self.is_shut_down = True
        if cancel_futures:
            self._on_loop(self._cancel_all)
        self._on_loop(self._closing.set)

    def _join(self, deadline: float | None) -> None:
        if self._loop_thread:
            join(self._loop_thread, deadline)


async def _final_result(future: Future[Any]) -> Any:
    result = await future
    # A plain function may return an awaitable, as `lambda: fetch(url)` does.
    return await result if inspect.isawaitable(result) else awaited(result)


async def _await_into(future: Future[T], call: Callable[[], Awaitable[T]]) -> None:
    if future.cancelled():
        return
    try:
        with as_coroutine_of_run():
            result = await call()
    except asyncio.CancelledError:
        future.cancel()
    except BaseException as error:  # A SystemExit would otherwise stop the loop and every coroutine on it.
        future.fail(error)
        # The traceback refers to this frame. That cycle would delay logging a failure that is never retrieved.
        del future
    else:
        future.succeed(result)


def virtual() -> VirtualPool:
    """Make a pool that runs any number of coroutines on one event loop. This is the default kind.

    Plain functions run on up to 256 threads, so that they cannot block the loop.
    """
    return VirtualPool()

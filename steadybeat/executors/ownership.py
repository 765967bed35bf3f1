"""Which run the calling code works for, and which threads and calls a run has."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from steadybeat.executors.context import RunContext

current_run: ContextVar[RunContext | None] = ContextVar("steadybeat_run", default=None)
_is_shared: ContextVar[bool] = ContextVar("steadybeat_shared_thread", default=False)
_OWNER = "_steadybeat_run"

_open_calls: dict[RunContext, set[Future[Any]]] = {}
"""Of each run in progress."""
_coroutines: WeakKeyDictionary[RunContext, set[object]] = WeakKeyDictionary()


def active_run() -> RunContext | None:
    """The run on whose behalf the calling code executes. For a thread that a body left behind, that one has ended."""
    return current_run.get() or (None if _is_shared.get() else getattr(threading.current_thread(), _OWNER, None))


def has_runs_in_progress() -> bool:
    return bool(_open_calls)


def masked(text: str, run: RunContext | None) -> str:
    """Without the run's secrets, nor those of runs in progress: a thread or a process may be serving one of them."""
    if run in _open_calls:
        return run.mask(text)
    for each in filter(None, (run, *_open_calls)):
        text = each.mask(text)
    return text


def mark_thread_shared() -> None:
    """Say that this thread serves many runs, so that what it logs is not for the one that started it."""
    _is_shared.set(True)


def copy_run_context() -> Context:
    """The caller's context, bound for good to the caller's run or to none."""
    context = copy_context()
    context.run(current_run.set, active_run())
    context.run(mark_thread_shared)
    return context


@contextmanager
def attributed_to(run: RunContext | None) -> Iterator[None]:
    run_token, shared_token = current_run.set(run), _is_shared.set(True)
    try:
        yield
    finally:
        current_run.reset(run_token)
        _is_shared.reset(shared_token)


@contextmanager
def in_progress(run: RunContext) -> Iterator[None]:
    """May be nested."""
    is_outermost = run not in _open_calls
    _open_calls.setdefault(run, set())
    try:
        yield
    finally:
        if is_outermost:
            _open_calls.pop(run, None)


def cancel_with_run(future: Future[Any]) -> None:
    """Have the future cancelled if the active run is cancelled or times out."""
    if (run := active_run()) and (futures := _open_calls.get(run)) is not None:
        futures.add(future)
        future.add_done_callback(futures.discard)


def has_open_calls(run: RunContext) -> bool:
    return bool(_open_calls.get(run))


def cancel_calls(run: RunContext) -> None:
    for future in _open_calls.get(run, set()).copy():
        future.cancel()


@contextmanager
def as_coroutine_of_run() -> Iterator[None]:
    """A coroutine's future counts as cancelled before the coroutine has run its `finally` blocks."""
    coroutines = _coroutines.setdefault(run, set()) if (run := active_run()) else set()
    coroutines.add(this := object())
    try:
        yield
    finally:
        coroutines.discard(this)


def has_unwinding_coroutines(run: RunContext) -> bool:
    return bool(_coroutines.get(run))


def threads_of(run: RunContext) -> list[threading.Thread]:
    """Those that it started, other than for a pool. Not daemons, which libraries start at first use and keep."""
    return [thread for thread in threading.enumerate() if getattr(thread, _OWNER, None) is run and not thread.daemon]


@cache
def track_threads() -> None:
    """A thread inherits no context. From now on it knows the run that started it, and a pool's call its caller's."""
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_for_run(thread: threading.Thread) -> None:
        if run := active_run():
            setattr(thread, _OWNER, run)
        start(thread)

    @wraps(submit)
    def submit_for_run(pool: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (run := active_run()) is None:
            return submit(pool, fn, *args, **kwargs)

        def call() -> Any:
            with attributed_to(run):
                return fn(*args, **kwargs)

        with attributed_to(None):  # A thread that this starts may serve other runs too.
            future = submit(pool, call)
        cancel_with_run(future)
        return future

    threading.Thread.start = start_for_run  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_for_run  # type: ignore[method-assign, assignment]

"""Copies what a body writes with `logging` into its run's log."""

import logging
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from steadybeat.executors.context import RunContext

current_run: ContextVar[RunContext | None] = ContextVar("steadybeat_run", default=None)
_is_shared: ContextVar[bool] = ContextVar("steadybeat_shared_thread", default=False)
_open_futures: dict[RunContext, set[Future[Any]]] = {}


class _RunLogHandler(logging.Handler):
    # A thread that a body starts inherits no context. A run on the main thread has the process to itself.
    main_thread_run: RunContext | None = None

    def handle(self, record: logging.LogRecord) -> bool:
        run = active_run()
        if run is None or record.name.startswith("steadybeat."):
            return False
        try:
            text = self.format(record)
        except Exception:
            text = f"{record.msg!r} could not be formatted"
        if run.mask and (masked := run.mask(text)) != text:
            # The handlers after this one write to the process's own log.
            record.msg, record.args, record.exc_info, record.exc_text = masked, None, None, None
        run.note(text, record.levelno)
        return True


_handler = _RunLogHandler()


def active_run() -> RunContext | None:
    """The run on whose behalf the calling code executes."""
    return current_run.get() or (None if _is_shared.get() else _handler.main_thread_run)


def outlive_runs() -> None:
    """Say that this thread serves many runs, so that what it logs is not the main thread's by default."""
    _is_shared.set(True)


def carried_context() -> Context:
    """The caller's context, bound for good to the caller's run or to none."""
    context = copy_context()
    context.run(current_run.set, active_run())
    context.run(outlive_runs)
    return context


def cancel_with_run(future: Future[Any]) -> None:
    """Have the future cancelled if the active run is cancelled or times out."""
    if (run := active_run()) and (futures := _open_futures.get(run)) is not None:
        futures.add(future)
        future.add_done_callback(futures.discard)


@contextmanager
def capturing(run: RunContext) -> Iterator[None]:
    root = logging.getLogger()
    # Celery replaces the root logger's handlers when it sets up a process.
    if _handler not in root.handlers:
        root.handlers = [_handler, *root.handlers]
    token = current_run.set(run)
    outer = _handler.main_thread_run
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread:
        _handler.main_thread_run = run
    futures = _open_futures.setdefault(run, set())
    try:
        yield
    finally:
        with suppress(Exception):  # An unfinished line belongs to this run, and only this run can mask it.
            sys.stdout.flush()
        _open_futures.pop(run, None)
        current_run.reset(token)
        if on_main_thread:
            _handler.main_thread_run = outer
        if futures and run.cancelled:
            for future in futures.copy():
                future.cancel()

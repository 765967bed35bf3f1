"""Copies what a body writes with `logging` into its run's log."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from steadybeat.executors.context import RunContext

current_run: ContextVar[RunContext | None] = ContextVar("steadybeat_run", default=None)


class _RunLogHandler(logging.Handler):
    # A thread that a body starts inherits no context. A run on the main thread has the process to itself.
    main_thread_run: RunContext | None = None

    def handle(self, record: logging.LogRecord) -> bool:
        run = current_run.get() or self.main_thread_run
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
    try:
        yield
    finally:
        current_run.reset(token)
        if on_main_thread:
            _handler.main_thread_run = outer

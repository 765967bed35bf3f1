"""Copies what a body writes with `logging` into its run's log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

from steadybeat.executors import ownership
from steadybeat.executors.context import RunContext

_NOT_OF_BODIES = ("steadybeat.", "celery.app.trace")
_is_noted: ContextVar[bool] = ContextVar("steadybeat_is_noted", default=False)
_is_ending: ContextVar[bool] = ContextVar("steadybeat_is_ending", default=False)


class _RunLogHandler(logging.Handler):
    def handle(self, record: logging.LogRecord) -> bool:
        is_noted = self._note(record)
        # Python shows a warning that meets no handler, and this one must not count.
        if record.levelno >= logging.WARNING and logging.lastResort and not self._has_company(record):
            logging.StreamHandler(sys.__stderr__).handle(record)
        return is_noted

    def _has_company(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger and logger.handlers in ([], [self]):
            logger = logger.parent
        return logger is not None

    def _note(self, record: logging.LogRecord) -> bool:
        run = ownership.active_run()
        if _is_noted.get() or record.name.startswith(_NOT_OF_BODIES) or not (run or ownership.has_runs_in_progress()):
            return False
        try:
            text = self.format(record)
        except Exception:
            text = f"{record.msg!r} could not be formatted"
        if (masked := ownership.masked(text, run)) != text:
            # The handlers after this one write to the process's own log.
            record.msg, record.args, record.exc_info, record.exc_text = masked, None, None, None
        if run:
            run.note(masked, record.levelno)
        return True


_handler = _RunLogHandler()


def attach() -> bool:
    """True if that was needed. Celery replaces the root logger's handlers when it sets up a process."""
    if is_missing := _handler not in logging.root.handlers:
        logging.root.handlers = [_handler, *logging.root.handlers]
    return is_missing


def already_noted() -> AbstractContextManager[None]:
    """What is logged meanwhile is masked, and in its run's log."""
    return _raised(_is_noted)


def is_ending() -> bool:
    """Whether a flush is the last one of a body, so that no more of an unfinished line can follow."""
    return _is_ending.get()


def flush_streams() -> None:
    with _raised(_is_ending), suppress(Exception):
        sys.stdout.flush()
        if sys.stderr is not sys.stdout:
            sys.stderr.flush()


@contextmanager
def capturing(run: RunContext) -> Iterator[None]:
    attach()
    ownership.track_threads()
    token = ownership.current_run.set(run)
    with ownership.in_progress(run):
        try:
            yield
        finally:
            flush_streams()  # An unfinished line belongs to this run, and only this run can mask it.
            ownership.current_run.reset(token)
            if ownership.has_open_calls(run) and run.cancelled:
                ownership.cancel_calls(run)


@contextmanager
def _raised(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)

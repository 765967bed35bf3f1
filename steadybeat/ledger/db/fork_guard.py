"""Delays a worker's fork while one of Steadybeat's threads is in a critical section.

A child inherits every lock in its current state, such as the import lock of a module, but not the thread that would
release it. The child would hang at its first run.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

MAX_BLOCK_SECONDS = 2
"""A thread that takes longer is waiting for a server, and holds no lock that a child needs."""

_condition = threading.Condition()
_deadlines: dict[int, float] = {}
_forking: set[int] = set()
_forking_pid = 0


def enable() -> None:
    """Call in a process that forks pool workers."""
    global _forking_pid
    if not _forking_pid:
        os.register_at_fork(before=_wait_for_other_threads, after_in_parent=_resume_other_threads)
    _forking_pid = os.getpid()


def is_enabled() -> bool:
    return _forking_pid == os.getpid()


@contextmanager
def forks_blocked(seconds: float = MAX_BLOCK_SECONDS) -> Iterator[None]:
    """Make forks wait until this block ends, or for `seconds` at most."""
    thread = threading.get_ident()
    if not is_enabled() or thread in _deadlines:
        yield
        return
    with _condition:
        _condition.wait_for(lambda: not _forking)
        _deadlines[thread] = time.monotonic() + seconds
    try:
        yield
    finally:
        with _condition:
            del _deadlines[thread]
            _condition.notify_all()


def _wait_for_other_threads() -> None:
    if is_enabled():
        _condition.acquire()
        _forking.add(threading.get_ident())
        while (seconds := _seconds_left_to_wait()) > 0:
            _condition.wait(min(seconds, threading.TIMEOUT_MAX))


def _seconds_left_to_wait() -> float:
    return max((until - time.monotonic() for thread, until in _deadlines.items() if thread not in _forking), default=0)


def _resume_other_threads() -> None:
    if is_enabled():
        _forking.discard(threading.get_ident())
        _condition.notify_all()
        _condition.release()

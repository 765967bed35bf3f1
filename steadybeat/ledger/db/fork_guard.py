"""Keeps a worker from forking while one of Steadybeat's threads is at work.

A child inherits every lock as it stands, such as that of a module being imported, but not the thread that would
release it. It would hang at its first run.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

MAX_BLOCK_SECONDS = 2
"""A thread that takes longer is waiting for a server, and holds nothing that a child needs."""

_turn = threading.Condition()
_deadlines: dict[int, float] = {}
_forking: set[int] = set()
_forking_pid = 0


def enable() -> None:
    """Say that this process forks its pool."""
    global _forking_pid
    if not _forking_pid:
        os.register_at_fork(before=_wait_for_other_threads, after_in_parent=_let_them_go_on)
    _forking_pid = os.getpid()


def is_enabled() -> bool:
    return _forking_pid == os.getpid()


@contextmanager
def forks_blocked(seconds: float = MAX_BLOCK_SECONDS) -> Iterator[None]:
    thread = threading.get_ident()
    if not is_enabled() or thread in _deadlines:
        yield
        return
    with _turn:
        _turn.wait_for(lambda: not _forking)
        _deadlines[thread] = time.monotonic() + seconds
    try:
        yield
    finally:
        with _turn:
            del _deadlines[thread]
            _turn.notify_all()


def _wait_for_other_threads() -> None:
    if is_enabled():
        _turn.acquire()
        _forking.add(threading.get_ident())
        while (seconds := _longest_hold()) > 0:
            _turn.wait(min(seconds, threading.TIMEOUT_MAX))


def _longest_hold() -> float:
    return max((until - time.monotonic() for thread, until in _deadlines.items() if thread not in _forking), default=0)


def _let_them_go_on() -> None:
    if is_enabled():
        _forking.discard(threading.get_ident())
        _turn.notify_all()
        _turn.release()

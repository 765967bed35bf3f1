"""Shares a few private connections among the tasks of a gevent or eventlet worker, which may run thousands at once."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from django import db

MAX_CONNECTIONS = 4


class _ThisThread(threading.local):
    borrows = False


_thread = _ThisThread()
_semaphore = threading.BoundedSemaphore(MAX_CONNECTIONS)
_idle: list[dict[str, Any]] = []
_NO_OP = nullcontext()


def use_in_this_thread() -> None:
    _thread.borrows = True


def borrowed(state: Any) -> AbstractContextManager[None]:
    """Lends a pooled connection, if this thread uses the pool. `state` is the thread-local of `database`."""
    return _borrowing(state) if _thread.borrows and not state.engine_depth else _NO_OP


@contextmanager
def _borrowing(state: Any) -> Iterator[None]:
    with _semaphore:
        if _idle:
            vars(state).update(_idle.pop())
            db.connections[state.own.alias] = state.own
        try:
            yield
        finally:
            if own := vars(state).get("own"):
                if not own.allow_thread_sharing:
                    own.inc_thread_sharing()
                del db.connections[own.alias]
                _idle.append(dict(vars(state)))
                vars(state).clear()

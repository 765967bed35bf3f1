"""A pool process that cannot connect to the database returns its run to the worker, and takes no more until it can."""

import math
import threading
import time
from functools import wraps
from typing import Any

from celery import Celery
from celery.exceptions import Ignore

from steadybeat.ledger.db import database
from steadybeat.tasks.upkeep import ThrottledErrorLog

RECHECK_SECONDS = 1
"""A connection that was good this recently is not tested, so a stream of runs costs no extra round trips."""
RETRY_SECONDS = 0.5
_SPREAD_SECONDS = 0.01
_CHECK_FLAG = "steadybeat_check"


class NotConnected(Ignore):
    """The task has not started, and goes back to the worker's main process."""


class _ThreadState(threading.local):
    tested_at = -math.inf


_thread = _ThreadState()
_error_log = ThrottledErrorLog("A pool process takes no runs, and")


def watch_tasks(app: Celery) -> None:
    """Call last, so that the check comes before any claim."""
    for task in app.tasks.values():
        type(task).before_start = _checking_first(type(task).before_start)  # type: ignore[method-assign]


def request_check(request: Any) -> None:
    """Have the pool process check its connection first. The caller must take the request back if that fails."""
    request.delivery_info[_CHECK_FLAG] = True


def has_failed(result: Any) -> bool:
    """In the main process, given what the pool returned for a task."""
    return isinstance(result, tuple) and bool(result[0]) and result[1].type is NotConnected


def occupy_unless_connected() -> bool:
    """Runs in a pool process. Keeps the process busy for a while if it cannot connect."""
    is_connected = _connect()
    # Even a connected process waits a little, or it could also take the check that is meant for another process.
    time.sleep(_SPREAD_SECONDS if is_connected else RETRY_SECONDS)
    return is_connected


def _checking_first(before_start: Any) -> Any:
    @wraps(before_start)
    def check_then_start(task: Any, task_id: str, args: Any, kwargs: Any) -> Any:
        if (task.request.delivery_info or {}).pop(_CHECK_FLAG, False) and not _connect():
            raise NotConnected
        return before_start(task, task_id, args, kwargs)

    return check_then_start


def _connect() -> bool:
    if time.monotonic() - _thread.tested_at < RECHECK_SECONDS:
        return True
    try:
        with database.own_connection():
            own = database.connection()
            if own.connection is not None and not own.is_usable():
                database.close_own_connection()
            own.ensure_connection()
    except database.OUTAGES as error:
        _error_log.log(error)
        return False
    _thread.tested_at = time.monotonic()
    return True

"""A pool process that cannot get a database connection gives its run back to the worker, and takes no other."""

import math
import threading
import time
from functools import wraps
from typing import Any

from celery import Celery
from celery.exceptions import Ignore

from steadybeat.ledger.db import database
from steadybeat.tasks.upkeep import ThrottledErrorLog

TRUSTED_SECONDS = 1
"""A connection that was good this recently is not tested, so a stream of runs costs no extra round trips."""
RETRY_SECONDS = 0.5
_SPREAD_SECONDS = 0.01
_ASKED = "steadybeat_check"


class NotConnected(Ignore):
    """The task has not begun, and the worker's main process has it again."""


class _ThreadState(threading.local):
    tested_at = -math.inf


_thread = _ThreadState()
_complaints = ThrottledErrorLog("A pool process takes no runs, and")


def watch_tasks(app: Celery) -> None:
    """Call last, so that the check comes before any claim."""
    for task in app.tasks.values():
        type(task).before_start = _checking_first(type(task).before_start)  # type: ignore[method-assign]


def ask_for(request: Any) -> None:
    """In the main process, which thereby promises to take the request back."""
    request.delivery_info[_ASKED] = True


def has_failed(result: Any) -> bool:
    """In the main process, given what the pool returned for a task."""
    return isinstance(result, tuple) and bool(result[0]) and result[1].type is NotConnected


def occupy_unless_connected() -> bool:
    """A job for the pool."""
    is_connected = _connect()
    # Even one that is connected waits a little, or it could take the check that is meant for another.
    time.sleep(_SPREAD_SECONDS if is_connected else RETRY_SECONDS)
    return is_connected


def _checking_first(before_start: Any) -> Any:
    @wraps(before_start)
    def check_then_start(task: Any, task_id: str, args: Any, kwargs: Any) -> Any:
        if (task.request.delivery_info or {}).pop(_ASKED, False) and not _connect():
            raise NotConnected
        return before_start(task, task_id, args, kwargs)

    return check_then_start


def _connect() -> bool:
    if time.monotonic() - _thread.tested_at < TRUSTED_SECONDS:
        return True
    try:
        with database.own_connection():
            own = database.connection()
            if own.connection is not None and not own.is_usable():
                database.close_own_connection()
            own.ensure_connection()
    except database.OUTAGES as error:
        _complaints.log(error)
        return False
    _thread.tested_at = time.monotonic()
    return True

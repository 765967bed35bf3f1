"""A process of the prefork pool, and how it leaves that pool."""

import multiprocessing
import multiprocessing.process
import os
import sys
from collections.abc import Callable
from typing import Any

from celery import signals

from steadybeat.tasks.compat import billiard, celery
from steadybeat.tasks.execution.subprocesses import wait_until

HAND_OVER_SECONDS = 2
SENTRY_FLUSH_SECONDS = 0.5

_pid = 0
_leave: Callable[[], object] | None = None


def is_this_one() -> bool:
    """Otherwise runs execute in the worker's main process, as in the solo and threads pools."""
    return _pid == os.getpid()


def is_being_terminated() -> bool:
    """Celery is ending this process, for a time limit or a revoke. The main process records which."""
    return billiard.is_being_terminated()


def may_take_more_work() -> bool:
    """Ask between two runs. If not, return from the Celery task, and the process is replaced."""
    return _leave is None and not is_being_terminated()


def replace_after_task(*, at_once: bool = False) -> None:
    """`at_once` skips the usual shutdown, during which threads would go on."""
    global _leave
    if at_once and is_this_one():
        _leave = _exit_at_once
    elif is_this_one():
        _leave = _leave or (lambda: sys.exit(billiard.status_to_be_replaced()))


def allow_multiprocessing() -> Callable[[], object]:
    """Returns what undoes it. A daemon may have no children lest they be orphaned, but a run's are looked after."""
    process: Any = multiprocessing.current_process()
    before = process._config
    # The standard library cannot pass billiard's kind of key to a process that it spawns.
    key = multiprocessing.process.AuthenticationString(before["authkey"])  # type: ignore[attr-defined]
    process._config = before | {"daemon": False, "authkey": key}
    return lambda: setattr(process, "_config", before)


def _exit_at_once() -> None:
    try:
        if sentry := sys.modules.get("sentry_sdk"):
            sentry.flush(SENTRY_FLUSH_SECONDS)
    finally:
        os._exit(billiard.status_to_be_replaced())


def _hand_over_and_leave(has_pool_read_all: Callable[[], bool]) -> None:
    # If the pool saw the exit before the result, it would take the task for lost.
    wait_until(has_pool_read_all, HAND_OVER_SECONDS)
    assert _leave
    _leave()


@signals.worker_process_init.connect
def _leave_between_tasks(**_: Any) -> None:
    global _pid
    # The solo pool sends this signal too.
    if billiard.is_pool_process():
        _pid = os.getpid()
        billiard.leave_after_last_result(lambda: _leave is not None, _hand_over_and_leave)


@signals.worker_before_create_process.connect
def _replace_without_delay(sender: Any, **_: Any) -> None:
    """The pool hears of an exit a moment before the system confirms it, and would look again only after 5 s."""

    def look_again_soon(hub: Any) -> None:
        for seconds in (0.01, 0.1, 1):
            hub.call_later(seconds, sender.maintain_pool)

    celery.after_each_process_exit(sender, look_again_soon)

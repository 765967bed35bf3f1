"""A process of the prefork pool, and how it exits so that the pool replaces it."""

import multiprocessing
import multiprocessing.process
import os
import sys
from collections.abc import Callable
from typing import Any

from steadybeat.tasks.compat import billiard, pools
from steadybeat.tasks.execution.subprocesses import wait_until

RESULT_READ_SECONDS = 2
SENTRY_FLUSH_SECONDS = 0.5

_pid = 0
_pending_exit: Callable[[], object] | None = None


def is_current_process() -> bool:
    """Whether this is a prefork pool process. In the solo and threads pools, runs execute in the main process."""
    return _pid == os.getpid()


def is_being_terminated() -> bool:
    """Whether Celery is terminating this process, for a time limit or a revoke. The main process records why."""
    return billiard.is_being_terminated()


def may_take_more_work() -> bool:
    """Check between two runs. If False, the caller must return from its Celery task, so that the process can exit."""
    return _pending_exit is None and not is_being_terminated()


def replace_after_task(*, at_once: bool = False) -> None:
    """Exit once the current Celery task returns. `at_once` skips Python's shutdown, in which threads keep running."""
    global _pending_exit
    if at_once and is_current_process():
        _pending_exit = _exit_at_once
    elif is_current_process():
        _pending_exit = _pending_exit or (lambda: sys.exit(billiard.recycle_exit_status()))


def allow_multiprocessing() -> Callable[[], object]:
    """Let the run use `multiprocessing`, and return a function that undoes this.

    Python forbids a daemon process to have children because they could be orphaned, but a run's children are tracked.
    """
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
        os._exit(billiard.recycle_exit_status())


def _exit_once_result_is_read(has_pool_read_all: Callable[[], bool]) -> None:
    # If the pool saw the exit before the result, it would report the task as lost.
    wait_until(has_pool_read_all, RESULT_READ_SECONDS)
    assert _pending_exit
    _pending_exit()


def exit_between_tasks(**_: Any) -> None:
    """When a pool process starts: make it exit after a task's result, if `replace_after_task` was called."""
    global _pid
    # The solo pool sends this signal too.
    if billiard.is_pool_process():
        _pid = os.getpid()
        billiard.exit_after_last_result(lambda: _pending_exit is not None, _exit_once_result_is_read)


def replace_without_delay(sender: Any, **_: Any) -> None:
    """The pool is notified of an exit just before the process can be reaped, and would check again only after 5 s."""

    def check_again_soon(hub: Any) -> None:
        for seconds in (0.01, 0.1, 1):
            hub.call_later(seconds, sender.maintain_pool)

    pools.after_each_process_exit(sender, check_again_soon)

"""Signals that are sent on the worker for every scheduler and every one of their tasks.

Add a receiver with a signal's `connect` method, which also works as a decorator, and remove it with `disconnect`. A
receiver may be `async`, and may take fewer arguments than the signal offers. An exception in a receiver is logged and
does not change the run's outcome.
"""

from steadybeat.executors.scheduler.callbacks import (
    after_any_task,
    before_any_task,
    on_any_error,
    on_any_success,
    scheduler_shutdown,
    scheduler_startup,
)

__all__ = [
    "after_any_task",
    "before_any_task",
    "on_any_error",
    "on_any_success",
    "scheduler_shutdown",
    "scheduler_startup",
]

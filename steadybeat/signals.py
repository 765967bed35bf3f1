"""Signals for every task of every scheduler. They are sent on the worker."""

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

"""What a body can change for its thread: context variables, the decimal context and Django's transactions."""

import decimal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from asgiref.sync import SyncToAsync
from django import db

CLEAN_UP_SECONDS = 1

_UNSET = object()


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.decimal_context: decimal.Context | None = None
        self.before_plain_task: Context | None = None
        self.left_by_plain_tasks: dict[ContextVar[Any], tuple[Any, Any]] = {}
        """For each variable, the value that plain tasks left in it and the value that it had before."""


_thread = _ThisThread()


def clean_context() -> Context:
    """A context for an executor's run, with the values that signal receivers set but none that plain tasks left."""
    context = Context()
    values = dict(copy_context())
    for variable, (left, original) in _thread.left_by_plain_tasks.items():
        if values.get(variable) is left:
            values[variable] = original
    for variable, value in values.items():
        if value is not _UNSET:
            context.run(variable.set, value)
    context.run(decimal.setcontext, _first_decimal_context().copy())
    return context


def plain_task_begins() -> None:
    _first_decimal_context()
    _thread.before_plain_task = copy_context()


def plain_task_has_ended() -> None:
    before = _thread.before_plain_task
    _thread.before_plain_task = None
    if before is None:
        return
    known = _thread.left_by_plain_tasks
    for variable, value in copy_context().items():
        if (found := before.get(variable, _UNSET)) is not value:
            left, original = known.get(variable, (found, found))
            known[variable] = value, original if left is found else found


def _first_decimal_context() -> decimal.Context:
    """The decimal context as it was before the thread's first task. A copy, since bodies change it in place."""
    _thread.decimal_context = _thread.decimal_context or decimal.getcontext().copy()
    return _thread.decimal_context


def roll_back_open_transactions() -> None:
    """An open transaction would hold later runs' writes and, on SQLite, block recording this run's outcome."""
    for connection in db.connections.all(initialized_only=True):
        is_manual = (
            connection.connection is not None and connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
        )
        if connection.in_atomic_block or is_manual:
            connection.in_atomic_block = False
            connection.closed_in_transaction = False
            connection.atomic_blocks = []
            connection.savepoint_ids = []
            with suppress(db.Error):
                connection.close()
            connection.connection = None


def clean_up_async_connections() -> None:
    """Django's async ORM makes all its queries on one thread, whose connections Celery does not close after a task."""

    def clean_up() -> None:
        roll_back_open_transactions()
        db.close_old_connections()

    wait(_on_async_orm_thread(clean_up), CLEAN_UP_SECONDS)


def drop_broken_async_connections() -> None:
    """Safe while other runs use that thread. Otherwise they would all fail, once the database has been restarted."""

    def drop() -> None:
        for connection in db.connections.all(initialized_only=True):
            if connection.errors_occurred and connection.connection and not connection.in_atomic_block:
                connection.errors_occurred = False
                if not connection.is_usable():
                    connection.close()

    _on_async_orm_thread(drop)


def _on_async_orm_thread(function: Callable[[], None]) -> list[Future[None]]:
    executor = SyncToAsync.single_thread_executor
    # Submitting would start the thread in a process that has no use for it.
    return [executor.submit(function)] if any(thread.is_alive() for thread in executor._threads) else []

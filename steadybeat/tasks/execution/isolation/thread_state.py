"""What a body can change for its thread: context variables, the decimal context and Django's transactions."""

import decimal
import threading
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from django import db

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

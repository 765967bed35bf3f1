"""Has a worker's code use the test's connection in place of its private ones, so that it sees the test's rows."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from django import db

from steadybeat.executors import ownership
from steadybeat.ledger.db import database
from steadybeat.tasks.execution import ledger_calls

T = TypeVar("T")


@contextmanager
def replaced() -> Iterator[None]:
    from unittest import mock  # Slow to import, and every process imports this module.

    connection = database.connection()
    one_at_a_time = threading.Lock()

    def with_connection(operation: Callable[[], T]) -> T:
        db.connections[connection.alias] = connection
        return operation()

    def on_another_thread(operation: Callable[[], T], *, purpose: str) -> T:
        """The body may be on an event loop, where Django refuses queries."""
        with one_at_a_time, ownership.attributed_to(None), ThreadPoolExecutor(1) as thread:
            return thread.submit(with_connection, operation).result()

    connection.inc_thread_sharing()
    try:
        with (
            mock.patch.object(ledger_calls, "call", on_another_thread),
            mock.patch.object(database, "with_retries", lambda operation, **_: operation()),
        ):
            yield
    finally:
        connection.dec_thread_sharing()

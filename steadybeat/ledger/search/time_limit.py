"""Has the database stop a query that is still running at a deadline."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import OperationalError, transaction

from steadybeat.ledger.db import database

_SQLITE_STEPS = 1000
"""SQLite asks whether to go on after this many instructions."""


class OutOfTimeError(Exception):
    pass


@contextmanager
def reading_until(deadline: float | None) -> Iterator[None]:
    """For one query that reads through indexes. `deadline` is a value of `time.monotonic`."""
    if deadline is not None and time.monotonic() >= deadline:
        raise OutOfTimeError
    connection = database.connection()
    limited = {"postgresql": _on_postgresql, "mysql": _on_mysql, "sqlite": _on_sqlite}[connection.vendor]
    try:
        with limited(connection, deadline):
            yield
    except OperationalError:
        if deadline is None or time.monotonic() < deadline:
            raise
        raise OutOfTimeError from None


def _milliseconds_to(deadline: float) -> int:
    """Rounded up, since 0 would mean no limit."""
    return max(int((deadline - time.monotonic()) * 1000), 0) + 2


@contextmanager
def _on_postgresql(connection: Any, deadline: float | None) -> Iterator[None]:
    # A few runs with long logs would have the planner read the whole table of lines for each run.
    settings = ["enable_seqscan = off", "jit = off"]
    if deadline is not None:
        settings.append(f"statement_timeout = {_milliseconds_to(deadline)}")
    with transaction.atomic(connection.alias):
        with connection.cursor() as cursor:
            for setting in settings:
                cursor.execute(f"SET LOCAL {setting}")
        yield
        transaction.set_rollback(True, connection.alias)  # Undoes the settings, also within a caller's transaction.


@contextmanager
def _on_mysql(connection: Any, deadline: float | None) -> Iterator[None]:
    is_mariadb = connection.mysql_is_mariadb

    def limited(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        if deadline is None:
            return execute(sql, *rest)
        left = _milliseconds_to(deadline)
        if is_mariadb:
            return execute(f"SET STATEMENT max_statement_time = {left / 1000} FOR {sql}", *rest)
        return execute(sql.replace("SELECT", f"SELECT /*+ MAX_EXECUTION_TIME({left}) */", 1), *rest)

    with connection.execute_wrapper(limited):
        yield


@contextmanager
def _on_sqlite(connection: Any, deadline: float | None) -> Iterator[None]:
    connection.ensure_connection()
    session = connection.connection
    if deadline is not None:
        session.set_progress_handler(lambda: time.monotonic() >= deadline, _SQLITE_STEPS)
    try:
        yield
    finally:
        session.set_progress_handler(None, 0)

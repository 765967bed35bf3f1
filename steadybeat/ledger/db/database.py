"""Which connection the ledger uses, the database's clock, and short write transactions."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

from django import db
from django.core.signals import setting_changed
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.transaction import Atomic
from django.db.utils import load_backend
from django.dispatch import receiver

from steadybeat.config import text_option
from steadybeat.ledger.db import connection_pool, fork_guard, session_setup
from steadybeat.ledger.db.session_setup import IDLE_TRANSACTION_SECONDS
from steadybeat.ledger.db.statements import Statement

logger = logging.getLogger(__name__)
T = TypeVar("T")

OUTAGES = (db.OperationalError, db.InterfaceError, db.InternalError)
"""Errors that are not the statement's fault, so a retry can succeed."""

CLOCK_SQL = {"postgresql": "statement_timestamp()", "mysql": "UTC_TIMESTAMP(6)"}
_ASYNCHRONOUS_COMMIT = "(SELECT set_config('synchronous_commit', 'off', true)) <> ''"
_OWN_ALIAS = "steadybeat-engine"


class _ThreadState(threading.local):
    engine_depth = 0
    pid = 0
    own: BaseDatabaseWrapper
    session = session_setup.Session()


class _LedgerAtomic(Atomic):
    """Tells the ledger's transactions from those of a caller."""


_thread = _ThreadState()
_inherited: list[BaseDatabaseWrapper] = []


@cache
def primary_alias() -> str:
    return text_option("DATABASE_ALIAS", db.DEFAULT_DB_ALIAS)


@receiver(setting_changed)
def _read_alias_again(**_: Any) -> None:
    primary_alias.cache_clear()


def alias() -> str:
    """Routers are never asked: a replica that lags would fire a slot twice."""
    return _OWN_ALIAS if _thread.engine_depth else primary_alias()


def connection() -> BaseDatabaseWrapper:
    return _thread.own if _thread.engine_depth else db.connections[primary_alias()]


@contextmanager
def own_connection() -> Iterator[None]:
    """Use this thread's private, persistent connection, as beats and workers do.

    It is separate from any transaction in a job's code, and Celery does not close it around each task.
    """
    with connection_pool.borrowed(_thread):
        if _thread.pid != os.getpid():
            _open_own_connection()
        own = _thread.own
        # SQLite's locks go wrong in a child that was forked while a connection was open.
        closes_after_use = own.vendor == "sqlite" and fork_guard.is_enabled()
        with fork_guard.forks_blocked(math.inf if closes_after_use else fork_guard.MAX_BLOCK_SECONDS):
            _thread.engine_depth += 1
            try:
                yield
            except db.Error:
                if not own.in_atomic_block:
                    close_own_connection()  # So that a retry reconnects.
                raise
            finally:
                _thread.engine_depth -= 1
                if closes_after_use and not _thread.engine_depth:
                    close_own_connection()


def prepared(sql: str) -> Statement | None:
    """A function that executes `sql` as a prepared statement. None except on a private PostgreSQL connection."""
    if not _thread.engine_depth or (own := _thread.own).vendor != "postgresql":
        return None
    if own.execute_wrappers:
        return None  # A prepared statement would bypass the project's execute wrappers.
    if own.connection is None:
        own.ensure_connection()
    return _thread.session.prepared(sql) if _thread.session.prepared else None


def close_own_connection() -> None:
    if _thread.pid == os.getpid():
        with suppress(db.Error):
            _thread.own.close()


def with_retries(operation: Callable[[], T], *, purpose: str, timeout: float | None = None) -> T:
    """Call `operation` on the private connection, retrying while the database is down, for up to `timeout` seconds."""
    started = time.monotonic()
    failures = 0
    while True:
        try:
            with own_connection():
                return operation()
        except OUTAGES as error:
            if timeout is not None and time.monotonic() - started > timeout:
                raise
            if failures % 60 == 1:  # The first failure is usually a stale connection.
                logger.warning("Cannot %s yet: %s. Trying again.", purpose, describe(error))
            time.sleep(min(failures * 0.1, 1))
            failures += 1


def describe(error: BaseException) -> str:
    return " ".join(str(error).split("\n")[0].split()) or type(error).__name__


def now() -> datetime:
    """The one clock that all processes share. With SQLite they share a machine."""
    current = connection()
    if current.vendor not in CLOCK_SQL:
        return datetime.now(UTC)
    with current.cursor() as cursor:
        cursor.execute(f"SELECT {clock_columns(current)}")
        return read_clock(cursor.fetchone()[0])


def clock_columns(current: BaseDatabaseWrapper) -> str:
    """SQL for the current time. In one of the ledger's own transactions, it also sets the idle timeout.

    The timeout stops a frozen process from keeping rows locked. It is set per transaction, so it works behind PgBouncer
    too.
    """
    blocks = current.atomic_blocks
    is_own = len(blocks) == 1 and isinstance(blocks[0], _LedgerAtomic) and current.commit_on_exit
    if current.vendor == "postgresql" and is_own:
        timeout = f"set_config('idle_in_transaction_session_timeout', '{IDLE_TRANSACTION_SECONDS}s', true)"
        return f"CASE WHEN {timeout} <> '' THEN {CLOCK_SQL['postgresql']} END"
    return CLOCK_SQL[current.vendor]


def asynchronous_commit() -> str:
    """An SQL condition that is always true, and makes PostgreSQL commit without waiting for the disk.

    A server crash may then lose the transaction, until the next ordinary commit by any process flushes it.
    """
    return _ASYNCHRONOUS_COMMIT if connection().vendor == "postgresql" else "TRUE"


def read_clock(value: datetime) -> datetime:
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


@contextmanager
def atomic() -> Iterator[None]:
    """A write transaction. SQLite has no row locks, so there it takes the write lock at once."""
    current: Any = connection()
    if current.vendor != "sqlite":
        begins = not current.in_atomic_block and current.get_autocommit()
        with _LedgerAtomic(current.alias, savepoint=True, durable=False):
            if begins and not _reads_committed(current):
                with current.cursor() as cursor:
                    cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            yield
        return
    current.ensure_connection()
    mode = current.transaction_mode
    current.transaction_mode = "IMMEDIATE"
    try:
        with _LedgerAtomic(current.alias, savepoint=True, durable=False):
            yield
    finally:
        current.transaction_mode = mode


def _reads_committed(current: BaseDatabaseWrapper) -> bool:
    return _thread.session.reads_committed if _thread.engine_depth else session_setup.is_set_to_read_committed(current)


def _open_own_connection() -> None:
    if _thread.pid:
        # Keep a reference to the connection inherited through a fork. If it were closed or garbage-collected, the
        # parent would lose it too.
        _inherited.append(_thread.own)
    settings = session_setup.settings_like(db.connections[primary_alias()])
    _thread.own = load_backend(settings["ENGINE"]).DatabaseWrapper(settings, _OWN_ALIAS)
    db.connections[_OWN_ALIAS] = _thread.own
    _thread.pid = os.getpid()


@receiver(connection_created)
def _set_up_own_connection(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.alias == _OWN_ALIAS:
        _thread.session = session_setup.set_up(connection)

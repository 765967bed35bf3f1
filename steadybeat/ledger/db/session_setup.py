"""Sets up the ledger's private connection, whatever driver, engine and options a project has."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper

IDLE_TRANSACTION_SECONDS = 5
CURSORS_KEPT = 32

Statement = Callable[[Sequence[Any]], Any]
_OF_REQUESTS = ("pool", "isolation_level", "server_side_binding")
"""Options that a project chose for its requests."""
_CURSOR_HOOKS = ("cursor", "_cursor", "create_cursor", "make_cursor")


class Session(NamedTuple):
    reads_committed: bool = True
    """Otherwise each transaction must ask for it. Locking a row and then reading must show its last commit."""
    prepared: Callable[[str], Statement] | None = None


def settings_like(primary: BaseDatabaseWrapper) -> dict[str, Any]:
    # No deep copy, which options such as an SSL context would not survive.
    options = {name: value for name, value in primary.settings_dict["OPTIONS"].items() if name not in _OF_REQUESTS}
    lasting = {"AUTOCOMMIT": True, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": False, "OPTIONS": options}
    # Adding to a time in a zone with daylight saving goes by the wall clock. Other databases store by that zone.
    return primary.settings_dict | lasting | ({"TIME_ZONE": None} if primary.vendor == "postgresql" else {})


def set_up(own: Any) -> Session:
    """Call each time it has connected."""
    if own.vendor == "postgresql":
        return _set_up_postgresql(own)
    if own.vendor == "mysql" and own.mysql_is_mariadb:
        with own.cursor() as cursor:
            cursor.execute(f"SET idle_transaction_timeout = {IDLE_TRANSACTION_SECONDS}")
    return Session()


def is_set_to_read_committed(primary: Any) -> bool:
    """As far as its settings say. Asking the server would cost each of a project's requests a query."""
    options = primary.settings_dict["OPTIONS"]
    if primary.vendor == "mysql":
        return (options.get("isolation_level", "read committed") or "").lower() == "read committed"
    from django.db.backends.postgresql.psycopg_any import IsolationLevel

    if "isolation_level" in options:
        return bool(options["isolation_level"] == IsolationLevel.READ_COMMITTED)
    return "default_transaction_isolation" not in options.get("options", "")


def _set_up_postgresql(own: Any) -> Session:
    session = own.connection
    with own.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid(), current_setting('default_transaction_isolation')")
        pid, isolation = cursor.fetchone()
        # A pooler makes up the process id that it announces. Behind one, nothing may outlive a transaction.
        is_direct = pid == session.info.backend_pid
        if is_direct and isolation != "read committed":
            cursor.execute("SET default_transaction_isolation = 'read committed'")
        reads_committed = is_direct or isolation == "read committed"
        psycopg = sys.modules.get("psycopg")
        if not (psycopg and isinstance(session, psycopg.Connection) and _has_stock_cursors(own)):
            return Session(reads_committed)
        if is_direct:
            # A plan that was made while a table was small must still do once it is large.
            cursor.execute("SET enable_seqscan = off; SET jit = off")
            session.prepare_threshold = 2
    # A cursor for each statement, since it looks up its type adapters anew whenever the statement changes.
    prepared = lru_cache(CURSORS_KEPT)(lambda sql: partial(psycopg.Cursor(session).execute, sql, binary=True))
    return Session(reads_committed, prepared)


def _has_stock_cursors(own: Any) -> bool:
    """An engine with cursors of its own chooses a schema there, or counts queries, so it cannot be passed by."""
    from django.db.backends.postgresql.base import DatabaseWrapper

    return all(getattr(type(own), hook) is getattr(DatabaseWrapper, hook) for hook in _CURSOR_HOOKS)

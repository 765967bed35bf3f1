"""Sets up the ledger's private connection, whatever driver, engine and options a project has."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper

from steadybeat.ledger.db import statements
from steadybeat.ledger.db.statements import Statement

IDLE_TRANSACTION_SECONDS = 5
CURSORS_KEPT = 32

_REQUEST_OPTIONS = ("pool", "isolation_level", "server_side_binding")
"""Options that a project sets for its web requests, and that the private connection does not inherit."""
_PREPARED = "_steadybeat_prepared"
_CURSOR_HOOKS = ("cursor", "_cursor", "create_cursor", "make_cursor")


class Session(NamedTuple):
    reads_committed: bool = True
    """If false, each transaction must set READ COMMITTED: a read after a row lock has to see the row's last commit."""
    prepared: Callable[[str], Statement] | None = None


def settings_like(primary: BaseDatabaseWrapper) -> dict[str, Any]:
    # A shallow copy, since options such as an SSL context cannot be deep-copied.
    options = {name: value for name, value in primary.settings_dict["OPTIONS"].items() if name not in _REQUEST_OPTIONS}
    persistent = {"AUTOCOMMIT": True, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": False, "OPTIONS": options}
    # PostgreSQL gets UTC, because arithmetic in a zone with daylight saving follows the wall clock. Other databases
    # keep the project's zone, since they store their times in it.
    return primary.settings_dict | persistent | ({"TIME_ZONE": None} if primary.vendor == "postgresql" else {})


def set_up(own: Any) -> Session:
    """Call each time the private connection has connected."""
    if own.vendor == "postgresql":
        return _set_up_postgresql(own)
    if own.vendor == "mysql" and own.mysql_is_mariadb:
        with own.cursor() as cursor:
            cursor.execute(f"SET idle_transaction_timeout = {IDLE_TRANSACTION_SECONDS}")
    return Session()


def is_set_to_read_committed(primary: Any) -> bool:
    """Judged from the settings alone. Asking the server would add a query to each of the project's requests."""
    options = primary.settings_dict["OPTIONS"]
    if primary.vendor == "mysql":
        return (options.get("isolation_level", "read committed") or "").lower() == "read committed"
    from django.db.backends.postgresql.psycopg_any import IsolationLevel

    if "isolation_level" in options:
        return bool(options["isolation_level"] == IsolationLevel.READ_COMMITTED)
    return "default_transaction_isolation" not in options.get("options", "")


def prepared_for_project(primary: Any, sql: str) -> Statement | None:
    """As `Session.prepared`, on the project's own PostgreSQL connection. None if the project would notice."""
    primary.close_if_health_check_failed()
    primary.ensure_connection()
    primary.validate_no_broken_transaction()
    if primary.execute_wrappers or primary.queries_logged:
        return None
    session = primary.connection
    known, prepared = vars(primary).get(_PREPARED, (None, None))
    if known is not session:
        prepared = None
        if _can_prepare(primary):
            with primary.cursor() as cursor:
                cursor.execute("SELECT pg_backend_pid()")
                if cursor.fetchone()[0] == session.info.backend_pid:
                    prepared = lru_cache(CURSORS_KEPT)(partial(statements.always_prepared_on, session))
        setattr(primary, _PREPARED, (session, prepared))
    return prepared(sql) if prepared else None


def _set_up_postgresql(own: Any) -> Session:
    session = own.connection
    with own.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid(), current_setting('default_transaction_isolation')")
        pid, isolation = cursor.fetchone()
        # A pooler reports a fake process id. Behind a pooler, no session state may outlive a transaction.
        is_direct = pid == session.info.backend_pid
        if is_direct and isolation != "read committed":
            cursor.execute("SET default_transaction_isolation = 'read committed'")
        reads_committed = is_direct or isolation == "read committed"
        if not _can_prepare(own):
            return Session(reads_committed)
        if is_direct:
            # A plan that was prepared while a table was small must stay fast when the table is large.
            cursor.execute("SET enable_seqscan = off; SET jit = off")
            session.prepare_threshold = 2
    return Session(reads_committed, lru_cache(CURSORS_KEPT)(partial(statements.on, session)))


def _can_prepare(current: Any) -> bool:
    return statements.are_supported(current.connection) and _has_stock_cursors(current)


def _has_stock_cursors(own: Any) -> bool:
    """A backend with its own cursors may choose a schema or count queries in them, so they must not be bypassed."""
    from django.db.backends.postgresql.base import DatabaseWrapper

    return all(getattr(type(own), hook) is getattr(DatabaseWrapper, hook) for hook in _CURSOR_HOOKS)

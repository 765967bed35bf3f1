"""Where the standalone app keeps its files and finds its database."""

import importlib.util
import sqlite3
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ

from steadybeat.config import sqlite
from steadybeat.config.options import ConfigError, text_option

EMBEDDED_BROKER_SCHEME = "filesystem"
_DRIVERS = {"postgresql": (("psycopg", "psycopg2"), "postgres"), "mysql": (("MySQLdb",), "mysql")}
_DATABASE_VENDORS = {
    "postgres": "postgresql",
    "postgresql": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite3",
}
_CONNECTION_OPTIONS: dict[str, dict[str, Any]] = {
    # Keepalives detect a server that went away without closing the connection.
    "postgresql": {
        "connect_timeout": 5,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": 10_000,
    },
    "mysql": {"connect_timeout": 5, "charset": "utf8mb4"},
    "sqlite3": {"timeout": 30, "transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode=WAL"},
}


def home() -> Path:
    """The folder for embedded data. If it is missing, it is created with access for its owner only."""
    folder = Path(text_option("HOME", ".steadybeat")).expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"STEADYBEAT_HOME: cannot create {folder}: {error.strerror}") from None
    return folder


def database() -> dict[str, Any]:
    """The entry for Django's DATABASES."""
    url = text_option("DATABASE_URL")
    embedded: dict[str, Any] = {} if url else {"NAME": str(_embedded_database())}
    vendor, entry = _database_from_url(url) if url else ("sqlite3", embedded)
    return entry | {
        "ENGINE": _engine(vendor),
        "OPTIONS": _CONNECTION_OPTIONS[vendor] | entry.get("OPTIONS", {}),
        # A cursor that outlives its transaction breaks behind PgBouncer.
        "DISABLE_SERVER_SIDE_CURSORS": True,
    }


def _engine(vendor: str) -> str:
    if vendor == "sqlite3" and sqlite.has_wal_reset_bug(sqlite3.sqlite_version_info):
        return sqlite.__name__
    return f"django.db.backends.{vendor}"


def _embedded_database() -> Path:
    path = home() / "ledger.sqlite3"
    try:
        # SQLite would create the file world-readable. Never open an existing file here: closing it would release this
        # process's locks on it.
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        pass
    except OSError as error:
        raise ConfigError(f"STEADYBEAT_HOME: cannot create {path}: {error.strerror}") from None
    return path


def _database_from_url(url: str) -> tuple[str, dict[str, Any]]:
    scheme = checked_scheme("DATABASE_URL", url, tuple(_DATABASE_VENDORS), "postgres://user:password@host:5432/name")
    vendor = _DATABASE_VENDORS[scheme]
    entry: dict[str, Any] = environ.Env.db_url_config(url, engine=f"django.db.backends.{vendor}")
    if entry.get("NAME") in (None, "", ":memory:"):
        raise ConfigError("STEADYBEAT_DATABASE_URL names no database; end it with /name")
    if vendor in _DRIVERS:
        drivers, extra = _DRIVERS[vendor]
        if not any(map(importlib.util.find_spec, drivers)):
            raise ConfigError(f'STEADYBEAT_DATABASE_URL needs a driver: install Steadybeat\'s "{extra}" extra')
    return vendor, entry


def checked_scheme(option: str, url: str, allowed: tuple[str, ...], example: str) -> str:
    # The messages never quote the URL, which may hold a password.
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 - reading it validates it
    except ValueError:
        raise ConfigError(
            f"STEADYBEAT_{option} has a malformed host or port; percent-encode any / # ? or @ in the password"
        ) from None
    if parts.scheme not in allowed or "://" not in url:
        starts = ", ".join(f"{scheme}://" for scheme in allowed)
        raise ConfigError(f"STEADYBEAT_{option} must start with one of {starts}, as in {example}")
    return parts.scheme

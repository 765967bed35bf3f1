"""Migrated databases of the tests' own, and pointing this process's Django at one."""

import importlib.util
import os
import uuid
from contextlib import contextmanager, suppress
from unittest import mock
from urllib.parse import urlsplit

from django.core.management import call_command
from django.db import connections

from steadybeat.config import servers as server_config
from steadybeat.ledger.db import database
from tests.support import servers

VENDORS = ["sqlite", "postgres", "mariadb"]


def connect_to(url):
    connections["default"].close()
    del connections["default"]
    database.close_own_connection()
    database._thread.pid = 0
    with mock.patch.dict(os.environ, STEADYBEAT_DATABASE_URL=url):
        entry = connections.configure_settings({"default": server_config.database()})["default"]
    connections.settings["default"].update(entry)


@contextmanager
def empty_database(vendor, folder):
    """The URL of a new database, which is dropped afterwards."""
    name = f"steadybeat_test_{uuid.uuid4().hex[:12]}"
    if vendor == "sqlite":
        yield f"sqlite:///{folder}/{name}.sqlite3"
        return
    if vendor == "mariadb" and not importlib.util.find_spec("MySQLdb"):
        servers.missing("mysqlclient")
    server_url = servers.url_of(vendor)
    _administer(server_url, f"CREATE DATABASE {name}" + (" CHARACTER SET utf8mb4" if vendor == "mariadb" else ""))
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        _administer(server_url, f"DROP DATABASE {name}" + (" WITH (FORCE)" if vendor == "postgres" else ""))


def migrate(url):
    connect_to(url)
    call_command("migrate", verbosity=0)


def clear():
    """Delete all rows but those that migrating wrote."""
    connection = connections["default"]
    kept = {"django_migrations", "django_content_type", "auth_permission"}
    with connection.constraint_checks_disabled(), database.atomic(), connection.cursor() as cursor:
        for table in sorted(set(connection.introspection.table_names()) - kept):
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")


def _administer(server_url, statement):
    connect_to(server_url)
    with connections["default"].cursor() as cursor:
        cursor.execute(statement)
    with suppress(Exception):
        connections["default"].close()

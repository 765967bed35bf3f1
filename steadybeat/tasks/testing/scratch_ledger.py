"""An empty ledger in memory, for tests that have no test database. It can be imported before Django is set up."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from unittest import mock

from django import db
from django.apps import apps
from django.db.utils import ConnectionHandler

from steadybeat.config.mode import is_standalone
from steadybeat.ledger.db import database
from steadybeat.tasks import project
from steadybeat.tasks.testing import detection

_ALIAS = "steadybeat-scratch"


@contextmanager
def unless_under_test() -> Iterator[None]:
    """Sets Django up if need be. Under Django's tests, the ledger stays in their database."""
    _set_up_django()
    if detection.is_under_test():
        yield
        return
    connection = _connect()
    _empty_ledger().backup(connection.connection)
    db.connections[_ALIAS] = connection
    try:
        with (
            mock.patch.object(database, "primary_alias", partial(str, _ALIAS)),
            mock.patch.object(detection, "has_scratch_ledger", True),
        ):
            yield
    finally:
        del db.connections[_ALIAS]
        connection.connection.close()


def _set_up_django() -> None:
    if not apps.ready and is_standalone():
        # The standalone app would make its folder among the project's files.
        with mock.patch.dict(os.environ, STEADYBEAT_HOME=_home().name):
            project.celery_app()
    project.celery_app()


@cache
def _home() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="steadybeat-test-")


def _connect() -> Any:
    entry = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    connection = ConnectionHandler({db.DEFAULT_DB_ALIAS: {}, _ALIAS: entry})[_ALIAS]
    connection.ensure_connection()
    return connection


@cache
def _empty_ledger() -> sqlite3.Connection:
    """Made from the models, which is many times quicker than migrating."""
    connection = _connect()
    with connection.schema_editor(atomic=False) as editor:
        for model in apps.get_app_config("steadybeat").get_models():
            editor.create_model(model)
    empty: sqlite3.Connection = connection.connection
    return empty

"""Finds, for `steadybeat check`, the enabled rows in tables that Steadybeat does not read."""

from collections.abc import Iterator
from contextlib import suppress

from django import db
from django.core import checks
from django_celery_beat.models import PeriodicTask

from steadybeat.executors.jobs.problems import some_names
from steadybeat.tasks.bridge import table, tenancy

_TABLE = PeriodicTask._meta.db_table


def findings() -> Iterator[checks.CheckMessage]:
    for place, names in [*_of_tenants(), *_of_other_databases()]:
        if names:
            yield checks.Error(
                f"Steadybeat does not run the periodic tasks in {place}: {some_names(sorted(names))}.",
                hint="Move them to the shared table or disable them. If another beat runs them, silence this check.",
                id="steadybeat.E204",
            )


def _of_tenants() -> Iterator[tuple[str, list[str]]]:
    for connection in tenancy.with_schemas():
        if connection.alias != tenancy.home_alias():
            continue
        with connection.cursor() as cursor:
            cursor.execute("SELECT schemaname FROM pg_tables WHERE tablename = %s ORDER BY 1", [_TABLE])
            for schema in [name for (name,) in cursor.fetchall() if name != tenancy.public_name()]:
                cursor.execute(f"SELECT name FROM {connection.ops.quote_name(schema)}.{_TABLE} WHERE enabled")
                yield f'the schema "{schema}"', [name for (name,) in cursor.fetchall()]


def _of_other_databases() -> Iterator[tuple[str, set[str]]]:
    for alias in db.connections:
        if alias == tenancy.home_alias() or not tenancy.has_rows():
            continue
        with suppress(db.Error):  # A database that cannot be read is not Steadybeat's concern.
            if _TABLE in db.connections[alias].introspection.table_names():
                names = set(table.rows().using(alias).filter(enabled=True).values_list("name", flat=True))
                # A replica has the same rows.
                yield f'the database "{alias}"', names - set(table.rows().values_list("name", flat=True))

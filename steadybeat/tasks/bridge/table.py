"""Reads django-celery-beat's table. The database computes the digests, so comparing rows does not fetch them."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from django import db
from django.conf import settings
from django.db.models import BigIntegerField, Count, F, Field, Func, QuerySet, Sum, TextField, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast
from django_celery_beat.models import PeriodicTask, PeriodicTasks

from steadybeat.ledger.bridge.next_slot import RowImage
from steadybeat.ledger.bridge.sync_context import Context
from steadybeat.ledger.db import database
from steadybeat.tasks.bridge import tenancy, zones
from steadybeat.tasks.bridge.translation import image_of
from steadybeat.tasks.compat.celery import CRON_FIELDS

PAGE = 500
"""Rows are compared and mirrored in pages of this many consecutive ids."""

_DEFINITION = (
    *("id", "name", "task", "description", "enabled", "one_off", "start_time", "expires", "expire_seconds"),
    *("args", "kwargs", "queue", "exchange", "routing_key", "priority", "headers"),
    *("interval__every", "interval__period", "clocked__clocked_time"),
    *("solar__event", "solar__latitude", "solar__longitude"),
    *(f"crontab__{field}" for field in CRON_FIELDS),
)
_has_digest_function: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""By Django connection, the SQLite connection on which the digest function is registered."""


class _Digest(Func):
    """A hash of the fields that define a row. It has 48 bits, so that a page's sum fits any database's integers."""

    output_field = BigIntegerField()

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        template = "('x' || LEFT(MD5(ROW(%(expressions)s)::text), 12))::bit(48)::bigint"
        return self.as_sql(compiler, connection, template=template)

    def as_mysql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        template = "CAST(CONV(LEFT(SHA2(JSON_ARRAY(%(expressions)s), 224), 12), 16, 10) AS SIGNED)"
        return self.as_sql(compiler, connection, template=template)

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> Any:
        connection.ensure_connection()
        if _has_digest_function.get(connection) is not connection.connection:
            connection.connection.create_function("steadybeat_digest", 1, _digest_of, deterministic=True)
            _has_digest_function[connection] = connection.connection
        template = "steadybeat_digest(CAST(json_array(%(expressions)s) AS BLOB))"
        return self.as_sql(compiler, connection, template=template)


def alias() -> str:
    """The alias for reading the rows. If they are in the ledger's database, they use the ledger's connection."""
    home = tenancy.home_alias()
    return database.alias() if home == database.primary_alias() else home


def rows() -> QuerySet[Any]:
    found: QuerySet[Any] = PeriodicTask._base_manager.using(alias())
    return found


def in_pages(row_ids: Iterable[int]) -> Iterator[list[int]]:
    ids = sorted(row_ids)
    return (ids[at : at + PAGE] for at in range(0, len(ids), PAGE))


def last_change() -> object:
    """The change stamp, only for comparing with an earlier one. It is raw SQL because an idle beat polls it."""
    with db.connections[alias()].cursor() as cursor:
        cursor.execute(f"SELECT MAX(last_update) FROM {PeriodicTasks._meta.db_table}")
        return cursor.fetchone()[0]


def digests(queryset: QuerySet[Any]) -> dict[int, int]:
    return dict(queryset.values_list("pk", _digest()))


def row_sums() -> dict[int, tuple[int, int]]:
    return page_sums(rows(), _digest())


def page_sums(queryset: QuerySet[Any], digest: Any) -> dict[int, tuple[int, int]]:
    """By the first id of each page: how many rows it has, and the sum of their digests."""
    page = Func(F("pk"), template=f"(%(expressions)s - %(expressions)s %%%% {PAGE})", output_field=BigIntegerField())
    sums = queryset.order_by().annotate(page=page).values_list("page").annotate(Count("pk"), total=Sum(digest))
    return {first: (count, total) for first, count, total in sums}


def read(ids: Collection[int]) -> tuple[dict[int, RowImage], Context]:
    # As text, since the field raises on a zone that it does not know.
    computed = {"digest": _digest(), "zone": Cast(_zone(), TextField())}
    # For a single saved row, read the context in the same query.
    columns = Context.columns() if len(ids) == 1 and alias() == database.alias() else []
    extra: dict[str, Any] = {f"context{at}": RawSQL(sql, (), Field()) for at, sql in enumerate(columns)}
    found = rows().filter(pk__in=list(ids))
    values = list(found.values(*_DEFINITION, "last_run_at", "total_run_count", "date_changed", **computed, **extra))
    context = Context.from_columns([values[0][key] for key in extra]) if values and extra else Context.read()
    return {row["id"]: image_of(row, context.extra_options.get(row["name"], {})) for row in values}, context


def _digest() -> _Digest:
    return _Digest(*_DEFINITION, _zone())


def _zone() -> Any:
    """A crontab row's time zone. It is always in the digest, so that a change of Celery's zone reaches the jobs."""
    if getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True):
        return "crontab__timezone"
    return Cast(Value(zones.of_plain_crontabs()), TextField())


def _digest_of(definition: bytes) -> int:
    return int.from_bytes(hashlib.blake2s(definition, digest_size=6).digest())

"""Tells rows of their runs, with plain updates that send no signal and leave every other field alone."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django import db
from django.db.transaction import atomic
from django_celery_beat.models import PeriodicTask

from steadybeat.ledger.bridge import run_counts
from steadybeat.ledger.bridge.run_counts import Correction, News
from steadybeat.ledger.db import database
from steadybeat.ledger.models.periodic_task import Mirror
from steadybeat.tasks.bridge import reconcile, table

_LARGEST_COUNT = 2**31 - 1
_SAME_RUN = timedelta(seconds=1)


class _Stored(NamedTuple):
    enabled: bool
    one_off: bool
    last_run_at: datetime | None
    total_run_count: int


def write_all(*, wait: bool = False) -> set[int]:
    return write(run_counts.rows_to_update(), wait=wait)


def write(row_ids: Collection[int], *, wait: bool = False) -> set[int]:
    """Returns the rows that could not be told yet. Without `wait`, those that the host has locked are among them."""
    left = set[int]()
    for page in table.in_pages(row_ids):
        told, to_mirror = _write_page(page, wait=wait)
        reconcile.mirror(to_mirror)
        if edited := to_mirror - told:
            told_now, to_mirror = _write_page(sorted(edited), wait=wait)
            reconcile.mirror(to_mirror)
            told |= told_now
        left |= set(page) - told
    # Some were deleted meanwhile. Those past a page are found again by the next full look.
    return set(Mirror.objects.filter(pk__in=list(left)[: table.PAGE]).values_list("pk", flat=True))


def mend(corrections: Collection[Correction]) -> None:
    """A row that has been told of a run meanwhile, or saved again, is left alone."""
    for row, last_run_at, count in corrections:
        as_read = table.rows().filter(pk=row.id, enabled=True, last_run_at=row.last_run_at)
        as_read.filter(total_run_count=row.run_count).update(last_run_at=last_run_at, total_run_count=count)


def complete_for_stock(due_at: Mapping[str, datetime]) -> None:
    """As a stock beat stops. Its own last save may have failed, or without TZ_AWARE have put UTC for local time."""
    for pk, name, last in table.rows().filter(enabled=True).values_list("pk", "name", "last_run_at"):
        if name in due_at and not (last and abs(due_at[name] - last) < _SAME_RUN):
            table.rows().filter(pk=pk).update(last_run_at=due_at[name])


def _write_page(ids: list[int], *, wait: bool) -> tuple[set[int], set[int]]:
    """The rows that were told, and those to mirror next."""
    with run_counts.news_for(ids, wait=wait) as news, atomic(table.alias(), savepoint=False):
        locking = table.rows().filter(pk__in=list(news)).select_for_update(skip_locked=not wait).order_by("pk")
        stored = {pk: _Stored(*values) for pk, *values in locking.values_list("pk", *_Stored._fields)}
        spent = table.digests(table.rows().filter(pk__in=[pk for pk in stored if news[pk].is_spent]))
        # A row that was edited after its one run may be meant to run again.
        edited = {pk for pk, digest in spent.items() if digest != news[pk].mirror.digest}
        updates = {pk: _updated(row, news[pk]) for pk, row in stored.items() if pk not in edited}
        _store({pk: row for pk, row in updates.items() if row != stored[pk]})
        for pk, row in updates.items():
            news[pk].mark_told(row.total_run_count, was_disabled=pk in spent)
    return set(updates), set(spent)


def _updated(row: _Stored, news: News) -> _Stored:
    told, last, count = news.mirror.last_run_at, row.last_run_at, row.total_run_count
    if told and row.enabled and (not last or last < told):
        count = max(count, news.mirror.run_count)
        last = told if last or not run_counts.has_had_a_slot_since(told, news.mirror.job, database.now()) else None
    # With the rows in another database, a crash can come between the two commits.
    if news.last_run_at and news.last_run_at != last:
        count = min(count + news.runs, _LARGEST_COUNT)
        last = max(last or news.last_run_at, news.last_run_at) if row.enabled else last
    # The stock scheduler takes any count on a one-off row to mean that it is spent, and resets it when it is.
    is_one_off = news.is_spent or (row.one_off and news.mirror.timing[4:] == [True])
    return _Stored(row.enabled and not news.is_spent, row.one_off, last, 0 if is_one_off else count)


def _store(rows: dict[int, _Stored]) -> None:
    connection = db.connections[table.alias()]
    name, adapt = connection.ops.quote_name(PeriodicTask._meta.db_table), connection.ops.adapt_datetimefield_value
    if rows:
        with connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {name} SET enabled = %s, last_run_at = %s, total_run_count = %s WHERE id = %s",
                [(row.enabled, adapt(row.last_run_at), row.total_run_count, pk) for pk, row in rows.items()],
            )

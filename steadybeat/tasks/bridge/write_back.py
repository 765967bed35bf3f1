"""Writes last runs and run counts back to the rows, with plain UPDATEs that send no signal and touch no other field."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django import db
from django.db.transaction import atomic
from django_celery_beat.models import PeriodicTask

from steadybeat.ledger.bridge import run_counts
from steadybeat.ledger.bridge.run_counts import Correction, PendingRuns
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
    """Returns the rows that could not be updated yet. Without `wait`, they include rows that are locked."""
    unwritten = set[int]()
    for page in table.in_pages(row_ids):
        written, to_mirror = _write_page(page, wait=wait)
        reconcile.mirror(to_mirror)
        if edited := to_mirror - written:
            written_now, to_mirror = _write_page(sorted(edited), wait=wait)
            reconcile.mirror(to_mirror)
            written |= written_now
        unwritten |= set(page) - written
    # Drop rows that were deleted meanwhile. Any beyond one page are found again by the next full pass.
    return set(Mirror.objects.filter(pk__in=list(unwritten)[: table.PAGE]).values_list("pk", flat=True))


def apply_corrections(corrections: Collection[Correction]) -> None:
    """Skips a row that was written back or saved again since it was read."""
    for row, last_run_at, count in corrections:
        as_read = table.rows().filter(pk=row.id, enabled=True, last_run_at=row.last_run_at)
        as_read.filter(total_run_count=row.run_count).update(last_run_at=last_run_at, total_run_count=count)


def store_stock_last_runs(due_at: Mapping[str, datetime]) -> None:
    """Correct the rows' last runs when a stock beat stops.

    Its own last save may have failed or, with DJANGO_CELERY_BEAT_TZ_AWARE off, have stored UTC as local time.
    """
    for pk, name, last in table.rows().filter(enabled=True).values_list("pk", "name", "last_run_at"):
        if name in due_at and not (last and abs(due_at[name] - last) < _SAME_RUN):
            table.rows().filter(pk=pk).update(last_run_at=due_at[name])


def _write_page(ids: list[int], *, wait: bool) -> tuple[set[int], set[int]]:
    """Returns the rows that were written, and the one-off rows that have run and need a sync."""
    with run_counts.lock_pending_runs(ids, wait=wait) as pending, atomic(table.alias(), savepoint=False):
        locking = table.rows().filter(pk__in=list(pending)).select_for_update(skip_locked=not wait).order_by("pk")
        stored = {pk: _Stored(*values) for pk, *values in locking.values_list("pk", *_Stored._fields)}
        spent = table.digests(table.rows().filter(pk__in=[pk for pk in stored if pending[pk].is_spent]))
        # A row that was edited after its one run may be meant to run again.
        edited = {pk for pk, digest in spent.items() if digest != pending[pk].mirror.digest}
        updates = {pk: _updated(row, pending[pk]) for pk, row in stored.items() if pk not in edited}
        _store({pk: row for pk, row in updates.items() if row != stored[pk]})
        for pk, row in updates.items():
            pending[pk].mark_written(row.total_run_count, was_disabled=pk in spent)
    return set(updates), set(spent)


def _updated(row: _Stored, pending: PendingRuns) -> _Stored:
    written = pending.mirror.last_run_at
    last = row.last_run_at
    count = row.total_run_count
    # A save from a stale instance may have put back an older last run and count.
    if written and row.enabled and (not last or last < written):
        count = max(count, pending.mirror.run_count)
        if last or not run_counts.has_had_a_slot_since(written, pending.mirror.job, database.now()):
            last = written
    # Do not count runs twice. With the rows in another database, a crash can come between the two commits.
    if pending.last_run_at and pending.last_run_at != last:
        count = min(count + pending.runs, _LARGEST_COUNT)
        last = max(last or pending.last_run_at, pending.last_run_at) if row.enabled else last
    # To the stock scheduler, a one-off row with a count has already run. It resets the count as it disables one.
    # The fifth item of `timing` is the row's `one_off` as it was last synced.
    is_one_off = pending.is_spent or (row.one_off and pending.mirror.timing[4:] == [True])
    return _Stored(row.enabled and not pending.is_spent, row.one_off, last, 0 if is_one_off else count)


def _store(rows: dict[int, _Stored]) -> None:
    connection = db.connections[table.alias()]
    name = connection.ops.quote_name(PeriodicTask._meta.db_table)
    adapt = connection.ops.adapt_datetimefield_value
    if rows:
        with connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {name} SET enabled = %s, last_run_at = %s, total_run_count = %s WHERE id = %s",
                [(row.enabled, adapt(row.last_run_at), row.total_run_count, pk) for pk, row in rows.items()],
            )

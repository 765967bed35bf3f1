"""Mirrors a row as soon as its save or deletion has committed, in whichever process that happens."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django import db
from django.conf import settings
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule

from steadybeat.ledger.db import database
from steadybeat.tasks.bridge import change_stamp, reconcile, table, tenancy, write_back

logger = logging.getLogger(__name__)

_SCHEDULES = {
    IntervalSchedule: "interval",
    CrontabSchedule: "crontab",
    SolarSchedule: "solar",
    ClockedSchedule: "clocked",
}


class _Pending(threading.local):
    """Rows are read again after the commit, so an id that a rollback left here does no harm."""

    def __init__(self) -> None:
        self.is_suspended = False
        self.rows: set[int] = set()
        self.created: set[int] = set()
        self.schedules: set[tuple[str, int]] = set()


_pending = _Pending()


@contextmanager
def unmirrored() -> Iterator[None]:
    """For a caller that mirrors its saves itself."""
    _pending.is_suspended = True
    try:
        yield
    finally:
        _pending.is_suspended = False


# For every sender, since a proxy of the model sends under its own name.
@receiver(post_save)
def _note_save(sender: Any, instance: Any, using: str, created: bool, **_: Any) -> None:
    if isinstance(instance, PeriodicTask):
        _note_row(instance, using, created=created)
    elif not created and (field := _SCHEDULES.get(sender)) and _is_ours(using):
        _pending.schedules.add((field, instance.pk))
        _after_commit(using)


def _note_row(instance: Any, using: str, created: bool = False, **_: Any) -> None:
    if not _is_ours(using):
        return
    # Past a page, the host's commit is not kept waiting: the reconciliation finds the rest.
    if len(_pending.rows) < table.PAGE:
        _pending.rows.add(instance.pk)
        (_pending.created.add if created else _pending.created.discard)(instance.pk)
    _after_commit(using)


def _is_ours(using: str) -> bool:
    """A save in a tenant's schema may be of a public row. Only public rows are read, so the other kind does no harm."""
    try:
        return not _pending.is_suspended and using in (tenancy.home_alias(), table.alias()) and tenancy.has_rows()
    except Exception as error:  # A router of the host's.
        _leave_to_beat(error)
        return False


def _after_commit(using: str) -> None:
    connection = db.connections[using]
    # Django has no hook for a commit made by hand; the reconciliation sees those too.
    if settings.USE_TZ and (connection.in_atomic_block or connection.get_autocommit()):
        connection.on_commit(partial(_mirror_pending, using))


def _mirror_pending(committed: str) -> None:
    """In a transaction of its own, so that no job is locked for as long as the host's lasts."""
    try:
        ledger = database.connection()
        if ledger.alias != committed and ledger.in_atomic_block:
            _after_commit(ledger.alias)
            return
        rows, created, schedules = _pending.rows, _pending.created, _pending.schedules
        _pending.rows, _pending.created, _pending.schedules = set(), set(), set()
        with tenancy.public_schema():
            for field, schedule_id in list(schedules)[: table.PAGE]:
                room = max(table.PAGE - len(rows), 0)
                rows |= set(table.rows().filter(**{field: schedule_id}).values_list("pk", flat=True)[:room])
            write_back.mend(reconcile.mirror(rows, created))
    except Exception as error:
        _leave_to_beat(error)


def _leave_to_beat(error: Exception) -> None:
    logger.warning("A periodic task was saved, and beat will mirror it later: %s", database.describe(error))


# Django gives up its fast deletes for any model with a receiver, so this one names its senders.
for _model in [PeriodicTask, *PeriodicTask.__subclasses__()]:
    post_delete.connect(_note_row, _model)
change_stamp.install()

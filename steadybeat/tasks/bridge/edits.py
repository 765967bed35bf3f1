"""Mirrors a row as soon as its save or deletion has committed, in whichever process that happens."""

import logging
import threading
from functools import partial
from typing import Any

from django import db
from django.conf import settings
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule

from steadybeat.ledger import database
from steadybeat.tasks.bridge import reconciling, table, write_back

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
        self.rows: set[int] = set()
        self.schedules: set[tuple[str, int]] = set()


_pending = _Pending()


# For every sender, since a proxy of the model sends under its own name.
@receiver(post_save)
def _note_save(sender: Any, instance: Any, using: str, created: bool, **_: Any) -> None:
    if isinstance(instance, PeriodicTask):
        _note_row(instance, using)
    elif not created and (field := _SCHEDULES.get(sender)):
        _pending.schedules.add((field, instance.pk))
        _after_commit(using)


def _note_row(instance: Any, using: str, **_: Any) -> None:
    # Past a page, the host's commit is not kept waiting: the reconciliation finds the rest.
    if len(_pending.rows) < table.PAGE:
        _pending.rows.add(instance.pk)
    _after_commit(using)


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
        rows, schedules = _pending.rows, _pending.schedules
        _pending.rows, _pending.schedules = set(), set()
        for field, schedule_id in list(schedules)[: table.PAGE]:
            room = max(table.PAGE - len(rows), 0)
            rows |= set(table.rows().filter(**{field: schedule_id}).values_list("pk", flat=True)[:room])
        if rows:
            reconciling.mirror(rows)
            write_back.mend(rows)
    except Exception as error:
        logger.warning("A periodic task was saved, and beat will mirror it later: %s", database.describe(error))


# Django gives up its fast deletes for any model with a receiver, so this one names its senders.
for _model in [PeriodicTask, *PeriodicTask.__subclasses__()]:
    post_delete.connect(_note_row, _model)

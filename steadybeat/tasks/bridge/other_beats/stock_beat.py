"""What happens in a beat that runs another scheduler: Steadybeat steps aside, and tells the rows all it knows."""

import logging
from contextlib import suppress
from multiprocessing.util import Finalize
from typing import Any

from celery import beat
from celery.utils.time import maybe_make_aware
from django import db
from django.conf import settings

from steadybeat.ledger import pace
from steadybeat.ledger.bridge import custom_schedulers, entry_jobs, handover
from steadybeat.ledger.bridge.custom_schedulers import CustomScheduler
from steadybeat.ledger.db import database
from steadybeat.ledger.runs import outbox
from steadybeat.tasks.beat import LedgerScheduler
from steadybeat.tasks.bridge import beat_schedule as entries
from steadybeat.tasks.bridge.other_beats import inspection
from steadybeat.tasks.bridge.other_beats.send_guard import SendGuard
from steadybeat.tasks.broker.publisher import BrokerDownError, Publisher
from steadybeat.tasks.upkeep import Upkeep

logger = logging.getLogger(__name__)


def attach(sender: Any, **_: Any) -> None:
    scheduler = sender.scheduler
    if isinstance(scheduler, LedgerScheduler) or not settings.USE_TZ:
        return
    upkeep = Upkeep()
    presence = BeatReporter(scheduler)
    try:
        with database.own_connection():
            presence.report()  # Before its first tick.
    except db.Error as error:
        logger.warning("Steadybeat cannot note that this beat is in charge: %s", database.describe(error))
    finally:
        database.close_own_connection()
    upkeep.every(pace.heartbeat().total_seconds(), presence.report, lane="bridge")
    upkeep.start()
    # Unlike atexit, this also runs as the beat inside a worker ends; and after the stock scheduler's own last save.
    Finalize(None, _leave, [presence, upkeep], exitpriority=0)


class BeatReporter:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._has_rows = inspection.reads_the_rows(scheduler)
        self._custom = _examined(scheduler, reads_rows=self._has_rows)
        # One with a model of its own drops the entries at its next reload, if it can read them at all.
        self._owes_stand_down = self._has_rows or not inspection.uses_a_model(type(scheduler))
        self._owes_rows = self._is_new = True
        self._guard = SendGuard(scheduler, has_rows=self._has_rows)
        self._guard.install()
        self._last_runs = {}
        if isinstance(scheduler, beat.PersistentScheduler) and not self._custom:
            stored: Any = scheduler.schedule
            self._last_runs = {name: maybe_make_aware(entry.last_run_at) for name, entry in stored.items()}

    def report(self) -> None:
        custom_schedulers.report_any()
        if self._custom:
            custom_schedulers.report(self._custom, is_alive=True)
        elif self._is_new:
            custom_schedulers.forget_the_replaced()
        if self._is_new:
            entry_jobs.store_last_runs({})
            self._is_new = False
        if self._has_rows:
            self._owes_rows |= handover.hand_back(stock_is_alive=True)
            if self._owes_rows:
                self._complete_rows()
                self._owes_rows = False
        self._owes_stand_down = self._owes_stand_down and not entry_jobs.hand_back()

    def report_stopped(self) -> None:
        if self._custom:
            custom_schedulers.report(self._custom, is_alive=False)
        if self._has_rows:
            from steadybeat.tasks.bridge import write_back

            write_back.complete_for_stock(self._guard.due_at)
            handover.report_stock_stopped()
        elif self._last_runs:
            last_runs = self._last_runs | self._guard.due_at
            entry_jobs.store_last_runs({entries.job_name(name): at for name, at in last_runs.items()})

    def _complete_rows(self) -> None:
        """Steadybeat's last beat may have been killed with runs unsent or not written back."""
        from django_celery_beat.models import PeriodicTasks

        from steadybeat.tasks.bridge import write_back

        write_back.write_all(wait=True)
        # It has read the rows already, and reads them again once this stamp is later than the one it has seen.
        if PeriodicTasks.last_change() is None:
            PeriodicTasks.update_changed()
            self._scheduler.schedule_changed()
        PeriodicTasks.update_changed()
        with suppress(BrokerDownError):
            while parcels := outbox.take_due():
                Publisher(self._scheduler.app).send(parcels)


def _examined(scheduler: Any, *, reads_rows: bool) -> CustomScheduler | None:
    """Never fails, since this beat must announce itself whatever its class is like."""
    try:
        return inspection.custom(scheduler, reads_rows=reads_rows)
    except Exception as error:
        loss = f"it cannot be examined ({database.describe(error)}), and whatever it adds would stop"
        return CustomScheduler(name=inspection.name_of(type(scheduler)), loss=loss, can_run_beside=False)


def _leave(presence: BeatReporter, upkeep: Upkeep) -> None:
    upkeep.stop()
    with suppress(db.Error), database.own_connection():
        presence.report_stopped()

"""What happens in a beat that runs another scheduler: Steadybeat steps aside, and tells the rows all it knows."""

import atexit
import logging
import os
from contextlib import suppress
from typing import Any

from django import db
from django.apps import apps
from django.conf import settings

from steadybeat.ledger import database, mirror_charge, mirror_entries, outbox, pace
from steadybeat.tasks.beat import LedgerScheduler
from steadybeat.tasks.courier import BrokerDownError, Courier
from steadybeat.tasks.upkeep import Upkeep

logger = logging.getLogger(__name__)


def make_way(sender: Any, **_: Any) -> None:
    scheduler = sender.scheduler
    if isinstance(scheduler, LedgerScheduler) or not settings.USE_TZ:
        return
    upkeep = Upkeep()
    presence = StockPresence(scheduler)
    try:
        with database.own_connection():
            presence.report()  # Before its first tick.
    except db.Error as error:
        logger.warning("Steadybeat cannot note that this beat is in charge: %s", database.describe(error))
    finally:
        database.close_own_connection()
    upkeep.every(pace.heartbeat().total_seconds(), presence.report, lane="bridge")
    upkeep.start()
    atexit.register(_leave, presence, upkeep, os.getpid())


class StockPresence:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self.has_rows = _fires_rows(scheduler)
        self._has_entries = False
        self._owes_rows = True

    def report(self) -> None:
        if self.has_rows:
            self._owes_rows |= mirror_charge.hand_back(stock_is_alive=True)
            if self._owes_rows:
                self._complete_rows()
                self._owes_rows = False
        self._has_entries = self._has_entries or mirror_entries.stand_down()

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
                Courier(self._scheduler.app).send(parcels)


def _fires_rows(scheduler: Any) -> bool:
    if not apps.is_installed("django_celery_beat"):
        return False
    from django_celery_beat.schedulers import DatabaseScheduler

    return isinstance(scheduler, DatabaseScheduler)


def _leave(presence: StockPresence, upkeep: Upkeep, pid: int) -> None:
    """Celery has had the scheduler save its state by now."""
    if os.getpid() == pid and presence.has_rows:
        upkeep.stop()
        with suppress(db.Error), database.own_connection():
            mirror_charge.report_stock_stopped()

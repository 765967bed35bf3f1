"""Runs inside a beat that uses another scheduler: sends its heartbeat, and hands the rows and entries back to it."""

import logging
from contextlib import suppress
from multiprocessing.util import Finalize
from typing import Any

from celery import beat
from celery.utils.time import maybe_make_aware
from django import db
from django.conf import settings

from steadybeat.ledger import nodes
from steadybeat.ledger.bridge import custom_schedulers, entry_jobs, handover
from steadybeat.ledger.bridge.custom_schedulers import CustomScheduler
from steadybeat.ledger.db import database
from steadybeat.ledger.runs import outbox
from steadybeat.tasks.bridge import beat_schedule
from steadybeat.tasks.bridge.other_beats import inspection
from steadybeat.tasks.bridge.other_beats.send_guard import SendGuard
from steadybeat.tasks.broker.publisher import BrokerDownError, Publisher
from steadybeat.tasks.upkeep import Upkeep

logger = logging.getLogger(__name__)


def attach(sender: Any, **_: Any) -> None:
    scheduler = sender.scheduler
    if inspection.is_ours(type(scheduler)) or not settings.USE_TZ:
        return
    upkeep = Upkeep()
    reporter = BeatReporter(scheduler)
    try:
        with database.own_connection():
            reporter.report()  # Before its first tick.
    except db.Error as error:
        logger.warning("Steadybeat cannot note that this beat is in charge: %s", database.describe(error))
    finally:
        database.close_own_connection()
    upkeep.every(nodes.heartbeat_interval().total_seconds(), reporter.report, lane="bridge")
    upkeep.start()
    # Unlike atexit, this also runs when a beat embedded in a worker ends. The priority puts it after the stock
    # scheduler's last save.
    Finalize(None, _on_exit, [reporter, upkeep], exitpriority=0)


class BeatReporter:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._has_rows = inspection.reads_the_rows(scheduler)
        self._custom = _inspect(scheduler, reads_rows=self._has_rows)
        # A scheduler with its own model does not send the entries: it drops them at its next reload, if it can read
        # them at all.
        self._must_hand_back_entries = self._has_rows or not inspection.uses_a_model(type(scheduler))
        self._must_flush = True
        self._is_first_report = True
        self._guard = SendGuard(scheduler, has_rows=self._has_rows)
        self._guard.install()
        self._last_runs = {}
        if isinstance(scheduler, beat.PersistentScheduler) and not self._custom:
            stored: Any = scheduler.schedule
            self._last_runs = {name: maybe_make_aware(entry.last_run_at) for name, entry in stored.items()}

    def report(self) -> None:
        custom_schedulers.report_other_beat()
        if self._custom:
            custom_schedulers.report(self._custom, is_alive=True)
        elif self._is_first_report:
            custom_schedulers.forget_stopped()
        if self._is_first_report:
            entry_jobs.store_last_runs({})
            self._is_first_report = False
        if self._has_rows:
            self._must_flush |= handover.hand_back(stock_is_alive=True)
            if self._must_flush:
                self._flush()
                self._must_flush = False
        self._must_hand_back_entries = self._must_hand_back_entries and not entry_jobs.hand_back()

    def report_stopped(self) -> None:
        if self._custom:
            custom_schedulers.report(self._custom, is_alive=False)
        if self._has_rows:
            from steadybeat.tasks.bridge import write_back

            write_back.store_stock_last_runs(self._guard.due_at)
            handover.report_stock_stopped()
        elif self._last_runs:
            last_runs = self._last_runs | self._guard.due_at
            entry_jobs.store_last_runs({beat_schedule.job_name(name): at for name, at in last_runs.items()})

    def _flush(self) -> None:
        """Write back and publish what Steadybeat's last beat may have left undone if it was killed."""
        from django_celery_beat.models import PeriodicTasks

        from steadybeat.tasks.bridge import write_back

        write_back.write_all(wait=True)
        # The stock scheduler has already read the rows. It reloads them once the stamp is later than one it has seen.
        if PeriodicTasks.last_change() is None:
            PeriodicTasks.update_changed()
            self._scheduler.schedule_changed()
        PeriodicTasks.update_changed()
        with suppress(BrokerDownError):
            while messages := outbox.take_due():
                Publisher(self._scheduler.app).send(messages)


def _inspect(scheduler: Any, *, reads_rows: bool) -> CustomScheduler | None:
    """Never raises, since this beat must send its heartbeat whatever its scheduler class does."""
    try:
        return inspection.custom(scheduler, reads_rows=reads_rows)
    except Exception as error:
        loss = f"it cannot be examined ({database.describe(error)}), and whatever it adds would stop"
        return CustomScheduler(name=inspection.name_of(type(scheduler)), loss=loss, can_run_beside=False)


def _on_exit(reporter: BeatReporter, upkeep: Upkeep) -> None:
    upkeep.stop()
    with suppress(db.Error), database.own_connection():
        reporter.report_stopped()

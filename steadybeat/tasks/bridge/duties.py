"""A Steadybeat beat's part in running django-celery-beat's rows."""

import atexit
import logging
import os
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from django import db

from steadybeat.config import ConfigError
from steadybeat.ledger.bridge import custom_schedulers, handover, run_counts, sync
from steadybeat.ledger.bridge import poll as mirror_agenda
from steadybeat.ledger.bridge.handover import Handover
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node
from steadybeat.tasks.bridge import copied_entries, reconcile, table, write_back
from steadybeat.tasks.bridge.beat_schedule import Entries
from steadybeat.tasks.bridge.other_beats import refusals
from steadybeat.tasks.upkeep import Upkeep

logger = logging.getLogger(__name__)


def start(app: Any, node: Node, upkeep: Upkeep, entries: Entries) -> Entries:
    """Before the first tick. Returns the entries that have no row."""
    duties = Duties(node)
    try:
        others = database.with_retries(lambda: duties.begin(app, entries), purpose="read periodic tasks", timeout=20)
    except db.Error as error:
        raise ConfigError(f"cannot read django-celery-beat's tables: {database.describe(error)}") from None
    upkeep.every(1, partial(_with_fresh_connection, duties.reconcile), lane="bridge")
    upkeep.every(1, partial(_with_fresh_connection, duties.write_back), lane="bridge")
    atexit.register(_finish, os.getpid())
    return others


class Duties:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._reconciler = reconcile.Reconciler()
        self._untold: set[int] = set()
        self._full_write_at = 0.0
        self._is_on_duty = self._may_have_news = False
        self._applied_at: datetime | None = None

    def begin(self, app: Any, entries: Entries) -> Entries:
        if self._stock_has_run_unseen(handover.current(), entries):
            handover.hand_back(stock_is_alive=False)
        if not handover.take(self._node).since:
            logger.warning("Periodic tasks wait until the stock scheduler has stopped or been silent for a lease")
        sync.mark_stale(flagged=True)  # The process that flagged one may only have lacked a package.
        return copied_entries.refresh(app, entries)

    def reconcile(self) -> bool:
        """Also finds out whether `write_back` has work."""
        agenda = mirror_agenda.read(self._node)
        self._is_on_duty, self._may_have_news = agenda.is_on_duty or self._apply_for_duty(), agenda.may_have_news
        if not self._is_on_duty:
            return False
        is_waiting = not agenda.charge.since and refusals.may_take_the_rows()
        return self._reconciler.step(handover.take(self._node) if is_waiting else agenda.charge)

    def write_back(self) -> None:
        if not self._is_on_duty:
            self._full_write_at = 0
            return
        started = time.monotonic()
        is_full = started >= self._full_write_at
        if not (is_full or self._untold or self._may_have_news):
            return
        due = self._untold | set(run_counts.rows_to_update(within=None if is_full else mirror_agenda.RECENT))
        full_write_at, self._full_write_at = self._full_write_at, 0  # After a failure, runs may be too old to find.
        self._untold = write_back.write(due)
        self._full_write_at = started + reconcile.FULL_PASS_SECONDS if is_full else full_write_at

    def _apply_for_duty(self) -> bool:
        """Once a heartbeat."""
        applied_at, self._applied_at = self._applied_at, self._node.seen_at
        return applied_at != self._applied_at and handover.try_to_lead(self._node)

    def _stock_has_run_unseen(self, charge: Handover, entries: Entries) -> bool:
        """A stock beat without this app announces nothing, but leaves later runs in the rows."""
        rows = table.rows().filter(last_run_at__lte=database.now())
        if not charge.since:
            stopped_at = charge.stock_stopped_at
            return bool(stopped_at and rows.filter(last_run_at__gt=stopped_at, total_run_count__gt=0).exists())
        if custom_schedulers.seen():  # A beat with its own model saves the rows of entries too.
            rows = rows.exclude(name__in=list(entries))
        ours = handover.last_sign_of_charge(charge)
        return bool(ours and rows.filter(last_run_at__gt=ours).exists())


def _with_fresh_connection(duty: Callable[[], object]) -> object:
    """Nothing else renews this thread's connection to rows that live in a database of their own."""
    try:
        return duty()
    except db.Error:
        db.connections[table.alias()].close()
        raise


def _finish(pid: int) -> None:
    if os.getpid() == pid:
        try:
            with database.own_connection():
                write_back.write_all()
        except db.Error as error:
            logger.warning("The last runs were not written to the periodic tasks: %s", database.describe(error))

"""What a Steadybeat beat does for django-celery-beat's rows: take them over, reconcile them and write runs back."""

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
from steadybeat.ledger.bridge import custom_schedulers, handover, poll, run_counts, sync
from steadybeat.ledger.bridge.handover import Handover
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node
from steadybeat.tasks.bridge import copied_entries, reconcile, table, write_back
from steadybeat.tasks.bridge.beat_schedule import Entries
from steadybeat.tasks.bridge.other_beats import refusals

logger = logging.getLogger(__name__)


def start(app: Any, duties: "Duties", entries: Entries) -> Entries:
    """Call before the first tick. Returns the entries that have no row."""
    try:
        begin = partial(duties.begin, app, entries)
        without_row = database.with_retries(begin, purpose="read periodic tasks", timeout=20)
    except db.Error as error:
        raise ConfigError(f"cannot read django-celery-beat's tables: {database.describe(error)}") from None
    atexit.register(_write_back_at_exit, os.getpid())
    return without_row


class Duties:
    """Only one beat, the leader, reconciles and writes back. The others poll until it is gone."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._reconciler = reconcile.Reconciler()
        self._unwritten: set[int] = set()
        self._full_write_at = 0.0
        self._is_leader = False
        self._may_have_new_runs = False
        self._tried_to_lead_at: datetime | None = None

    def begin(self, app: Any, entries: Entries) -> Entries:
        """Take the rows over if possible, and copy the entries to their rows. Returns the entries that have none."""
        if self._stock_has_run_unseen(handover.current(), entries):
            handover.hand_back(stock_is_alive=False)
        if not handover.take(self._node).since:
            logger.warning("Periodic tasks wait until the stock scheduler has stopped or been silent for a lease")
        sync.mark_stale(flagged=True)  # The process that flagged a row may only have lacked a package.
        return copied_entries.refresh(app, entries)

    def reconcile(self) -> bool:
        """Returns True while there is more to do. Its poll also shows whether `write_back` has work."""
        polled = poll.read(self._node)
        self._is_leader = polled.is_leader or self._try_to_lead()
        self._may_have_new_runs = polled.may_have_new_runs
        if not self._is_leader:
            return False
        is_waiting = not polled.handover.since and refusals.may_take_the_rows()
        return self._reconciler.step(handover.take(self._node) if is_waiting else polled.handover)

    def write_back(self) -> None:
        if not self._is_leader:
            self._full_write_at = 0
            return
        started = time.monotonic()
        is_full = started >= self._full_write_at
        if not (is_full or self._unwritten or self._may_have_new_runs):
            return
        due = self._unwritten | set(run_counts.rows_to_update(within=None if is_full else poll.RECENT))
        full_write_at = self._full_write_at
        self._full_write_at = 0  # If the write fails, check all rows next time: the runs may no longer be recent.
        self._unwritten = write_back.write(due)
        self._full_write_at = started + reconcile.FULL_PASS_SECONDS if is_full else full_write_at

    def _try_to_lead(self) -> bool:
        """Try to become the leader, at most once per heartbeat."""
        if self._tried_to_lead_at == (seen_at := self._node.seen_at):
            return False
        self._tried_to_lead_at = seen_at
        return handover.try_to_lead(self._node)

    def _stock_has_run_unseen(self, state: Handover, entries: Entries) -> bool:
        """A stock beat without this app sends no heartbeat. Only newer `last_run_at` values show that it ran."""
        rows = table.rows().filter(last_run_at__lte=database.now())
        if not state.since:
            stopped_at = state.stock_stopped_at
            return bool(stopped_at and rows.filter(last_run_at__gt=stopped_at, total_run_count__gt=0).exists())
        if custom_schedulers.seen():  # A beat with its own model saves the rows of entries too.
            rows = rows.exclude(name__in=list(entries))
        active_at = handover.last_active_at(state)
        return bool(active_at and rows.filter(last_run_at__gt=active_at).exists())


def reconnecting(duty: Callable[[], object]) -> object:
    """Closes the rows' connection after an error. If they have a database of their own, nothing else would."""
    try:
        return duty()
    except db.Error:
        db.connections[table.alias()].close()
        raise


def _write_back_at_exit(pid: int) -> None:
    if os.getpid() == pid:
        try:
            with database.own_connection():
                write_back.write_all()
        except db.Error as error:
            logger.warning("The last runs were not written to the periodic tasks: %s", database.describe(error))

"""Wraps another scheduler's send methods, so that pauses apply and no entry is sent by two beats."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django import db

from steadybeat.ledger import nodes
from steadybeat.ledger.bridge import send_guard
from steadybeat.ledger.db import database
from steadybeat.tasks.bridge import beat_schedule

logger = logging.getLogger(__name__)


class SendGuard:
    def __init__(self, scheduler: Any, *, has_rows: bool) -> None:
        self._scheduler = scheduler
        self._has_rows = has_rows
        self._entry_names = {*scheduler.app.conf.beat_schedule, beat_schedule.CLEANUP}
        self._blocked: set[str] = set()
        self._is_sending = False
        self._next_check_at = 0.0
        self.due_at: dict[str, datetime] = {}
        """By entry name, when the entry was last due, whether it was then sent or blocked."""

    def install(self) -> None:
        # `apply_entry` calls `apply_async`, but some schedulers call `apply_async` directly.
        for method in "apply_entry", "apply_async":
            setattr(self._scheduler, method, partial(self._send, method, getattr(self._scheduler, method)))

    def _send(self, method: str, send: Callable[..., Any], entry: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_sending:
            return send(entry, *args, **kwargs)
        if self._has_rows or entry.name in self._entry_names:
            self.due_at[entry.name] = datetime.now(UTC)
            self._check(entry)
        if entry.name in self._blocked:
            logger.debug('"%s" is not sent: it is paused in Steadybeat, or a Steadybeat beat sends it', entry.name)
            if method == "apply_async" and kwargs.get("advance", True):
                self._scheduler.reserve(entry)
            return None
        self._is_sending = True
        try:
            return send(entry, *args, **kwargs)
        finally:
            self._is_sending = False

    def _check(self, entry: Any) -> None:
        """If the database is down, keep the last answer, and skip the check for one lease so as not to delay sends."""
        if time.monotonic() < self._next_check_at:
            return
        try:
            may_send = database.with_retries(partial(self._may_send, entry), purpose="ask the ledger", timeout=0.2)
        except db.Error as error:
            self._next_check_at = time.monotonic() + nodes.lease().total_seconds()
            logger.debug('Steadybeat cannot tell whether "%s" is paused: %s', entry.name, database.describe(error))
        else:
            (self._blocked.discard if may_send else self._blocked.add)(entry.name)

    def _may_send(self, entry: Any) -> bool:
        if not self._has_rows:
            return send_guard.may_send_entry(beat_schedule.job_name(entry.name))
        row = getattr(entry, "model", None)
        is_a_row = isinstance(getattr(row, "pk", None), int) and hasattr(row, "one_off")
        return not (row and is_a_row) or send_guard.may_send_row(row.pk, is_one_off=row.one_off)

"""One short transaction: lock rows, change them as objects, and have the changes written together."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

from django import db
from django.dispatch import Signal

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Change, Job, Marker, Row, Run

logger = logging.getLogger(__name__)
R = TypeVar("R", bound=Row)

BULKY = {Job: ("settings", "description")}
"""Columns that the engine's transactions leave unread."""


class Transaction:
    """Lock a job before its runs, a run before its parts, and the places last.

    Changes are found by comparison, so assign a new JSON value rather than editing one in place.
    """

    def __init__(self) -> None:
        self._connection = database.connection()
        self._now: datetime | None = None
        self._rows: dict[tuple[type[Row], Any], Any] = {}
        self._as_stored: dict[tuple[type[Row], Any], dict[str, Any]] = {}
        self._new: defaultdict[type[Row], list[Row]] = defaultdict(list)
        self._last_steps: defaultdict[Callable[[Transaction, list[Any]], object], list[Any]] = defaultdict(list)

    @property
    def now(self) -> datetime:
        """The database's time at the first statement."""
        if self._now is None:
            self._now = database.now()
        return self._now

    def read_clock_again(self) -> None:
        """For decisions that must not rest on a time from before the wait for a lock."""
        self._now = None

    def set_clock(self, now: datetime) -> None:
        """Instead of `read_clock_again`, where a statement after the last lock has read the time anyway."""
        self._now = now

    def lock(
        self,
        model: type[R],
        where: str,
        params: Sequence[Any] = (),
        *,
        skip_locked: bool = False,
        whole: bool = False,
    ) -> list[R]:
        """The rows that match an SQL condition, in which `{now}` stands for the database's time."""
        table = sql.table(model)
        columns, selection = table.selection(() if whole else BULKY.get(model, ()))  # type: ignore[arg-type]
        vendor = self._connection.vendor
        if vendor == "sqlite":
            self._now = self.now
            locking = ""
        else:
            locking = " FOR UPDATE SKIP LOCKED" if skip_locked else " FOR UPDATE"
        if "{now}" in where:
            if self._now is None and vendor == "postgresql":
                where = where.replace("{now}", database.CLOCK_SQL[vendor])
            else:
                where, params = where.replace("{now}", "%s"), [self.now, *params]
        if reads_clock := self._now is None:
            selection += f", {database.clock_columns(self._connection)}"
        rows = sql.fetch(f"SELECT {selection} FROM {table.name} WHERE {where}{locking}", params)
        if reads_clock and rows:
            self._now = database.read_clock(rows[0][-1])
        return [self._track(table.read(columns, row)) for row in rows]

    def lock_all(self, model: type[R], ids: Collection[Any]) -> list[R]:
        among, params = sql.one_of("id", ids)
        return self.lock(model, f"{among} ORDER BY id", params)

    def lock_job(self, job_id: int) -> Job | None:
        return self._rows.get((Job, job_id)) or next(iter(self.lock(Job, "id = %s", [job_id])), None)

    def lock_job_named(self, name: str) -> Job:
        for job in self.lock(Job, "name = %s AND NOT deleted", [name], whole=True):
            self.read_clock_again()
            return job
        raise NotFoundError(f'no job named "{name}"')

    def lock_run(self, job_id: int, run_id: uuid.UUID) -> tuple[Job, Run] | None:
        job = self.lock_job(job_id)
        runs = self.lock(Run, "id = %s", [run_id])
        return (job, runs[0]) if job and runs else None

    def lock_marker(self, name: str) -> Marker:
        if not (found := self.lock(Marker, "name = %s", [name])):
            Marker.objects.bulk_create([Marker(name=name)], ignore_conflicts=True)
            found = self.lock(Marker, "name = %s", [name])
        self.read_clock_again()
        return found[0]

    def add(self, model: type[R], **values: Any) -> R:
        """A new row, inserted at the next flush. An automatic key is not read back."""
        row = sql.table(model).new(**values)
        self._new[model].append(row)
        return row

    def insert_now(self, row: R) -> R:
        """Insert a row at once, and keep it in hand with its automatic key."""
        row.save(force_insert=True)
        return self._track(row)

    def added(self, model: type[R]) -> list[R]:
        """The new rows that have not been flushed yet."""
        return self._new[model]  # type: ignore[return-value]

    def in_hand(self, model: type[R]) -> list[R]:
        """The rows that are locked, or new and flushed."""
        return [row for (kind, _), row in self._rows.items() if kind is model]

    def at_end(self, step: "Callable[[Transaction, list[R]], object]", row: R) -> None:
        """Have `step` called once, with all the rows given for it, when nothing else remains to be locked."""
        self._last_steps[step].append(row)

    def audit(self, actor: str, action: str, job: Job | None = None, **detail: Any) -> None:
        self.add(
            Change,
            at=self.now,
            actor=actor[:255],
            action=action,
            job_name=job.name if job else "",
            detail=detail,
        )

    def announce(self, signal: Signal, job: Job, **details: Any) -> None:
        for _, result in signal.send_robust(Job, job=job, now=self.now, **details):
            # Django has logged it. A faulty receiver must not cost an outcome, but a broken transaction is void.
            if isinstance(result, db.Error):
                raise result

    def changed(self, row: Row) -> list[str]:
        """The columns of a locked row that differ from what is stored."""
        state = vars(row)
        return [column for column, value in self._as_stored[type(row), row.pk].items() if state[column] != value]

    def flush(self) -> None:
        """Write what has changed so far, so that queries see it."""
        updates: defaultdict[type[Row], tuple[list[Row], set[str]]] = defaultdict(lambda: ([], set()))
        for key, row in self._rows.items():
            if changed := self.changed(row):
                updates[key[0]][0].append(row)
                updates[key[0]][1].update(changed)
                self._as_stored[key].update((column, vars(row)[column]) for column in changed)
        for model, (rows, columns) in updates.items():
            sql.table(model).update(rows, sorted(columns))
        new, self._new = self._new, defaultdict(list)
        for model, rows in new.items():
            if rows:
                sql.table(model).insert(rows)
            for row in rows:
                if row.pk is not None:
                    self._track(row)

    def take_last_steps(self) -> None:
        while self._last_steps:
            step, rows = self._last_steps.popitem()
            step(self, rows)

    def forget(self) -> None:
        """Flush, and stop watching the rows read so far. Keeps a long transaction's cost linear."""
        self.flush()
        self._rows.clear()
        self._as_stored.clear()

    def _track(self, row: R) -> R:
        key = (type(row), row.pk)
        if key not in self._rows:
            self._rows[key] = row
            self._as_stored[key] = vars(row).copy()
        known: R = self._rows[key]
        return known


@contextmanager
def transaction() -> Iterator[Transaction]:
    with database.atomic():
        txn = Transaction()
        yield txn
        txn.take_last_steps()
        txn.flush()

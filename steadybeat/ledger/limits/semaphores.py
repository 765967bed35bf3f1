"""Reads and writes the rows of semaphores. Whoever decides by them must call `lock` first.

One marker row is the mutex for all semaphores. It is locked last, and its holder waits for no row but a guard, which is
only ever held for one statement that waits for nothing. So it cannot deadlock.
"""

import uuid
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.limits import rates
from steadybeat.ledger.limits.needs import Kind, Need, kind_of
from steadybeat.ledger.models import Marker, Place, PlaceGuard, Run, Work
from steadybeat.ledger.transaction import Transaction

GUARD_DIGITS = 3
"""This many digits at the end of a semaphore's name are the number of its guard."""

_MARKER = "places"
_TABLE = Place._meta.db_table
_GUARDS = PlaceGuard._meta.db_table


class Ticket(NamedTuple):
    """A waiter's place in the queue. The lowest goes first."""

    precedence: int
    position: int


class State(NamedTuple):
    name: str
    held: int
    smallest_size: int | None
    """The least of the sizes that its holders gave."""
    first: Place | None
    """The request at the head of its queue."""

    def free_at(self, txn: Transaction, need: Need) -> datetime | None:
        """When it has room for `need`, or None if a holder must give up its place first."""
        if self.held >= _size_for(need, self.smallest_size):
            return None
        return rates.free_at(txn, need, reserved=self.held) if need.period else txn.now

    def has_room(self, txn: Transaction, need: Need) -> bool:
        return (at := self.free_at(txn, need)) is not None and at <= txn.now


def lock(txn: Transaction) -> None:
    if not any(marker.name == _MARKER for marker in txn.tracked(Marker)):
        txn.lock_marker(_MARKER)


def read(name: str) -> State:
    if kind_of(name) in (Kind.CONCURRENCY, Kind.CONCURRENCY_PER) and database.connection().vendor == "postgresql":
        _take_guard(int(name[-GUARD_DIGITS:], 16))
    table = sql.table(Place)
    columns, selection = table.selection()
    query = f"""
        SELECT holders.*, head.*
        FROM (SELECT COUNT(*) AS held, MIN(size) AS smallest FROM {_TABLE} WHERE name = %s AND granted = TRUE) holders
        LEFT JOIN (
            SELECT {selection} FROM {_TABLE} WHERE name = %s AND granted = FALSE
            ORDER BY precedence, position, run_id, part_id LIMIT 1
        ) head ON TRUE
    """
    [(held, smallest_size, *head)] = sql.fetch(query, [name, name])
    return State(name, held, smallest_size, table.read(columns, head) if head[0] else None)


def is_any_overfull(granted: Collection[Need]) -> bool:
    """An edit gives running work its places even in a full semaphore. This only reads, and so needs no `lock`."""
    if not (by_name := {need.name: need for need in granted if not need.period}):
        return False
    among, names = sql.one_of("name", list(by_name))
    query = f"SELECT name, COUNT(*), MIN(size) FROM {_TABLE} WHERE {among} AND granted = TRUE GROUP BY name"
    return any(held > _size_for(by_name[name], smallest) for name, held, smallest in sql.fetch(query, names))


def add(work: Work, needs: Collection[Need], waiting: Ticket | None = None) -> None:
    """Grant it these places or, given a ticket, put it in their queues."""
    table = sql.table(Place)
    shared = {_column(work): work.id} | (waiting._asdict() if waiting else {"granted": True})
    if needs:
        table.insert([table.new(**need._asdict(), **shared) for need in needs])


def grant_requested(work: Work) -> None:
    sql.execute(f"UPDATE {_TABLE} SET granted = TRUE, due_at = NULL WHERE {_column(work)} = %s", [work.id])


def remove(work: Work, needs: Collection[Need]) -> None:
    if needs:
        among, names = sql.one_of("name", [need.name for need in needs])
        # The index on the name would lead through all of a long queue.
        among = among.replace("name", "LTRIM(name)", 1)
        sql.execute(f"DELETE FROM {_TABLE} WHERE {_column(work)} = %s AND {among}", [work.id, *names])


def remove_all(works: Iterable[Work]) -> None:
    by_column: dict[str, list[uuid.UUID]] = {}
    for work in works:
        by_column.setdefault(_column(work), []).append(work.id)
    for column, ids in by_column.items():
        among, params = sql.one_of(column, ids)
        sql.execute(f"DELETE FROM {_TABLE} WHERE {among}", params)


def look_again(request: Place, at: datetime | None) -> None:
    """Have beat try to grant it at that time."""
    if request.due_at != at:
        sql.execute(f"UPDATE {_TABLE} SET due_at = %s WHERE id = %s", [at, request.pk])


def _size_for(need: Need, smallest_of_holders: int | None) -> int:
    """Jobs may disagree on a lock's size, and none of them may see its own exceeded."""
    return min(need.size, smallest_of_holders or need.size) if need.kind is Kind.LOCK else need.size


def _column(work: Work) -> str:
    return "run_id" if isinstance(work, Run) else "part_id"


def _take_guard(number: int) -> None:
    """Waits for any statement of `postgres_pull` that uses the semaphore, and makes later ones leave it alone."""
    update = f"UPDATE {_GUARDS} SET version = version + 1 WHERE id = %s"
    if not sql.execute(update, [number]):
        numbers = f"generate_series(0, {16**GUARD_DIGITS - 1})"
        sql.execute(f"INSERT INTO {_GUARDS} (id, version) SELECT {numbers}, 0 ON CONFLICT DO NOTHING")
        sql.execute(update, [number])

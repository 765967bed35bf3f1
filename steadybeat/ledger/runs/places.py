"""Locks across jobs. Each is a named semaphore with a number of places; a plain lock has one.

A run gets all of its places or none, and the oldest waiter goes first. The transaction that frees a place also grants
it to the next waiter. One marker row is the mutex for all places. It is locked last, and its holder never waits for
another row, so it cannot deadlock.
"""

import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence

from django.db.models import Count, F, Max, Q

from steadybeat.ledger import sql
from steadybeat.ledger.models import Cause, Place, Run
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction, transaction

NAMES_AT_ONCE = 50

_MARKER = "places"
_DELETED_JOB = "\tjob "  # No lock's name has a tab.
_KEY = "\tkey "
_TABLE = Place._meta.db_table
_NEXT_WITH_ROOM = f"""
    SELECT run_id
    FROM (SELECT run_id, size FROM {_TABLE} WHERE name = %s AND granted = FALSE ORDER BY run_id LIMIT 1) head
    WHERE size > (SELECT COUNT(*) FROM {_TABLE} WHERE name = %s AND granted = TRUE)
"""


def request(txn: Transaction, run: Run, sizes: Mapping[str, int]) -> bool:
    """Replace a locked run's places with these. If one is taken, block the run and return False."""
    txn.lock_marker(_MARKER)
    previous = run.places or []
    if previous:
        _delete_places([run])
    run.places = sorted(sizes) or None
    for name, size in sizes.items():
        txn.add(Place, name=name, size=size, run_id=run.id)
    txn.flush()
    if taken := next((name for name in run.places or () if not _is_next(run, name)), None):
        Transition.BLOCK.apply(run, txn.now)
        run.set_reason(Cause.WAITING_FOR_LOCK, _waiting_for(taken))
    elif sizes:
        _mark_granted(run)
    _grant(txn, previous)
    return not taken


def release(txn: Transaction, run: Run) -> None:
    """Free the places that a locked run holds, and withdraw its requests for others."""
    if run.places:
        txn.defer(_free_and_grant, sql.table(Run).new(id=run.id, places=run.places))
        run.places = None


def unblock(txn: Transaction, run: Run) -> None:
    """Put a blocked run into the outbox. It needs a new message, since a worker has consumed its last."""
    Transition.UNBLOCK.apply(run, txn.now)
    run.sends = 0
    run.clear_reason()


def of_deleted_job(name: str) -> str:
    """The lock that a deleted job's runs hold until they stop, so that a new job of that name cannot overlap them."""
    return _DELETED_JOB + name


def of_key(digest: uuid.UUID) -> str:
    """The lock that keeps the enqueued runs of one key from overlapping."""
    return _KEY + digest.hex


def force_grant(txn: Transaction, run: Run, name: str) -> None:
    """Give a running run another place, even if the semaphore is full."""
    txn.add(Place, name=name, run_id=run.id, granted=True)
    run.places = [*(run.places or ()), name]


def deleted_jobs_still_running(names: Collection[str]) -> set[str]:
    held = Place.objects.filter(name__in=[of_deleted_job(name) for name in names]).values_list("name", flat=True)
    return {name.removeprefix(_DELETED_JOB) for name in held}


def grant_skipped_waiters() -> None:
    """Grant the places whose next waiter was locked by another transaction when they were freed."""
    semaphores = Place.objects.values("name").annotate(held=Count("id", filter=Q(granted=True)), all=Count("id"))
    with_room = semaphores.alias(room=Max("size")).filter(held__lt=F("room"), all__gt=F("held"))
    names = list(with_room.values_list("name", flat=True))
    for at in range(0, len(names), NAMES_AT_ONCE):
        with transaction() as txn:
            txn.lock_marker(_MARKER)
            _grant(txn, names[at : at + NAMES_AT_ONCE])


def _free_and_grant(txn: Transaction, released: list[Run]) -> None:
    txn.flush()
    txn.lock_marker(_MARKER)
    _delete_places(released)
    _grant(txn, {name for run in released for name in run.places})


def _grant(txn: Transaction, names: Iterable[str]) -> None:
    pending = set(names)
    while pending:
        name = pending.pop()
        # Skip a locked waiter: the transaction that is cancelling it may be waiting for our marker.
        for waiter in txn.lock(Run, f"id = ({_NEXT_WITH_ROOM})", [name, name], skip_locked=True):
            if taken := next((other for other in waiter.places if other != name and not _is_next(waiter, other)), None):
                waiter.set_reason(Cause.WAITING_FOR_LOCK, _waiting_for(taken))
                continue
            unblock(txn, waiter)
            # A semaphore of one place is now full. Only larger ones need a search for another waiter.
            if _mark_granted(waiter, "size = 1") < len(waiter.places):
                _mark_granted(waiter)
                pending.update(waiter.places)


def _is_next(run: Run, name: str) -> bool:
    return bool(sql.fetch(f"{_NEXT_WITH_ROOM} AND run_id = %s", [name, name, run.id]))


def _mark_granted(run: Run, condition: str = "TRUE") -> int:
    return sql.execute(f"UPDATE {_TABLE} SET granted = TRUE WHERE run_id = %s AND {condition}", [run.id])


def _delete_places(runs: Sequence[Run]) -> None:
    among, ids = sql.one_of("run_id", [run.id for run in runs])
    sql.execute(f"DELETE FROM {_TABLE} WHERE {among}", ids)


def _waiting_for(name: str) -> str:
    if name.startswith(_DELETED_JOB):
        return "waiting for a run of the deleted job of this name to stop"
    if name.startswith(_KEY):
        return "waiting for an earlier run with its key to end"
    return f'waiting for the lock "{name}"'

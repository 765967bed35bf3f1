"""A rate is a sliding window over numbered starts, so one look-up finds the start that must leave the window next."""

from datetime import datetime, timedelta

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.limits.needs import Need
from steadybeat.ledger.models import Start
from steadybeat.ledger.transaction import Transaction

PRUNED_AT_ONCE = 1000

_TABLE = Start._meta.db_table
_LATEST = f"SELECT number FROM {_TABLE} WHERE name = %s ORDER BY name DESC, number DESC LIMIT 1"


def free_at(txn: Transaction, need: Need, *, reserved: int) -> datetime:
    """When there is room for one more start, besides those that are granted but have not happened yet."""
    query = f"SELECT at FROM {_TABLE} WHERE name = %s AND number = ({_LATEST}) - %s"
    for row in sql.fetch(query, [need.name, need.name, need.size - reserved - 1]):
        return sql.table(Start).read(["at"], row).at + timedelta(seconds=need.period)
    return txn.now


def record_start(txn: Transaction, need: Need) -> None:
    sql.execute(
        f"INSERT INTO {_TABLE} (name, number, at, kept_until) SELECT %s, COALESCE(({_LATEST}), 0) + 1, %s, %s",
        [need.name, need.name, txn.now, txn.now + timedelta(seconds=need.period)],
    )


def prune() -> bool:
    """Delete starts that have left their window. True if there may be more."""
    # The margin is for a transaction that decides by a time which it read a moment ago.
    old = Start.objects.filter(kept_until__lt=database.now() - timedelta(seconds=10))
    ids = list(old.values_list("pk", flat=True)[:PRUNED_AT_ONCE])
    if ids:
        Start.objects.filter(pk__in=ids).delete()
    return len(ids) == PRUNED_AT_ONCE

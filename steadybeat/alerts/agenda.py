"""Which alert duties have work. One ready-made statement, since an idle beat asks twice a second."""

from typing import NamedTuple

from steadybeat.alerts.models import UNDELIVERED, Alert, Delivery, Incident, StaleCheck
from steadybeat.ledger import database, tables
from steadybeat.ledger.models import Row


class Agenda(NamedTuple):
    mail: bool
    follow_ups: bool
    stale_checks: bool


def look() -> Agenda:
    clock = database.CLOCK_SQL.get(database.connection().vendor, "%s")

    # MIN reads one end of an index, whatever the planner believes of the table.
    def is_due(model: type[Row], column: str) -> str:
        return f"(SELECT MIN({column}) FROM {model._meta.db_table}) <= {clock}"

    deliveries = Delivery._meta.db_table
    waiting = [f"(SELECT MIN(channel) FROM {deliveries} WHERE state = '{state}') IS NOT NULL" for state in UNDELIVERED]
    mail = " OR ".join([is_due(Alert, "due_at"), *waiting])
    follow_ups = f"{is_due(Incident, 'recover_at')} OR {is_due(Incident, 'remind_at')}"
    sql = f"SELECT {mail}, {follow_ups}, {is_due(StaleCheck, 'due_at')}"
    [answers] = tables.fetch(sql, [database.now() for _ in range(sql.count("%s"))])
    return Agenda(*map(bool, answers))

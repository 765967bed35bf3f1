"""What a beat asks about the rows every second, in one ready-made statement."""

import json
from datetime import timedelta
from typing import NamedTuple

from steadybeat.ledger import sql
from steadybeat.ledger.bridge import handover, run_counts
from steadybeat.ledger.bridge.handover import Handover
from steadybeat.ledger.models import Marker, Node, Run
from steadybeat.ledger.models.periodic_task import Mirror

RECENT = timedelta(seconds=15)
"""Longer than any firing transaction stays open."""

_MARKER = f"(SELECT value FROM {Marker._meta.db_table} WHERE name = %s)"
_HAS_MIRRORS = f"(SELECT MIN(id) FROM {Mirror._meta.db_table}) IS NOT NULL"
_NEWEST_RUN = f"(SELECT id FROM {Run._meta.db_table} ORDER BY id DESC LIMIT 1)"
_SQL = f"SELECT {_MARKER}, {_MARKER}, {_HAS_MIRRORS} AND {_NEWEST_RUN} >= %s"


class Agenda(NamedTuple):
    is_on_duty: bool
    charge: Handover
    may_have_news: bool


def read(beat: Node) -> Agenda:
    # The last heartbeat serves as the time: it is never ahead, so no recent run is overlooked.
    recent = run_counts.lowest_id_at(beat.seen_at - RECENT)
    [(holder, charge, has_runs)] = sql.fetch(_SQL, [handover.DUTY, handover.CHARGE, recent])
    is_on_duty = json.loads(holder or "null") == str(beat.pk)
    return Agenda(is_on_duty, Handover.model_validate_json(charge or "{}"), bool(has_runs))

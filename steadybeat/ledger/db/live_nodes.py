"""Finds out which beats and workers are alive before a migration, by watching their heartbeats.

They are of another version, perhaps with another lease, so only the first release's columns are read.
"""

import logging
import time
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.apps.registry import Apps
from django.db.models import Max

from steadybeat.ledger import pace
from steadybeat.ledger.db import database

logger = logging.getLogger(__name__)

SHORTEST_SILENCE = timedelta(seconds=20)
"""The default lease. A shorter one in this process says nothing about the others."""
POLL_SECONDS = 0.2


class _Heartbeat(NamedTuple):
    label: str
    at: datetime
    lapses_at: datetime


def find_alive(apps: Apps) -> list[str]:
    """Names those that write a heartbeat. One that was killed a moment ago is waited for, until its lease lapses.

    `apps` holds the models as the database has them now.
    """
    if "steadybeat_node" not in database.connection().introspection.table_names() or not _has_models(apps):
        return []
    silence = max(pace.lease(), SHORTEST_SILENCE)
    # Two heartbeats. Just after a database outage, even a long silence proves nothing.
    least_until = database.now() + silence / 5
    first = _heartbeats(apps, silence)
    has_told = False
    while latest := _heartbeats(apps, silence):
        now = database.now()
        alive = sorted(beat.label for key, beat in latest.items() if key not in first or beat.at != first[key].at)
        if len(alive) == len(latest) or (alive and now >= least_until):
            return alive
        if now >= least_until:
            if not (recent := [beat for beat in latest.values() if beat.lapses_at > now]):
                break
            if not has_told:
                seconds = (max(beat.lapses_at for beat in recent) - now).total_seconds()
                labels = ", ".join(sorted(beat.label for beat in recent))
                logger.warning("Waiting up to %.0f s to be sure that these have ended: %s.", seconds, labels)
                has_told = True
        time.sleep(POLL_SECONDS)
    return []


def _has_models(apps: Apps) -> bool:
    return any(config.label == "steadybeat" for config in apps.get_app_configs())


def _heartbeats(apps: Apps, silence: timedelta) -> dict[UUID, _Heartbeat]:
    """Of the processes that have not reported their end. A worker in warm shutdown has not."""

    def rows(model: str) -> Any:
        return apps.get_model("steadybeat", model)._base_manager.using(database.alias())

    # The leases of its work show when a worker has a longer lease than this process.
    leases = [
        lease
        for model in ("Run", "Part")
        for lease in rows(model).filter(stage="running").values_list("worker").annotate(Max("due_at"))
    ]
    return {
        key: _Heartbeat(f'{role} "{name}"', at, max([at + silence, *(end for of, end in leases if of == name)]))
        for key, role, name, at in rows("Node").filter(stopped_at=None).values_list("id", "role", "name", "seen_at")
    }

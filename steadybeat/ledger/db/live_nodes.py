"""Finds out which beats and workers are alive before a migration, by watching their heartbeats.

They run another version, perhaps with another lease, so only columns from the first release are read.
"""

import logging
import time
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.apps.registry import Apps
from django.db.models import Max

from steadybeat.ledger import nodes
from steadybeat.ledger.db import database

logger = logging.getLogger(__name__)

MIN_LEASE = timedelta(seconds=20)
"""The default lease. This process may have a shorter one, but the others need not."""
POLL_SECONDS = 0.2


class _Heartbeat(NamedTuple):
    label: str
    at: datetime
    expires_at: datetime


def find_alive(apps: Apps) -> list[str]:
    """Names the nodes that send a heartbeat. For a node that was just killed, it waits until the lease expires.

    `apps` holds the models as the database has them now.
    """
    if "steadybeat_node" not in database.connection().introspection.table_names() or not _has_models(apps):
        return []
    lease = max(nodes.lease(), MIN_LEASE)
    # Watch for at least two heartbeats: just after a database outage, live nodes have old heartbeats too.
    watch_until = database.now() + lease / 5
    first = _heartbeats(apps, lease)
    has_warned = False
    while latest := _heartbeats(apps, lease):
        now = database.now()
        alive = sorted(node.label for key, node in latest.items() if key not in first or node.at != first[key].at)
        if len(alive) == len(latest) or (alive and now >= watch_until):
            return alive
        if now >= watch_until:
            if not (recent := [node for node in latest.values() if node.expires_at > now]):
                break
            if not has_warned:
                seconds = (max(node.expires_at for node in recent) - now).total_seconds()
                labels = ", ".join(sorted(node.label for node in recent))
                logger.warning("Waiting up to %.0f s to be sure that these have ended: %s.", seconds, labels)
                has_warned = True
        time.sleep(POLL_SECONDS)
    return []


def _has_models(apps: Apps) -> bool:
    return any(config.label == "steadybeat" for config in apps.get_app_configs())


def _heartbeats(apps: Apps, lease: timedelta) -> dict[UUID, _Heartbeat]:
    """The last heartbeats of the nodes that have not reported stopping, which include workers in warm shutdown."""

    def rows(model: str) -> Any:
        return apps.get_model("steadybeat", model)._base_manager.using(database.alias())

    # A worker may have a longer lease than this process. The leases of its runs and parts show that.
    ends = [
        worker_and_end
        for model in ("Run", "Part")
        for worker_and_end in rows(model).filter(stage="running").values_list("worker").annotate(Max("due_at"))
    ]
    return {
        key: _Heartbeat(f'{role} "{name}"', at, max([at + lease, *(end for worker, end in ends if worker == name)]))
        for key, role, name, at in rows("Node").filter(stopped_at=None).values_list("id", "role", "name", "seen_at")
    }

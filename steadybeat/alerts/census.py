"""Who is alive. The duties of one round share a single reading."""

from datetime import datetime
from typing import NamedTuple

from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, Role


class Census(NamedTuple):
    """The live nodes, oldest first."""

    now: datetime
    beats: list[Node]
    workers: list[Node]

    @classmethod
    def take(cls) -> "Census":
        now = database.now()
        beats, workers = (list(nodes.live(role, now).order_by("started_at")) for role in (Role.BEAT, Role.WORKER))
        return cls(now, beats, workers)

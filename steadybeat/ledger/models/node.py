"""Beats and workers, and the named values that they share."""

import uuid
from enum import StrEnum
from typing import Any

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import ExactName, JsonText

OWN_QUEUE_PREFIX = "steadybeat.to."


class NodeKind(StrEnum):
    BEAT = "beat"
    WORKER = "worker"


class Node(Row):
    """A beat or a worker, from its start to its stop. A restart makes a new row."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    role = models.CharField(max_length=10)
    name = models.CharField(max_length=255)
    queues = JsonText(default=list)
    executors = JsonText(default=list)
    concurrency = models.IntegerField(default=0)
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField(db_index=True)
    steady_since = models.DateTimeField(help_text="Since when it has reached the database without a break.")
    stopping_since = models.DateTimeField(null=True, help_text="A worker that ends its runs, and takes no more.")
    stopped_at = models.DateTimeField(null=True)
    broker_down_since = models.DateTimeField(null=True, help_text="As a beat sees it.")
    queue_depths = JsonText(default=dict, help_text="Messages waiting in each queue, as a beat sees it.")

    def __str__(self) -> str:
        return self.name

    @property
    def own_queue(self) -> str:
        """The queue that only this worker consumes, for broadcast runs."""
        return OWN_QUEUE_PREFIX + self.id.hex


class Marker(Row):
    """A named value that the whole platform shares. Locking its row lets one process at a time do a duty."""

    name = ExactName(max_length=255, primary_key=True)
    value = JsonText(null=True)

    @classmethod
    def read(cls, name: str) -> Any:
        """The value, without a lock. None if it was never set."""
        return cls.objects.filter(name=name).values_list("value", flat=True).first()

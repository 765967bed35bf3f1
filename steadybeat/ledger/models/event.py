"""Events, and the outbox that wakes waiting steps and following jobs."""

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import ExactName, JsonText


class Event(Row):
    id = models.UUIDField(primary_key=True)
    name = ExactName(max_length=255)
    payload = JsonText(null=True)
    key = models.CharField(max_length=64, null=True, unique=True, help_text="A hash of its name and idempotency key.")  # noqa: DJ001
    at = models.DateTimeField(db_index=True)

    class Meta(Row.Meta):
        indexes = [models.Index(fields=["name", "at", "id"], name="steadybeat_event_name")]


class EventUse(Row):
    """A run of a workflow has had an event. Its later attempts share its key, and so keep the event."""

    event_id = models.UUIDField()
    job_id = models.BigIntegerField()
    workflow_key = models.UUIDField(db_index=True)
    at = models.DateTimeField()

    class Meta(Row.Meta):
        constraints = [models.UniqueConstraint(fields=["event_id", "job_id"], name="steadybeat_event_once")]


class Wakeup(Row):
    """Asks for a look at one waiting run, or at all that await a subject."""

    id = models.UUIDField(primary_key=True)
    due_at = models.DateTimeField(db_index=True)
    run_id = models.UUIDField(null=True)
    subject = ExactName(max_length=300, default="")

    # Only for a job's success.
    success = JsonText(null=True, help_text="What becomes the `follows` of its followers' runs.")
    slot = models.DateTimeField(null=True)
    started_by = models.CharField(max_length=255, null=True)  # noqa: DJ001

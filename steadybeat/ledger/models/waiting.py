"""What runs wait for. Each waiting list is indexed, so its first run is found at once however long the list is."""

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import ExactName
from steadybeat.ledger.models.job import Job
from steadybeat.ledger.models.run import Run


class Place(Row):
    """A run holds, or waits for, one permit of a named semaphore. A lock is a semaphore with one permit."""

    name = ExactName(max_length=255)
    size = models.IntegerField(default=1, help_text="How many places the name has.")
    run = models.ForeignKey(Run, models.DO_NOTHING, related_name="+", db_constraint=False)
    granted = models.BooleanField(default=False)

    class Meta(Row.Meta):
        indexes = [models.Index(fields=["name", "granted", "run"], name="steadybeat_place_line")]


class Turn(Row):
    """A held run's entry in its job's waiting list."""

    run = models.OneToOneField(Run, models.DO_NOTHING, primary_key=True, related_name="+", db_constraint=False)
    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    is_backfill = models.BooleanField()

    class Meta(Row.Meta):
        indexes = [models.Index(fields=["job", "is_backfill", "run"], name="steadybeat_turn_line")]


class JobEdit(Row):
    """An edit of a job that has yet to be applied to its waiting runs."""

    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    at = models.DateTimeField()
    due_at = models.DateTimeField(db_index=True)

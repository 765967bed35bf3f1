"""What runs wait for. Each line is an index, so that its first run is found at once however long it is."""

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import ExactName
from steadybeat.ledger.models.job import Job
from steadybeat.ledger.models.run import Run


class Place(Row):
    """A run has, or waits for, one of the counted places of a name. A lock is a name with one place."""

    name = ExactName(max_length=255)
    size = models.IntegerField(default=1, help_text="How many places the name has.")
    run = models.ForeignKey(Run, models.DO_NOTHING, related_name="+", db_constraint=False)
    granted = models.BooleanField(default=False)

    class Meta(Row.Meta):
        indexes = [models.Index(fields=["name", "granted", "run"], name="steadybeat_place_line")]


class Turn(Row):
    """A held run in its job's line."""

    run = models.OneToOneField(Run, models.DO_NOTHING, primary_key=True, related_name="+", db_constraint=False)
    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    is_backfill = models.BooleanField()

    class Meta(Row.Meta):
        indexes = [models.Index(fields=["job", "is_backfill", "run"], name="steadybeat_turn_line")]


class JobEdit(Row):
    """An edit that the job's waiting runs have yet to follow."""

    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    at = models.DateTimeField()
    due_at = models.DateTimeField(db_index=True)

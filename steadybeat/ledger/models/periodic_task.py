"""The link between a django-celery-beat row and its job."""

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import JsonText
from steadybeat.ledger.models.job import Job

STALE = -1
"""A digest or count that matches no real one, so storing it forces the row to be synced again."""


class Mirror(Row):
    """Links a `PeriodicTask` row to its job. The row may be in another database, so no query joins the two.

    Lock a mirror before its job.
    """

    id = models.BigIntegerField(primary_key=True, help_text="The PeriodicTask's id.")
    job = models.OneToOneField(Job, models.DO_NOTHING, related_name="mirror", db_constraint=False)
    digest = models.BigIntegerField(help_text="A digest of the row at its last sync.")
    timing = JsonText(default=list, help_text="The row's schedule, zone, start, end and one_off, as last planned.")
    armed = models.BooleanField(default=False, db_index=True, help_text="Planned since the handover.")
    one_off_slot = models.DateTimeField(null=True)
    is_spent = models.BooleanField(default=False, help_text="A one-off row that turned out to have run already.")

    # Which of the job's runs have been written back to the row's `last_run_at` and `total_run_count`.
    triggered_seen = models.BigIntegerField(default=0)
    uncounted_from = models.UUIDField(help_text="Runs with a lower id are in the row's count.")
    last_run_at = models.DateTimeField(null=True)
    run_count = models.BigIntegerField(default=0)

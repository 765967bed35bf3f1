"""Counts of outcomes that outlive pruning."""

from datetime import UTC, datetime

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import JsonText

__all__ = ["Rollup"]


class Rollup(Row):
    """There is one row, so that a reader gets the counts and their watermark from the same moment."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    through = models.DateTimeField(
        default=datetime(1970, 1, 1, tzinfo=UTC), help_text="Runs that ended until then are counted here."
    )
    outcomes = JsonText(default=dict, help_text="Runs by status, ever.")
    hours = JsonText(default=dict, help_text="Runs by status, for each of the latest hours.")
    lateness = JsonText(default=dict, help_text="Runs by the least bound, in seconds, that their lateness is within.")
    lateness_microseconds = models.BigIntegerField(default=0)

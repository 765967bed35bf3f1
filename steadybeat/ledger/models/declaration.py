"""What live beats declare in code."""

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import ExactName, JsonText
from steadybeat.ledger.models.node import Node

__all__ = ["Declaration", "Edition", "Owner"]


class Owner(Row):
    """A scheduler, or anything else in code that declares jobs."""

    name = ExactName(max_length=255, primary_key=True)
    revision = models.BigIntegerField(default=0, help_text="Goes up when its jobs change, so beats reread them.")
    has_jobs = models.BooleanField(default=False)
    removed_at = models.DateTimeField(null=True, help_text="Beats that started before this may not declare it again.")


class Edition(Row):
    """One version of an owner's job definitions. A higher key is newer, in whatever order beats restart."""

    owner = models.ForeignKey(Owner, models.DO_NOTHING, related_name="+")
    digest = models.CharField(max_length=64)
    job_names = JsonText(default=list)

    class Meta(Row.Meta):
        constraints = [models.UniqueConstraint(fields=["owner", "digest"], name="steadybeat_edition_once")]


class Declaration(Row):
    """Records that a beat has this edition in its code."""

    owner = models.ForeignKey(Owner, models.DO_NOTHING, related_name="declarations")
    edition = models.ForeignKey(Edition, models.DO_NOTHING, related_name="+")
    node = models.ForeignKey(Node, models.DO_NOTHING, related_name="+", db_constraint=False)

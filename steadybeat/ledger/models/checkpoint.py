"""What `run.checkpoint` stores."""

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import JsonText
from steadybeat.ledger.models.run import Run


class Checkpoint(Row):
    id = models.UUIDField(primary_key=True, help_text="A hash of its idempotency key and its name.")
    run = models.ForeignKey(
        Run,
        models.DO_NOTHING,
        related_name="+",
        db_constraint=False,
        help_text="An attempt of its slot or request, and for a step one of the workflow. It is kept as long as that.",
    )
    value = JsonText(null=True)
    was_awaited = models.BooleanField(default=False)

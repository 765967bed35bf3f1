"""What a job executed before an edit."""

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import JsonText
from steadybeat.ledger.models.job import Job


class Revision(Row):
    job = models.ForeignKey(Job, models.CASCADE, related_name="+", db_constraint=False)
    last_version = models.IntegerField(help_text="The last version of the job that had this executor and settings.")
    replaced_at = models.DateTimeField()
    executor = models.CharField(max_length=255)
    settings = JsonText(help_text="Masked, so that a secret does not outlive its removal from the job.")
    steps = JsonText(null=True, help_text="Those of a workflow, masked too.")

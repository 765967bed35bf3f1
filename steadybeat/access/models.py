"""API tokens, and the permissions behind the roles."""

from django.db import models
from django.utils.translation import gettext_noop

from steadybeat.ledger.models import Row
from steadybeat.ledger.models.fields import ExactName, JsonText

__all__ = ["Token"]


class Token(Row):
    name = ExactName(max_length=200, unique=True)
    role = models.SmallIntegerField()
    teams = JsonText(null=True, help_text="If set, its role holds only for the jobs of these teams.")
    jobs = JsonText(null=True, help_text="If set, its role holds only for the jobs of these names.")
    groups = JsonText(null=True, help_text="The names of the groups for which it may answer approvals.")
    digest = models.CharField(max_length=64, unique=True, help_text="The secret's SHA-256; the secret is not kept.")
    created_at = models.DateTimeField()
    created_by = models.CharField(max_length=255)
    expires_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)

    class Meta(Row.Meta):
        verbose_name = "access"  # Django's admin shows it beside the permissions.
        permissions = [
            ("viewer", gettext_noop("Viewer: can see jobs, runs and incidents")),
            ("operator", gettext_noop("Operator: can also run, pause, cancel and mute")),
            ("admin", gettext_noop("Admin: can also create, edit and delete jobs")),
        ]

"""Which user belongs to a person at the provider."""

from django.db import models

from steadybeat.ledger.models import Row

__all__ = ["Identity"]


class Identity(Row):
    """Outlives a deleted user, so that a name in the audit trail or on a run never passes to someone else."""

    digest = models.CharField(max_length=64, unique=True, help_text="The SHA-256 of the issuer and the subject.")
    username = models.CharField(max_length=150, unique=True)

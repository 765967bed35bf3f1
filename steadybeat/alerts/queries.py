"""Looking up incidents, alerts and deliveries."""

from django.db.models import QuerySet

from steadybeat.alerts.models import UNDELIVERED, Alert, Delivery, Incident
from steadybeat.ledger.models import Job


def incidents(job: Job | None = None, *, only_open: bool = False) -> QuerySet[Incident]:
    """Newest first."""
    found = Incident.objects.filter(closed_at=None) if only_open else Incident.objects.all()
    return (found.filter(job_id=job.pk) if job else found).order_by("-id")


def alerts(job: Job | None = None) -> QuerySet[Alert]:
    """Newest first, with their deliveries."""
    found = Alert.objects.filter(job_id=job.pk) if job else Alert.objects.all()
    return found.order_by("-id").prefetch_related("deliveries")


def undelivered() -> QuerySet[Delivery]:
    """Oldest first."""
    return Delivery.objects.filter(state__in=UNDELIVERED).order_by("id")

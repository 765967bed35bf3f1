"""Looking up incidents, alerts and deliveries, and their form as JSON."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from steadybeat.alerts.models import UNDELIVERED, Alert, Delivery, Incident, Mute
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


def incident_data(incident: Incident) -> dict[str, Any]:
    return {
        "id": str(incident.id),
        "job": incident.subject if incident.job_id else None,
        "subject": incident.subject,
        "rule": incident.rule,
        "rules": incident.rules,
        "summary": incident.summary,
        "run": incident.run_id and str(incident.run_id),
        "failures": incident.failures,
        "opened_at": _iso(incident.opened_at),
        "closed_at": _iso(incident.closed_at),
        "resolution": incident.resolution or None,
    }


def alert_data(alert: Alert) -> dict[str, Any]:
    return {
        "id": alert.pk,
        "incident": alert.incident_id and str(alert.incident_id),
        "job": alert.subject if alert.job_id else None,
        "subject": alert.subject,
        "rule": alert.rule,
        "summary": alert.summary,
        "run": alert.run_id and str(alert.run_id),
        "slot": _iso(alert.slot),
        "count": alert.count,
        "created_at": _iso(alert.created_at),
        "state": alert.state,
        "deliveries": [delivery_data(delivery) for delivery in alert.deliveries.all()],
    }


def delivery_data(delivery: Delivery) -> dict[str, Any]:
    return {
        "channel": delivery.channel,
        "state": delivery.state,
        "attempts": delivery.attempts,
        "last_error": delivery.last_error or None,
        "sent_at": _iso(delivery.sent_at),
    }


def mute_data(mute: Mute) -> dict[str, Any]:
    return {
        "job": mute.job.name if mute.job else None,
        "until": _iso(mute.until),
        "actor": mute.actor,
        "reason": mute.reason or None,
    }


def _iso(instant: datetime | None) -> str | None:
    return instant.isoformat() if instant else None

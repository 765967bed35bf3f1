"""What happens to an incident after it opens: recovery, reminder, manual resolution and pruning."""

import uuid
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet

from steadybeat.alerts import incidents, platform
from steadybeat.alerts.incidents import Event
from steadybeat.alerts.models import UNDELIVERED, Alert, Delivery, DeliveryState, Incident, Rule
from steadybeat.alerts.rules import deadlines, overdue
from steadybeat.alerts.settings import rules_of
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Job
from steadybeat.ledger.transaction import transaction

BATCH = 200
KEPT_FOR = timedelta(days=90)
ABANDON_AFTER = timedelta(days=1)


def follow_up(default_queue: str = "") -> bool:
    """Send the recoveries and reminders that are due. True if there may be more."""
    now = database.now()
    due = Incident.objects.filter(Q(recover_at__lte=now) | Q(remind_at__lte=now))
    job_ids = list(due.values_list("job_id", flat=True)[:BATCH])
    if None in job_ids:
        with transaction() as txn:
            txn.lock_marker(platform.MARKER)
            for incident in due.filter(job_id__isnull=True):
                _follow_up(incident, None, txn.now)
    if any(job_ids):
        due_job_ids = list(filter(None, job_ids))
        findings = overdue.find(due_job_ids, now, default_queue)
        with transaction() as txn:
            jobs = overdue.lock_jobs(txn, due_job_ids)
            overdue.report(jobs, findings, txn.now, default_queue)  # A job that still hangs has not recovered.
            for incident in due.filter(job_id__in=list(jobs)):
                _follow_up(incident, jobs[incident.job_id or 0], txn.now)
    return len(job_ids) == BATCH


def resolve(incident_id: uuid.UUID | str, *, actor: str) -> Incident:
    """Close an incident by hand, as for a job that will not run again. A later problem opens a new one."""
    try:
        incident = Incident.objects.get(pk=uuid.UUID(str(incident_id)))
    except (ValueError, Incident.DoesNotExist):
        raise NotFoundError(f'no incident "{incident_id}"') from None
    with transaction() as txn:
        job = txn.lock_job(incident.job_id) if incident.job_id else None
        if not job:
            txn.lock_marker(platform.MARKER)
        incident.refresh_from_db()
        if not incident.is_open:
            raise RefusedError(f"the incident is closed already: {incident.resolution}")
        incidents.close(incident, job, f"resolved by {actor}", txn.now)
        txn.audit(actor, "resolved", job, incident=str(incident.id))
    return incident


def prune(channel_names: Collection[str]) -> bool:
    """Delete old incidents, and abandon deliveries to removed channels. True if there may be more."""
    now = database.now()
    waiting = Delivery.objects.filter(state__in=UNDELIVERED, created_at__lt=now - ABANDON_AFTER)
    waiting.exclude(channel__in=channel_names).update(
        state=DeliveryState.ABANDONED, last_error="the channel is no longer configured"
    )
    incident_ids = _batch_of_ids(Incident.objects.filter(closed_at__lt=now - KEPT_FOR))
    notice_ids = _batch_of_ids(Alert.objects.filter(created_at__lt=now - KEPT_FOR, incident_id__isnull=True))
    alerts = Alert.objects.filter(Q(incident_id__in=incident_ids) | Q(pk__in=notice_ids))
    Delivery.objects.filter(alert_id__in=list(alerts.values_list("pk", flat=True))).delete()
    alerts.delete()
    Incident.objects.filter(pk__in=incident_ids).delete()
    return BATCH in (len(incident_ids), len(notice_ids))


def _follow_up(incident: Incident, job: Job | None, now: datetime) -> None:
    if job and not rules_of(job).enabled:
        incidents.close(incident, job, "its alerts were switched off", now)
        return
    if incident.recover_at and incident.recover_at <= now:
        if not (job and (job.problem or deadlines.has_late_run(job))):
            incidents.recover(incident, job, now)
            return
        incident.reset_recovery()
    if incident.remind_at and incident.remind_at <= now:
        _remind(incident, job, now)
    incident.save()


def _remind(incident: Incident, job: Job | None, now: datetime) -> None:
    # Among enqueued runs a recovery is nearly always pending, so waiting for it could put the reminder off forever.
    if incident.recover_at and not (incident.runs and incident.failures > 1):
        incident.remind_at = incident.recover_at
    elif job and ((job.paused and not job.paused_after) or not job.enabled):
        # An operator has stopped the job, so postpone the reminder. Nobody chose a pause under `pause_after`.
        incident.remind_at = now + max(rules_of(job).remind_after, timedelta(hours=1))
    else:
        incident.remind_at = None
        summary = f"Still {incident.rule} after {incidents.roughly(now - incident.opened_at)}. {incident.description}"
        incidents.enqueue_alert(incident, job, Event(Rule.REMINDER, summary, incident.run_id), now)


def _batch_of_ids(rows: QuerySet[Any]) -> list[Any]:
    return list(rows.values_list("pk", flat=True)[:BATCH])

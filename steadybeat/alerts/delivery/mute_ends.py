"""When a mute ends, reminds of each incident under it that is still open. Its own alerts may all predate the mute."""

from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from steadybeat.alerts import incidents, mutes
from steadybeat.alerts.incidents import Event, roughly
from steadybeat.alerts.models import Alert, AlertState, Incident, Mute, Rule
from steadybeat.ledger.models import Job

BATCH = 200
_TIME_TO_RECOVER = timedelta(seconds=5)
"""For a recovery that is due to be recorded."""


def have_come(now: datetime) -> QuerySet[Mute]:
    return Mute.objects.filter(until__lte=now)


def remind(now: datetime) -> bool:
    """Call it with the alerts' marker locked, and route nothing while it returns True, which means there is more.

    An alert that the mute held back says enough, but could not be told from an earlier one once it is routed.
    """
    ended = list(have_come(now)[:BATCH])
    room = BATCH
    for mute in ended:
        untold = list(_untold(mute, now)[:room])
        jobs = Job.objects.in_bulk([incident.job_id for incident in untold if incident.job_id])
        for incident in untold:
            _remind(incident, jobs.get(incident.job_id), now)
        if not (room := room - len(untold)):
            return True
        mute.delete()
    return len(ended) == BATCH


def _untold(mute: Mute, now: datetime) -> QuerySet[Incident]:
    found = Incident.objects.filter(closed_at=None)
    if mute.job_id:
        found = found.filter(job_id=mute.job_id)
    elif mute.subject:
        found = found.filter(job_id__isnull=True, subject=mute.subject)
    # What another mute still covers is left for the end of that one.
    others = mutes.active(now)
    if others.filter(pk=mutes.GLOBAL_KEY).exists():
        return found.none()
    found = found.exclude(job_id__in=others.filter(job_id__isnull=False).values("job_id"))
    found = found.exclude(job_id__isnull=True, subject__in=others.values("subject"))
    telling = Alert.objects.filter(Q(due_at__isnull=False) | Q(created_at__gt=mute.until), incident_id__isnull=False)
    return found.exclude(pk__in=telling.values("incident_id"))


def _remind(incident: Incident, job: Job | None, now: datetime) -> None:
    lasted = roughly(now - incident.opened_at)
    summary = f"The mute has ended. Still {incident.rule} after {lasted}. {incident.description}"
    incidents.enqueue_alert(incident, job, Event(Rule.REMINDER, summary, incident.run_id), now)
    # Among enqueued runs a recovery is nearly always pending, so there it is no reason to wait.
    if incident.recover_at and not (incident.runs and incident.failures > 1):
        # Routing drops a muted alert if its incident has closed by then.
        reminder = Alert.objects.filter(incident_id=incident.id, due_at__isnull=False)
        reminder.update(state=AlertState.MUTED, due_at=incident.recover_at + _TIME_TO_RECOVER)

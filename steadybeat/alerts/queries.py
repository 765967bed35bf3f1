"""Looking up incidents, alerts, deliveries and mutes. Only a scope of everything has those of the platform."""

from datetime import datetime, timedelta

from django.db.models import Count, Q, QuerySet

from steadybeat.alerts import mutes
from steadybeat.alerts.models import UNDELIVERED, Alert, Delivery, Incident, Mute, Rule
from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, Origin, Scope
from steadybeat.ledger.paging import Unindexed, in_scope

_LONGEST_WAIT = timedelta(minutes=5)
_OUTAGES = (Rule.NO_BEAT, Rule.NO_WORKER, Rule.BROKER_DOWN, Rule.DATABASE_DOWN)


def incidents(scope: Scope, job: Job | None = None, *, only_open: bool = False) -> QuerySet[Incident]:
    """Newest first."""
    found = Incident.objects.filter(closed_at=None) if only_open else Incident.objects.all()
    return scope.sift(found.filter(job_id=job.pk) if job else found).order_by("-id")


def incident_list(
    scope: Scope, job: Job | None = None, *, is_open: bool | None = None
) -> QuerySet[Incident] | Unindexed[Incident]:
    """For `read_page`, in the order "-id"."""
    found = Incident.objects.all() if is_open is None else Incident.objects.filter(closed_at__isnull=is_open)
    if job:
        return scope.sift(found.filter(job_id=job.pk))
    return scope.sift(found) if is_open else in_scope(scope, found)


def alert_list(scope: Scope) -> QuerySet[Alert] | Unindexed[Alert]:
    """For `read_page`, in the order "-id"."""
    return in_scope(scope, Alert.objects.prefetch_related("deliveries"))


def alerts(scope: Scope, job: Job | None = None) -> QuerySet[Alert]:
    """Newest first, with their deliveries."""
    found = scope.sift(Alert.objects.filter(job_id=job.pk) if job else Alert.objects.all())
    return found.order_by("-id").prefetch_related("deliveries")


def alerts_of(incident: Incident) -> QuerySet[Alert]:
    """Newest first, with their deliveries."""
    return Alert.objects.filter(incident_id=incident.pk).order_by("-id").prefetch_related("deliveries")


def undelivered(scope: Scope) -> QuerySet[Delivery]:
    """Oldest first."""
    return scope.sift(Delivery.objects.filter(state__in=UNDELIVERED), job="alert__job").order_by("id")


def stuck_deliveries(scope: Scope, now: datetime, job: Job | None = None) -> dict[str, int]:
    """By channel, how many wait after a failed attempt, or for longer than any digest would hold them back."""
    stuck = undelivered(scope).filter(~Q(last_error="") | Q(created_at__lt=now - _LONGEST_WAIT))
    stuck = stuck.filter(alert__job_id=job.pk) if job else stuck
    return dict(stuck.order_by("channel").values_list("channel").annotate(Count("pk")))


def platform_problems(scope: Scope) -> list[str]:
    """The rules of the platform's open incidents that affect the scope. Their texts may name any job, and stay out."""
    rules = set()
    for incident in Incident.objects.filter(closed_at=None, job_id__isnull=True).only("subject", "rules"):
        _rule, _, scheduler = incident.subject.partition(":")
        declared = queries.jobs(scope, state="current").filter(origin=Origin.CODE, owner=scheduler)
        if scope.is_everything or incident.rule in _OUTAGES or (scheduler and declared.exists()):
            rules.add(incident.rule)
    return sorted(rules)


def active_mutes(scope: Scope, now: datetime) -> QuerySet[Mute]:
    """With their jobs, and with the mute of everything. Pass each through `as_shown`."""
    found = mutes.active(now).select_related("job")
    if scope.is_everything:
        return found
    return found.filter(Q(pk=mutes.GLOBAL_KEY) | Q(pk__in=scope.sift(mutes.active(now)).values("pk")))


def mute_of(scope: Scope, job: Job | None, now: datetime) -> Mute | None:
    """As `mutes.mute_of`, for display."""
    mute = mutes.mute_of(job, now)
    return mute and as_shown(scope, mute)


def as_shown(scope: Scope, mute: Mute) -> Mute:
    """The reason for muting everything may name any job."""
    if not (mute.job_id or scope.is_everything):
        mute.reason = ""
    return mute

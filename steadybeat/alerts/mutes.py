"""Silences a job, a part of the platform or everything, until a given time. Incidents are still recorded meanwhile."""

import hashlib
from collections.abc import Iterable
from datetime import datetime, timedelta

from django.db.models import QuerySet

from steadybeat.alerts import platform
from steadybeat.alerts.models import Alert, AlertState, Incident, Mute
from steadybeat.executors.text import storable_text
from steadybeat.ledger import queries
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job
from steadybeat.ledger.transaction import Transaction, transaction

MAX_DURATION = timedelta(days=366)
GLOBAL_KEY = "all"


def mute(name: str | None, until: datetime, *, actor: str, reason: str = "", of_platform: bool = False) -> Mute:
    """Mute the named job, or with None everything. Replaces any earlier mute of that target.

    With `of_platform`, the name is the subject of a platform incident, such as "workers".
    """
    with transaction() as txn:
        job, subject = _lock(txn, name, of_platform=of_platform)
        if not txn.now < until <= txn.now + MAX_DURATION:
            raise RefusedError("a mute must end in the future, and within a year")
        reason = storable_text(reason)[:1000]
        key = _key(job.pk if job else None, subject)
        row = Mute(
            key=key, job_id=job.pk if job else None, subject=subject, until=until, actor=actor[:255], reason=reason
        )
        row.save()
        _reroute_muted_alerts(job, txn.now)
        txn.audit(actor, "muted", job, **_named(subject), until=until.isoformat(), reason=reason)
        return row


def unmute(name: str | None, *, actor: str, of_platform: bool = False) -> bool:
    """End a mute early. False if there was none."""
    with transaction() as txn:
        job, subject = _lock(txn, name, of_platform=of_platform)
        # The row stays until `delivery.mute_ends` has told of what is still open.
        if not active(txn.now).filter(pk=_key(job.pk if job else None, subject)).update(until=txn.now):
            return False
        _reroute_muted_alerts(job, txn.now)
        txn.audit(actor, "unmuted", job, **_named(subject))
        return True


def forget(job: Job) -> None:
    """Delete the mute of a job that is being deleted. Without the job's row, it would look like a global mute."""
    Mute.objects.filter(pk=_key(job.pk)).delete()


def active(now: datetime) -> QuerySet[Mute]:
    """The mutes in force. A mute with neither a job nor a subject is global."""
    return Mute.objects.filter(until__gt=now)


def mute_of(job: Job | None, now: datetime, *, subject: str = "") -> Mute | None:
    """Whichever of the global mute and that of the job, or else of the platform's subject, ends later."""
    return active(now).filter(pk__in=[GLOBAL_KEY, _key(job.pk if job else None, subject)]).order_by("until").last()


class InForce:
    """The mutes at one time, for asking about many incidents or alerts."""

    def __init__(self, now: datetime) -> None:
        self._by_key = active(now).in_bulk()

    def of(self, about: Incident | Alert) -> Mute | None:
        """Of those that cover it, the one that ends last."""
        keys = {GLOBAL_KEY, _key(about.job_id, about.subject)} & self._by_key.keys()
        return max((self._by_key[key] for key in keys), key=lambda row: row.until, default=None)

    def until(self, about: Incident | Alert) -> datetime | None:
        return row.until if (row := self.of(about)) else None

    def marked(self, incidents: Iterable[Incident]) -> list[Incident]:
        """Sets `muted_until` of those that are open."""
        found = list(incidents)
        for incident in found:
            incident.muted_until = self.until(incident) if incident.is_open else None
        return found


def _lock(txn: Transaction, name: str | None, *, of_platform: bool) -> tuple[Job | None, str]:
    job = None if name is None or of_platform else txn.lock_job_named(queries.get_job(name).name)
    txn.lock_marker(platform.MARKER)
    return job, platform.get_subject(name or "") if of_platform else ""


def _key(job_id: int | None, subject: str = "") -> str:
    if job_id:
        return f"job:{job_id}"
    return f"platform:{hashlib.sha256(subject.encode()).hexdigest()[:20]}" if subject else GLOBAL_KEY


def _named(subject: str) -> dict[str, str]:
    return {"platform": subject} if subject else {}


def _reroute_muted_alerts(job: Job | None, now: datetime) -> None:
    """Make muted alerts due, so that routing checks them against the changed mutes."""
    muted = Alert.objects.filter(due_at__gt=now, state=AlertState.MUTED)
    (muted.filter(job_id=job.pk) if job else muted).update(due_at=now)

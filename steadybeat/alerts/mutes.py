"""Silences a job, or everything, until a given time. Incidents are still recorded meanwhile."""

from datetime import datetime, timedelta

from django.db.models import QuerySet

from steadybeat.alerts import platform
from steadybeat.alerts.models import Alert, AlertState, Mute
from steadybeat.executors.text import storable_text
from steadybeat.ledger import queries
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job
from steadybeat.ledger.transaction import Transaction, transaction

LONGEST = timedelta(days=366)
EVERYTHING = "all"


def mute(name: str | None, until: datetime, *, actor: str, reason: str = "") -> Mute:
    """Mute the named job, or with None the whole platform. It replaces an earlier mute of the same."""
    with transaction() as txn:
        job = _lock(txn, name)
        if not txn.now < until <= txn.now + LONGEST:
            raise RefusedError("a mute must end in the future, and within a year")
        reason = storable_text(reason)[:1000]
        row = Mute(key=_key(job), job_id=job.pk if job else None, until=until, actor=actor[:255], reason=reason)
        row.save()
        _reconsider_alerts(job, txn.now)
        txn.audit(actor, "muted", job, until=until.isoformat(), reason=reason)
        return row


def unmute(name: str | None, *, actor: str) -> bool:
    """End a mute early. False if there was none."""
    with transaction() as txn:
        job = _lock(txn, name)
        if not active(txn.now).filter(pk=_key(job)).delete()[0]:
            return False
        _reconsider_alerts(job, txn.now)
        txn.audit(actor, "unmuted", job)
        return True


def forget(job: Job) -> None:
    """When a job is deleted: once its row is gone, its mute would read as one of everything."""
    Mute.objects.filter(pk=_key(job)).delete()


def active(now: datetime) -> QuerySet[Mute]:
    """A mute without a job covers everything."""
    return Mute.objects.filter(until__gt=now)


def mute_of(job: Job | None, now: datetime) -> Mute | None:
    """The mute that silences a job for longest, or with None the platform's own."""
    return active(now).filter(pk__in=[EVERYTHING, _key(job)]).order_by("until").last()


def _lock(txn: Transaction, name: str | None) -> Job | None:
    job = None if name is None else txn.lock_job_named(queries.get_job(name).name)
    txn.lock_marker(platform.MARKER)
    return job


def _key(job: Job | None) -> str:
    return f"job:{job.pk}" if job else EVERYTHING


def _reconsider_alerts(job: Job | None, now: datetime) -> None:
    held = Alert.objects.filter(due_at__gt=now, state=AlertState.MUTED)
    (held.filter(job_id=job.pk) if job else held).update(due_at=now)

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

MAX_DURATION = timedelta(days=366)
GLOBAL_KEY = "all"


def mute(name: str | None, until: datetime, *, actor: str, reason: str = "") -> Mute:
    """Mute the named job, or with None the whole platform. Replaces any earlier mute of that target."""
    with transaction() as txn:
        job = _lock(txn, name)
        if not txn.now < until <= txn.now + MAX_DURATION:
            raise RefusedError("a mute must end in the future, and within a year")
        reason = storable_text(reason)[:1000]
        row = Mute(key=_key(job), job_id=job.pk if job else None, until=until, actor=actor[:255], reason=reason)
        row.save()
        _reroute_muted_alerts(job, txn.now)
        txn.audit(actor, "muted", job, until=until.isoformat(), reason=reason)
        return row


def unmute(name: str | None, *, actor: str) -> bool:
    """End a mute early. False if there was none."""
    with transaction() as txn:
        job = _lock(txn, name)
        if not active(txn.now).filter(pk=_key(job)).delete()[0]:
            return False
        _reroute_muted_alerts(job, txn.now)
        txn.audit(actor, "unmuted", job)
        return True


def forget(job: Job) -> None:
    """Delete the mute of a job that is being deleted. Without the job's row, it would look like a global mute."""
    Mute.objects.filter(pk=_key(job)).delete()


def active(now: datetime) -> QuerySet[Mute]:
    """The mutes in force. A mute without a job is global."""
    return Mute.objects.filter(until__gt=now)


def mute_of(job: Job | None, now: datetime) -> Mute | None:
    """Whichever of the job's mute and the global mute ends later. With None, the global mute."""
    return active(now).filter(pk__in=[GLOBAL_KEY, _key(job)]).order_by("until").last()


def _lock(txn: Transaction, name: str | None) -> Job | None:
    job = None if name is None else txn.lock_job_named(queries.get_job(name).name)
    txn.lock_marker(platform.MARKER)
    return job


def _key(job: Job | None) -> str:
    return f"job:{job.pk}" if job else GLOBAL_KEY


def _reroute_muted_alerts(job: Job | None, now: datetime) -> None:
    """Make muted alerts due, so that routing checks them against the changed mutes."""
    muted = Alert.objects.filter(due_at__gt=now, state=AlertState.MUTED)
    (muted.filter(job_id=job.pk) if job else muted).update(due_at=now)

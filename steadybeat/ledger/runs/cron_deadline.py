"""Celery's `beat_cron_starting_deadline`: a crontab row or entry that is later than this does not run."""

from datetime import datetime, timedelta
from weakref import WeakKeyDictionary

from steadybeat.ledger.models import Job, Marker, Origin
from steadybeat.ledger.models.job import BEAT_SCHEDULE
from steadybeat.ledger.transaction import Transaction, transaction

_MARKER = "bridge.cron_deadline"
_known: WeakKeyDictionary[Transaction, float | None] = WeakKeyDictionary()


def declare(seconds: float | None) -> None:
    """It is kept in the ledger, since an edit from any process may come upon a late slot."""
    if _stored() != seconds:
        with transaction() as txn:
            txn.lock_marker(_MARKER).value = seconds


def has_passed(txn: Transaction, job: Job, slot: datetime) -> bool:
    is_celerys = job.origin == Origin.BRIDGE or (job.origin, job.owner) == (Origin.CODE, BEAT_SCHEDULE)
    if not (is_celerys and job.schedule.startswith("celery ")):
        return False
    if txn not in _known:
        _known[txn] = _stored()
    if (seconds := _known[txn]) is None or txn.now - slot <= timedelta(seconds=seconds):
        return False
    return job.timetable.next_after(slot, job.anchor) is not None  # A one-off row would lose its only run.


def _stored() -> float | None:
    return Marker.objects.filter(name=_MARKER).values_list("value", flat=True).first()

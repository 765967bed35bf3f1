"""Celery's `beat_cron_starting_deadline`: a crontab row or entry that is later than this does not run."""

from datetime import datetime, timedelta
from weakref import WeakKeyDictionary

from steadybeat.ledger.models import Job, Marker
from steadybeat.ledger.transaction import Transaction, transaction

_MARKER = "bridge.cron_deadline"
_known: WeakKeyDictionary[Transaction, float | None] = WeakKeyDictionary()


def declare(seconds: float | None) -> None:
    """Store the setting in the ledger, since any process that edits a job may find one of its slots late."""
    if Marker.read(_MARKER) != seconds:
        with transaction() as txn:
            txn.lock_marker(_MARKER).value = seconds


def has_passed(txn: Transaction, job: Job, slot: datetime) -> bool:
    if not (job.is_from_celery_beat and job.schedule.startswith("celery ")):
        return False
    if txn not in _known:
        _known[txn] = Marker.read(_MARKER)
    if (seconds := _known[txn]) is None or txn.now - slot <= timedelta(seconds=seconds):
        return False
    return job.timetable.next_after(slot, job.anchor) is not None  # A one-off row would lose its only run.

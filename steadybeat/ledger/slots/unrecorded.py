"""A job's slots that have no record yet.

A slot that was skipped in advance has one. After a change of schedule, it may lie between slots that have none.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.runs import next_slot
from steadybeat.ledger.transaction import Transaction
from steadybeat.schedules import Stretch

_INSTANT = timedelta(microseconds=1)


def slots(txn: Transaction, job: Job, first: datetime) -> Iterator[datetime]:
    """From `first`, which is one of them, until now."""
    slot: datetime | None = first
    while slot and slot <= txn.now:
        yield slot
        slot = next_slot.slot_after(txn, job, slot)


def stretches(txn: Transaction, job: Job, first: datetime, until: datetime) -> list[tuple[datetime, Stretch]]:
    """The same until a given time, as stretches without a record in them. Each comes with its first slot."""
    found = []
    start: datetime | None = first
    for end in [*(slot - _INSTANT for slot in _recorded(txn, job, first, until)), until]:
        if start and start <= end:
            stretch = job.timetable.stretch(start, end, job.anchor)
            found.append((start, stretch))
            start = next_slot.slot_after(txn, job, stretch.last)
    return found


def _recorded(txn: Transaction, job: Job, after: datetime, until: datetime) -> list[datetime]:
    if not (job.last_slot and job.last_slot > after):
        return []
    txn.flush()
    runs = Run.objects.filter(job_id=job.pk, scheduled_for__gt=after, scheduled_for__lte=until)
    return sorted(filter(None, runs.values_list("scheduled_for", flat=True)))

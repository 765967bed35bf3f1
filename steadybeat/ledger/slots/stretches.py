"""Stretches: records that stand for missed or skipped slots, and how many of those have been made up since."""

import uuid
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import F, Q
from django.db.models.functions import Coalesce

from steadybeat.executors.outcome import FAILURES, UNFINISHED
from steadybeat.ledger import sql
from steadybeat.ledger.models import Job, Run, Status, Trigger
from steadybeat.ledger.models.rollup import AddedSlots
from steadybeat.ledger.transaction import Transaction

_NOT_RUN = (Status.MISSED, Status.SKIPPED)
_SUCCESSES = (Status.SUCCEEDED, Status.SENT)
_RECORDS_AT_ONCE = 200
_COUNTS = ", ".join(
    f"COUNT(DISTINCT CASE WHEN status IN {tuple(map(str, statuses))} THEN scheduled_for END)"
    for statuses in (_SUCCESSES, (*_SUCCESSES, *UNFINISHED), (*_SUCCESSES, *UNFINISHED, *FAILURES))
)


class MadeUp(NamedTuple):
    """What a backfill, or running a slot again, has done for a record's slots."""

    slots: int
    """All that the record stands for."""
    succeeded: int
    under_way: int
    failed: int
    """Tried, with no success and no attempt to come."""

    @property
    def is_whole(self) -> bool:
        return self.succeeded == self.slots

    def in_words(self) -> str:
        """For the command line, such as "20 of 26 made up, 4 under way, 2 failed"."""
        counts = {"under way": self.under_way, "failed": self.failed}
        done = "made up" if self.is_whole else f"{self.succeeded:,} of {self.slots:,} made up"
        return ", ".join([done, *(f"{count:,} {words}" for words, count in counts.items() if count)])


def extend(txn: Transaction, record: Run, count: int, last: datetime | None) -> None:
    """Add slots to a locked record. The roll-up may have counted it already, and is told of the difference."""
    record.slot_count += count
    record.last_slot = last
    txn.add(AddedSlots, run_id=record.id, job_id=record.job_id, status=record.status, at=txn.now, count=count)


def made_up(runs: Iterable[Run]) -> dict[uuid.UUID, MadeUp]:
    """By id, for those of the runs that are records with a slot that was run later. A page takes one query at most."""
    records = [run for run in runs if run.status in _NOT_RUN and run.scheduled_for]
    results: dict[uuid.UUID, MadeUp] = {}
    for at in range(0, len(records), _RECORDS_AT_ONCE):
        batch = records[at : at + _RECORDS_AT_ONCE]
        results |= {batch[position].id: _result(batch[position], *row) for position, row in _counts(batch).items()}
    return {run_id: result for run_id, result in results.items() if any(result[1:])}


def remember(job: Job, pruned: Sequence[Run]) -> None:
    """Call with the job locked, before runs are deleted: the records whose slots they made up must still say so."""
    made_later = Run.objects.filter(pk__in=[run.id for run in pruned if run.status in _SUCCESSES and run.scheduled_for])
    made_later = made_later.filter(Q(trigger=Trigger.BACKFILL) | Q(attempt__gt=1))
    slots = set(filter(None, made_later.values_list("scheduled_for", flat=True)))
    if not slots:
        return
    records = Run.objects.filter(status__in=_NOT_RUN, job_id=job.pk, scheduled_for__lte=max(slots))
    reaching = records.annotate(last=Coalesce("last_slot", "scheduled_for")).filter(last__gte=min(slots))
    for pk, first, last in list(reaching.values_list("pk", "scheduled_for", "last")):
        if first and (count := sum(first <= slot <= last for slot in slots)):
            Run.objects.filter(pk=pk).update(made_up=Coalesce(F("made_up"), 0) + count)


def _counts(records: Sequence[Run]) -> dict[int, tuple[int, ...]]:
    """By position: how many slots have a success, have that or a run under way, and were tried at all."""
    # Not the ORM, which would take longer to compile a query for each record than the database to run them.
    of_record = f"{_COUNTS} FROM {Run._meta.db_table} WHERE job_id = %s AND scheduled_for BETWEEN %s AND %s"
    query = " UNION ALL ".join(f"SELECT {position}, {of_record}" for position in range(len(records)))
    ranges = [(each.job_id, each.scheduled_for, each.last_slot or each.scheduled_for) for each in records]
    return {row[0]: row[1:] for row in sql.fetch(query, [value for of_one in ranges for value in of_one])}


def _result(record: Run, succeeded: int, hopeful: int, tried: int) -> MadeUp:
    # A forced backfill may repeat a slot whose success was pruned, and that slot must not count twice.
    pruned = max(min(record.made_up or 0, record.slot_count - tried), 0)
    return MadeUp(record.slot_count, min(succeeded + pruned, record.slot_count), hopeful - succeeded, tried - hopeful)

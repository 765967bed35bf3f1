"""What the rows have yet to be told of their jobs' runs."""

import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Exists, F, Max, OuterRef, Q

from steadybeat.ledger import sql
from steadybeat.ledger.bridge.next_slot import RowImage
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Run, Status, Trigger
from steadybeat.ledger.models.periodic_task import STALE, Mirror
from steadybeat.ledger.models.run import ordered_id
from steadybeat.ledger.transaction import transaction

_HAS_HAD_ITS_RUN = Q(is_spent=True) | Q(
    Exists(Run.objects.filter(job_id=OuterRef("job_id"), scheduled_for=OuterRef("one_off_slot"))),
    one_off_slot__isnull=False,
)


def lowest_id_at(instant: datetime) -> uuid.UUID:
    return uuid.UUID(int=ordered_id(instant).int >> 63 << 63)


def rows_to_update(*, within: timedelta | None = None) -> list[int]:
    """Looking only at the jobs that had a run lately, the cost follows the work and not the table."""
    mirrors = Mirror.objects.all()
    if within:
        recent = Run.objects.filter(pk__gte=lowest_id_at(database.now() - within))
        mirrors = mirrors.filter(job_id__in=recent.values("job_id"))
    behind = mirrors.filter(~Q(triggered_seen=F("job__total_triggered")) | _HAS_HAD_ITS_RUN)
    return sorted(behind.values_list("pk", flat=True))


class Correction(NamedTuple):
    """For a row that was saved from an instance loaded a while ago, which put back the last run of that time."""

    row: RowImage
    last_run_at: datetime | None
    run_count: int


def correction_of(row: RowImage, mirror: Mirror, job: Job, now: datetime) -> Correction | None:
    told, last = mirror.last_run_at, row.last_run_at
    if not (told and mirror.armed and row.enabled) or (last and last >= told):
        return None
    last = told if last or not has_had_a_slot_since(told, job, now) else None
    count = 0 if row.one_off else max(row.run_count, mirror.run_count)
    return Correction(row, last, count) if (last, count) != (row.last_run_at, row.run_count) else None


def has_had_a_slot_since(last_run_at: datetime, job: Job, now: datetime) -> bool:
    """Given its old last run, the stock scheduler would make up for a slot at which the row was disabled."""
    following = None if job.problem else job.timetable.next_after(last_run_at, job.anchor)
    return following is not None and following <= now


@dataclass
class News:
    mirror: Mirror
    triggered: int
    is_spent: bool
    runs: int = 0
    last_run_at: datetime | None = None

    def mark_told(self, run_count: int, *, was_disabled: bool) -> None:
        mirror = self.mirror
        mirror.triggered_seen, mirror.run_count = self.triggered, run_count
        if self.last_run_at:
            mirror.last_run_at = self.last_run_at
            mirror.uncounted_from = lowest_id_at(self.last_run_at + timedelta(microseconds=1))
        if was_disabled:  # Enabled again before it is next mirrored, the row would look unchanged.
            mirror.digest, mirror.timing, mirror.one_off_slot, mirror.is_spent = STALE, [], None, False


@contextmanager
def news_for(row_ids: Collection[int], *, wait: bool) -> Iterator[dict[int, News]]:
    """Locks the mirrors and no job, so firing never waits for it. Only scheduled runs count, as they always did."""
    with transaction() as txn:
        where = f"id IN ({sql.marks(row_ids)}) ORDER BY id"
        mirrors = {mirror.pk: mirror for mirror in txn.lock(Mirror, where, list(row_ids), skip_locked=not wait)}
        locked = Mirror.objects.filter(pk__in=list(mirrors))
        spent = set(locked.filter(_HAS_HAD_ITS_RUN).values_list("pk", flat=True))
        news = {
            row_id: News(mirrors[row_id], triggered, row_id in spent)
            for row_id, triggered in locked.values_list("pk", "job__total_triggered")
        }
        runs = Run.objects.filter(
            job__mirror__in=list(mirrors),
            pk__gte=F("job__mirror__uncounted_from"),
            trigger__in=(Trigger.SCHEDULE, Trigger.CATCH_UP),
            attempt=1,
        ).exclude(status__in=(Status.MISSED, Status.SKIPPED), sends=0, started_at=None)
        for row_id, count, last in runs.values_list("job__mirror").annotate(Count("pk"), Max("created_at")):
            news[row_id].runs, news[row_id].last_run_at = count, last
        yield news

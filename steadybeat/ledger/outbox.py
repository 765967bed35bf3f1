"""Work whose message has yet to reach the broker."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from steadybeat.ledger import pace, tables
from steadybeat.ledger.models import Job, Part, Run, Stage, Work
from steadybeat.ledger.transaction import Transaction, transaction

BATCH = 500
HEAD_START = timedelta(milliseconds=400)
HEAD_START_EACH = timedelta(milliseconds=2)
"""How long other beats leave work to the one that is publishing it."""


class Parcel(NamedTuple):
    job: Job
    work: Work


def reserve(txn: Transaction, parcels: Sequence[tuple[Job, Work]]) -> list[Parcel]:
    """Keep work for the caller to publish. It stays in the outbox, so a crash only delays it."""
    for _, work in parcels:
        work.due_at = txn.now + HEAD_START + HEAD_START_EACH * len(parcels)
        work.sent_at = txn.now
    return [Parcel(job, work) for job, work in parcels]


def take_due() -> list[Parcel]:
    """Retries, manual runs, resends, and whatever another process left unsent."""
    due = f"due_at <= {{now}} AND stage = '{Stage.UNSENT}' ORDER BY due_at LIMIT {BATCH}"
    with transaction() as txn:
        runs = txn.lock(Run, due, skip_locked=True)
        parts = txn.lock(Part, due, skip_locked=True)
        job_ids = {run.id: run.job_id for run in runs}
        if parts:
            job_ids |= dict(Run.objects.filter(pk__in={part.run_id for part in parts}).values_list("id", "job_id"))
        jobs = Job.objects.defer("settings", "description").in_bulk(set(job_ids.values()))
        parcels: list[tuple[Job, Work]] = [(jobs[run.job_id], run) for run in runs]
        return reserve(txn, [*parcels, *((jobs[job_ids[part.run_id]], part) for part in parts)])


def mark_sent(works: Sequence[Work], *, was: Stage = Stage.UNSENT) -> None:
    """Note that the broker took the messages. Work that has moved on meanwhile is left alone."""
    groups: defaultdict[tuple[type[Work], str, int, datetime | None], list[uuid.UUID]] = defaultdict(list)
    for work in works:
        groups[type(work), work.queue, work.sends, work.sent_at].append(work.id)
    for (model, queue, sends, sent_at), ids in groups.items():
        assert sent_at
        patience = pace.heartbeat() * 2 ** min(sends, 6)
        among, params = tables.one_of("id", ids)
        tables.execute(
            f"UPDATE {model._meta.db_table} SET stage = %s, due_at = %s, queue = %s, sends = %s "
            f"WHERE {among} AND stage = %s AND sent_at = %s",
            [Stage.SENT, sent_at + patience, queue, sends + 1, *params, was, sent_at],
        )


def begin_sending(runs: Sequence[Run]) -> list[Run]:
    """Take plain tasks out of the outbox before publishing, since these must never be sent twice."""
    planned = {run.id: run for run in runs}
    with transaction() as txn:
        taken = []
        for stored in txn.lock_all(Run, planned):
            run = planned[stored.id]
            # Already sending with this very time is the caller's own earlier try, whose answer was lost.
            if stored.stage in (Stage.UNSENT, Stage.SENDING) and stored.sent_at == run.sent_at:
                stored.stage, stored.due_at = Stage.SENDING, txn.now + pace.lease()
                stored.queue, stored.priority = run.queue, run.priority
                taken.append(run)
        return taken


def put_back(runs: Sequence[Run]) -> None:
    """Return plain tasks that were taken but certainly not published."""
    with transaction() as txn:
        taken = Run.objects.filter(pk__in=[run.id for run in runs], stage=Stage.SENDING)
        taken.update(stage=Stage.UNSENT, due_at=txn.now)

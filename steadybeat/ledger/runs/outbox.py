"""Work whose message has yet to reach the broker."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from steadybeat.ledger import pace, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Part, Run, Stage, Status, Work
from steadybeat.ledger.transaction import Transaction, transaction

BATCH = 500
HEAD_START = timedelta(milliseconds=400)
HEAD_START_EACH = timedelta(milliseconds=2)
"""How long other beats leave work to the one that is publishing it."""


class Outgoing(NamedTuple):
    job: Job
    work: Work

    @property
    def is_plain_task(self) -> bool:
        """Parts and reduce steps stay an executor's, whatever their job has become."""
        return self.job.is_plain_task and isinstance(self.work, Run) and self.work.status == Status.QUEUED


def reserve(txn: Transaction, parcels: Sequence[tuple[Job, Work]]) -> list[Outgoing]:
    """Keep work for the caller to publish. It stays in the outbox, so a crash only delays it."""
    for _, work in parcels:
        work.due_at = txn.now + HEAD_START + HEAD_START_EACH * len(parcels)
        work.sent_at = txn.now
    return [Outgoing(job, work) for job, work in parcels]


def take_due() -> list[Outgoing]:
    """Retries, manual runs, resends, and whatever another process left unsent."""
    due = f"due_at <= {{now}} AND stage = '{Stage.UNSENT}' ORDER BY due_at LIMIT {BATCH}"
    with transaction() as txn:
        runs = txn.lock(Run, due, skip_locked=True)
        parts = txn.lock(Part, due, skip_locked=True)
        job_ids = {run.id: run.job_id for run in runs}
        if parts:
            job_ids |= dict(Run.objects.filter(pk__in={part.run_id for part in parts}).values_list("id", "job_id"))
        jobs = Job.objects.defer("settings", "description").in_bulk(set(job_ids.values()))
        parcels: list[tuple[Job, Work]] = []
        for run_id, work in [*((run.id, run) for run in runs), *((part.run_id, part) for part in parts)]:
            if job := jobs.get(job_ids.get(run_id, 0)):
                parcels.append((job, work))
            else:
                work.status, work.stage, work.finished_at = Status.CANCELLED, Stage.DONE, txn.now
                work.reason = "what it belonged to is gone"
        return reserve(txn, parcels)


def mark_sent(works: Sequence[Work], *, was: Stage = Stage.UNSENT) -> None:
    """Note that the broker took the messages. Work that has moved on meanwhile is left alone."""
    # An executor's send, if a crash forgets it, only costs a second message.
    may_be_forgotten = was is Stage.UNSENT
    for group in _alike(works):
        first = group[0]
        assert first.sent_at
        patience = pace.heartbeat() * 2 ** min(first.sends, 6)
        sent = {"stage": Stage.SENT, "due_at": first.sent_at + patience, "sends": first.sends + 1}
        # A worker may have reported a plain task's message already, which counts no send.
        _move(group, [was] if may_be_forgotten else [was, Stage.SENT], sent, may_be_forgotten=may_be_forgotten)


def mark_delayed(run: Run, wait: timedelta) -> None:
    """Note a plain task's message with a countdown. Until that is over, it may be in no queue and with no worker."""
    at = database.now() + wait
    times = {"ready_at": at, "sent_at": at, "due_at": at + pace.heartbeat()}
    _move([run], [Stage.SENDING, Stage.SENT], {"stage": Stage.SENT, "sends": run.sends + 1, **times})


def begin_sending(runs: Sequence[Run]) -> list[Run]:
    """Take plain tasks out of the outbox before publishing, since these must never be sent twice."""
    due_at = database.now() + pace.lease()
    # Already sending is the caller's own earlier try, whose answer was lost.
    sendable, changes = [Stage.UNSENT, Stage.SENDING], {"stage": Stage.SENDING, "due_at": due_at}
    if sum(_move(group, sendable, changes) for group in _alike(runs)) == len(runs):
        return list(runs)
    sending = Run.objects.filter(pk__in=[run.id for run in runs], stage=Stage.SENDING)
    taken = set(sending.values_list("id", "sent_at"))
    return [run for run in runs if (run.id, run.sent_at) in taken]


def put_back(runs: Sequence[Run]) -> None:
    """Return plain tasks that were taken but certainly not published."""
    with transaction() as txn:
        taken = Run.objects.filter(pk__in=[run.id for run in runs], stage=Stage.SENDING)
        taken.update(stage=Stage.UNSENT, due_at=txn.now)


def _alike(works: Sequence[Work]) -> Iterable[list[Work]]:
    groups: defaultdict[Hashable, list[Work]] = defaultdict(list)
    for work in works:
        groups[type(work), work.queue, work.priority, work.sends, work.sent_at].append(work)
    return groups.values()


def _move(
    group: list[Work], stages: Sequence[Stage], changes: dict[str, Any], *, may_be_forgotten: bool = False
) -> int:
    """Change the rows that are in one of the stages and still reserved by the caller, as `sent_at` shows."""
    first = group[0]
    values = changes | {"queue": first.queue, "priority": first.priority}
    among, ids = sql.one_of("id", [work.id for work in group])
    if may_be_forgotten:
        among += f" AND {database.asynchronous_commit()}"
    return sql.execute(
        f"UPDATE {first._meta.db_table} SET {', '.join(f'{column} = %s' for column in values)} "
        f"WHERE {among} AND stage IN ({sql.marks(stages)}) AND sent_at = %s",
        [*values.values(), *ids, *stages, first.sent_at],
    )

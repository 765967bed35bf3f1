"""Creates runs, and gives waiting ones their turn."""

from datetime import datetime
from typing import Any

from django.db.models import Case, Max, When

from steadybeat.executors.policy import Overlap
from steadybeat.ledger.models import Job, Run, Stage, Status, Trigger
from steadybeat.ledger.models.run import REPLAYS, ordered_id
from steadybeat.ledger.transaction import Transaction


def new_run(txn: Transaction, job: Job, trigger: str, slot: datetime | None, **values: Any) -> Run:
    run_id = ordered_id(txn.now)
    if slot and (job.last_slot is None or slot > job.last_slot):
        job.last_slot = slot
    initial = {"task_id": run_id, "series": run_id, "ready_at": slot or txn.now, "due_at": txn.now}
    return txn.add(
        Run,
        id=run_id,
        job_id=job.pk,
        trigger=trigger,
        scheduled_for=slot,
        created_at=txn.now,
        **initial | values,
    )


def open_run(
    txn: Transaction, job: Job, trigger: str, slot: datetime | None, *, held: bool = False, **values: Any
) -> Run:
    """A queued run, which occupies its job from now on."""
    run = new_run(txn, job, trigger, slot, stage=Stage.HELD if held else Stage.UNSENT, **values)
    if held:
        run.reason = "waiting for its turn"
        job.held += 1
    if trigger not in REPLAYS and (expires := job.policy.expires):
        run.expires_at = run.due_at + expires
    occupy(job, run)
    job.last_run_at = txn.now
    job.count(txn.now, triggered=1)
    return run


def occupy(job: Job, run: Run) -> None:
    job.unfinished += 1
    job.replays += run.trigger in REPLAYS
    if job.is_second_delay:
        job.next_run_at = None


def open_next_attempt(
    txn: Transaction, job: Job, previous: Run, *, at: datetime, retries: int, held: bool = False
) -> Run:
    attempt = previous.attempt + 1
    if previous.scheduled_for:  # A backfill may have taken numbers since.
        txn.flush()
        of_slot = Run.objects.filter(job_id=job.pk, scheduled_for=previous.scheduled_for)
        attempt = max(attempt, (of_slot.aggregate(last=Max("attempt"))["last"] or 0) + 1)
    run = open_run(
        txn,
        job,
        previous.trigger,
        previous.scheduled_for,
        held=held,
        attempt=attempt,
        retries=retries,
        series=previous.series,
        due_at=at,
        ready_at=at,
    )
    if job.is_plain_task:
        run.task_id = previous.task_id
    return run


def give_turns(txn: Transaction, job: Job) -> None:
    """Move held runs to the outbox, oldest first and backfill last, as far as there is room."""
    while job.held and (run := _next_in_line(txn, job)):
        # Where runs may overlap, only replays wait, and only for each other.
        out = (job.replays if job.policy.overlap is Overlap.ALLOW else job.unfinished) - job.held
        if out >= run.turn_limit:
            return
        job.held -= 1
        run.stage, run.due_at, run.reason = Stage.UNSENT, txn.now, ""
        if run.trigger in REPLAYS:
            run.ready_at = txn.now


def _next_in_line(txn: Transaction, job: Job) -> Run | None:
    txn.flush()
    line = Run.objects.filter(status=Status.QUEUED, job_id=job.pk, stage=Stage.HELD)
    backfill_last = Case(When(trigger=Trigger.BACKFILL, then=1), default=0)
    run_id = line.order_by(backfill_last, "id").values_list("id", flat=True).first()
    return txn.lock(Run, "id = %s", [run_id])[0] if run_id else None

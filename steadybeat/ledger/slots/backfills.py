"""Backfills: running a job's past slots again."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from steadybeat.executors.outcome import UNFINISHED
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job, Run, Status, Trigger
from steadybeat.ledger.outside.refusals import refuse_to_run
from steadybeat.ledger.runs import creation
from steadybeat.ledger.slots import pauses
from steadybeat.ledger.transaction import transaction

SLOT_LIMIT = 10_000
_INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True)
class Backfill:
    end: datetime
    attempts: dict[datetime, int]
    """The slots that run, or would in a dry run, each with the number of its attempt."""
    left_out: list[datetime]
    """Those that have succeeded or are under way."""
    runs: list[Run]

    @cached_property
    def slots(self) -> list[datetime]:
        return list(self.attempts)


def backfill(
    name: str,
    start: datetime,
    end: datetime,
    *,
    actor: str,
    concurrency: int = 1,
    force: bool = False,
    dry_run: bool = False,
) -> Backfill:
    """Queue the job's slots from `start` to `end`, both included. They take turns behind its regular runs."""
    job = queries.get_job(name)
    if dry_run:
        return _plan(job, start, end, database.now(), concurrency, force)
    with transaction() as txn:
        job = txn.lock_job_named(job.name)
        pauses.account_for_pause(txn, job)  # The pause's record must be attempt 1 of its slots.
        txn.flush()
        plan = _plan(job, start, end, txn.now, concurrency, force)
        runs = [
            creation.open_run(txn, job, Trigger.BACKFILL, slot, held=True, turn_limit=concurrency, attempt=attempt)
            for slot, attempt in plan.attempts.items()
        ]
        for run in runs:
            run.note_starter(job, actor)
        if runs:
            creation.give_turns(txn, job)
            txn.audit(actor, "backfilled", job, start=start.isoformat(), end=plan.end.isoformat(), slots=len(runs))
        return replace(plan, runs=runs)


def _plan(job: Job, start: datetime, end: datetime, now: datetime, concurrency: int, force: bool) -> Backfill:
    _check(job, start, end, concurrency)
    # Slots from the next run on are left for beat to fire.
    upcoming = job.next_run_at or (job.skip_at and max(job.skip_at, now))
    end = min(end, now, upcoming - _INSTANT if upcoming else now)
    slots = list(islice(job.timetable.slots(start - _INSTANT, end, job.anchor, before_anchor=True), SLOT_LIMIT + 1))
    if len(slots) > SLOT_LIMIT:
        raise RefusedError(f"the range holds more than {SLOT_LIMIT:,} slots; backfill it in pieces")
    attempts: dict[datetime | None, int] = {}
    done = set()
    recorded = Run.objects.filter(job_id=job.pk, scheduled_for__range=(start, end))
    for slot, attempt, status in recorded.values_list("scheduled_for", "attempt", "status"):
        attempts[slot] = max(attempt, attempts.get(slot, 0))
        if status in (Status.SUCCEEDED, Status.SENT, *UNFINISHED):
            done.add(slot)
    wanted = [slot for slot in slots if slot not in done]
    if wanted and job.pruned_through and wanted[0] <= job.pruned_through and not force:
        pruned = job.pruned_through.astimezone(job.zone).isoformat(" ", "seconds")
        raise RefusedError(
            f'the history of "{job.name}" is pruned up to {pruned}, so slots until then may have succeeded already; '
            "start later, or force the backfill to run them regardless"
        )
    next_attempts = {slot: attempts.get(slot, 0) + 1 for slot in wanted}
    return Backfill(end, next_attempts, [slot for slot in slots if slot in done], [])


def _check(job: Job, start: datetime, end: datetime, concurrency: int) -> None:
    refuse_to_run(job)
    if job.retired_at or job.problem:
        raise RefusedError(f'"{job.name}" is {job.state()}')
    if not job.has_slots:
        raise RefusedError(f'"{job.name}" has no past slots to run: its schedule is {job.schedule}')
    if end < start:
        raise RefusedError("the range ends before it starts")
    if not 1 <= concurrency <= 100:
        raise RefusedError("the concurrency must be from 1 to 100")
    if concurrency > 1 and not job.policy.runs_side_by_side:
        raise RefusedError(f'"{job.name}" never overlaps itself; a concurrency above 1 needs overlap: allow')

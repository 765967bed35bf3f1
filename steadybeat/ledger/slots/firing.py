"""Turns due slots into runs."""

import math
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from django import db

from steadybeat.executors.jobs.policy import Misfire
from steadybeat.executors.outcome import Cause, Outcome
from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Part, Run, Stage, Status, Trigger
from steadybeat.ledger.outside import expecting
from steadybeat.ledger.runs import creation, finishing, next_slot, overlap
from steadybeat.ledger.runs.outbox import Outgoing, reserve
from steadybeat.ledger.slots import cron_deadline, pauses, unrecorded
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.schedules import Kind, Timetable

BATCH = 500
JITTER = timedelta(seconds=2)
"""A slot that is late by no more than this fires as usual. The misfire rule is for outages, not for a busy machine."""
_MISSED_BECAUSE = {
    Cause.NO_BEAT: "no beat was firing",
    Cause.CRON_DEADLINE: "no beat was firing within beat_cron_starting_deadline",
    Cause.TOO_MANY_WAITING: f"catching up stops at {overlap.WAITING_LIMIT:,} slots",
    Cause.INVALID_SCHEDULE: "its schedule cannot be evaluated",
    Cause.PREVIOUS_SCHEDULER: "the previous scheduler may have run them",
    Cause.HOLD: "the job was on hold",
    Cause.PAUSED: "the job was paused",
    Cause.DISABLED: "the job was disabled",
    Cause.RETIRED: "the job was retired",
}
_IS_FREE = "on_hold = FALSE"
"""A held job keeps its `next_run_at`, and so finds its slots late after the release, as after an outage."""
_DUE = f"{_IS_FREE} AND next_run_at <= {{now}}"


def fire_due_jobs() -> list[Outgoing]:
    """Fire one batch, and return the runs to publish. If the caller dies before it has, another beat publishes them."""
    # An asynchronous commit is safe here. A run starts only after a later, durable commit (its claim or its send),
    # so a firing that a database crash loses has not run, and fires again.
    batch = f"{_DUE} AND {database.asynchronous_commit()} ORDER BY next_run_at LIMIT {BATCH}"
    try:
        with transaction() as txn:
            return _fire(txn, txn.lock(Job, batch, skip_locked=True))
    except (db.IntegrityError, db.DataError):
        due = Job.objects.filter(on_hold__in=[False], next_run_at__lte=database.now()).order_by("next_run_at")
        return [each for job_id in due.values_list("pk", flat=True)[:BATCH] for each in _fire_alone(job_id)]


class Waits(NamedTuple):
    """Seconds until something is due; zero or less if it is."""

    job: float
    outbox: float
    delayed: float


def look_ahead() -> Waits:
    current = database.connection()
    clock = database.CLOCK_SQL.get(current.vendor, "NULL")
    job = sql.end_of_index(Job._meta.db_table, "next_run_at", _IS_FREE)
    delayed = sql.end_of_index(Run._meta.db_table, "due_at", f"stage = '{Stage.DELAYED}'")
    unsent = f"stage = '{Stage.UNSENT}'"
    outbox = ", ".join(sql.end_of_index(model._meta.db_table, "due_at", unsent) for model in (Run, Part))
    query = f"SELECT {clock}, {job}, {delayed}, {outbox}"
    clock_value, *values = sql.fetch(query)[0]
    now = database.read_clock(clock_value) if clock_value else database.now()
    read = sql.table(Job).readers.get("next_run_at", lambda value: value)
    waits = [math.inf if value is None else (read(value) - now).total_seconds() for value in values]
    return Waits(job=waits[0], delayed=waits[1], outbox=min(waits[2:]))


def account_for_due_slots(txn: Transaction, job: Job, *, missed_because: Cause | None = None) -> None:
    """Create a run or a record for each due slot of a locked job, and advance it. Given a cause, none runs."""
    pauses.account_for_pause(txn, job)
    first = job.next_run_at
    if first is None or first > txn.now:
        return
    try:
        timetable = job.timetable
        if timetable.kind is Kind.DELAY:
            if not missed_because:
                _fire_cycle(txn, job, timetable, first)
            return
        if job.is_outside and not missed_because:
            expecting.expect_due_slots(txn, job, first)
            return
        job.next_run_at = next_slot.slot_after(txn, job, first)
        if job.next_run_at and job.next_run_at <= txn.now:
            job.next_run_at = next_slot.slot_after(txn, job, txn.now)
        elif txn.now - first <= min(JITTER, job.policy.misfire_grace) and not missed_because:
            overlap.admit(txn, job, Trigger.SCHEDULE, first)
            return
        if missed_because:
            _miss_until_now(txn, job, first, missed_because)
        else:
            _fire_late(txn, job, first)
    except db.Error:
        raise
    except Exception as error:
        finishing.record_without_running(txn, job, Trigger.SCHEDULE, first, _missed(Cause.INVALID_SCHEDULE))
        next_slot.flag(txn, job, error)


def record_missed(txn: Transaction, job: Job, first: datetime, last: datetime, count: int, cause: Cause) -> None:
    if job.was_held_since(first) and cause != Cause.PREVIOUS_SCHEDULER:
        cause = Cause.HOLD
    outcome = _missed(cause, f"{count:,} {'slot' if count == 1 else 'slots'} missed: ")
    finishing.record_without_running(txn, job, Trigger.SCHEDULE, first, outcome, slot_count=count, last_slot=last)


def _fire(txn: Transaction, jobs: list[Job]) -> list[Outgoing]:
    for job in jobs:
        account_for_due_slots(txn, job)
    by_id = {job.pk: job for job in jobs}
    return reserve(txn, [(by_id[run.job_id], run) for run in txn.added(Run) if run.stage == Stage.UNSENT])


def _fire_alone(job_id: int) -> list[Outgoing]:
    """Used after the database has rejected a batch, so that the one bad job does not hold up the others."""
    try:
        with transaction() as txn:
            return _fire(txn, txn.lock(Job, f"{_DUE} AND id = %s", [job_id], skip_locked=True))
    except (db.IntegrityError, db.DataError) as error:
        with transaction() as txn:
            for job in txn.lock(Job, f"{_DUE} AND id = %s", [job_id], skip_locked=True):
                due = Run.objects.filter(job_id=job_id, scheduled_for__range=(job.next_run_at, txn.now))
                taken = due.order_by("scheduled_for").values_list("scheduled_for", flat=True).last()
                if not taken:
                    next_slot.flag(txn, job, database.describe(error))
                elif job.timetable.kind is Kind.DELAY:
                    next_slot.plan_from_now(txn, job)
                else:
                    job.next_run_at = job.timetable.next_after(taken, job.anchor)
        return []


def _fire_cycle(txn: Transaction, job: Job, timetable: Timetable, slot: datetime) -> None:
    allowed_from = txn.now if txn.now - slot <= JITTER else timetable.first(txn.now, job.anchor)
    if allowed_from == txn.now:
        overlap.admit(txn, job, Trigger.SCHEDULE, slot)
    else:
        cause = Cause.HOLD if job.was_held_since(slot) else Cause.NO_BEAT
        finishing.record_without_running(txn, job, Trigger.SCHEDULE, slot, _missed(cause))
        job.next_run_at = allowed_from


def _fire_late(txn: Transaction, job: Job, first: datetime) -> None:
    policy = job.policy
    if txn.now - first <= min(JITTER, policy.misfire_grace) and policy.misfire is not Misfire.ALL:
        for slot in unrecorded.slots(txn, job, first):
            overlap.admit(txn, job, Trigger.SCHEDULE, slot)
    elif policy.misfire is Misfire.ALL:
        _catch_up(txn, job, first)
    else:
        *earlier, (first, stretch) = unrecorded.stretches(txn, job, first, txn.now)
        for start, passed in earlier:
            record_missed(txn, job, start, passed.last, passed.count, Cause.NO_BEAT)
        if policy.misfire is Misfire.SKIP and txn.now - stretch.last > policy.misfire_grace:
            record_missed(txn, job, first, stretch.last, stretch.count, Cause.NO_BEAT)
            return
        is_late = policy.misfire is Misfire.ONCE and txn.now - stretch.last > JITTER
        if is_late and cron_deadline.has_passed(txn, job, stretch.last):
            record_missed(txn, job, first, stretch.last, stretch.count, Cause.CRON_DEADLINE)
            return
        if stretch.before_last:
            record_missed(txn, job, first, stretch.before_last, stretch.count - 1, Cause.NO_BEAT)
        overlap.admit(txn, job, Trigger.SCHEDULE, stretch.last, is_late=True)


def _catch_up(txn: Transaction, job: Job, first: datetime) -> None:
    room = max(overlap.WAITING_LIMIT - job.held, 0)
    slots = list(islice(unrecorded.slots(txn, job, first), room + 1))
    for slot in slots[:room]:
        creation.open_run(txn, job, Trigger.CATCH_UP, slot, held=True)
    if len(slots) > room:
        _miss_until_now(txn, job, slots[room], Cause.TOO_MANY_WAITING)
    creation.give_turns(txn, job)


def _miss_until_now(txn: Transaction, job: Job, first: datetime, cause: Cause) -> None:
    for start, stretch in unrecorded.stretches(txn, job, first, txn.now):
        record_missed(txn, job, start, stretch.last, stretch.count, cause)


def _missed(cause: Cause, prefix: str = "") -> Outcome:
    return Outcome(Status.MISSED, reason=prefix + _MISSED_BECAUSE[cause], cause=cause)

"""Turns due slots into runs."""

import math
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from django import db

from steadybeat.executors.jobs.policy import Misfire
from steadybeat.ledger import sql as tables
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Part, Run, Stage, Status, Trigger
from steadybeat.ledger.runs import creation, cron_deadline, finishing, next_slot, overlap, pauses
from steadybeat.ledger.runs.outbox import Outgoing, reserve
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.schedules import Kind, Timetable

BATCH = 500
JITTER = timedelta(seconds=2)
"""Slots no later than this are simply fired; a busy machine is not an outage."""
NO_BEAT = "no beat was firing"
PAST_DEADLINE = f"{NO_BEAT} within beat_cron_starting_deadline"
_DUE = "next_run_at <= {now}"


def fire_due_jobs() -> list[Outgoing]:
    """Fire one batch. The caller publishes what is returned; should it die first, any other beat will."""
    # Nothing starts before a later commit, of its claim or its send. So what is forgotten can simply fire again.
    batch = f"{_DUE} AND {database.asynchronous_commit()} ORDER BY next_run_at LIMIT {BATCH}"
    try:
        with transaction() as txn:
            return _fire(txn, txn.lock(Job, batch, skip_locked=True))
    except (db.IntegrityError, db.DataError):
        due = Job.objects.filter(next_run_at__lte=database.now()).order_by("next_run_at")
        return [parcel for job_id in due.values_list("pk", flat=True)[:BATCH] for parcel in _fire_alone(job_id)]


class Waits(NamedTuple):
    """Seconds until something is due; zero or less if it is."""

    job: float
    outbox: float


def look_ahead() -> Waits:
    current = database.connection()
    clock = database.CLOCK_SQL.get(current.vendor, "NULL")
    unsent = "(SELECT MIN(due_at) FROM {} WHERE stage = 'unsent')"
    job = f"(SELECT MIN(next_run_at) FROM {Job._meta.db_table})"
    sql = f"SELECT {clock}, {job}, {unsent.format(Run._meta.db_table)}, {unsent.format(Part._meta.db_table)}"
    clock_value, *values = tables.fetch(sql)[0]
    now = database.read_clock(clock_value) if clock_value else database.now()
    read = tables.table(Job).readers.get("next_run_at", lambda value: value)
    for_job, *for_outbox = (math.inf if value is None else (read(value) - now).total_seconds() for value in values)
    return Waits(for_job, min(for_outbox))


def account_for_due_slots(txn: Transaction, job: Job, *, unrun_reason: str = "") -> None:
    """Give each of the job's due slots a run or a record, and advance it. With a reason, none runs."""
    pauses.account_for_pause(txn, job)
    first = job.next_run_at
    if first is None or first > txn.now:
        return
    try:
        timetable = job.timetable
        if timetable.kind is Kind.DELAY:
            if not unrun_reason:
                _fire_cycle(txn, job, timetable, first)
            return
        job.next_run_at = timetable.next_after(first, job.anchor)
        if job.next_run_at and job.next_run_at <= txn.now:
            job.next_run_at = timetable.next_after(txn.now, job.anchor)
        elif txn.now - first <= min(JITTER, job.policy.misfire_grace) and not unrun_reason:
            overlap.admit(txn, job, Trigger.SCHEDULE, first)
            return
        if unrun_reason:
            _miss(txn, job, timetable, first, txn.now, unrun_reason)
        else:
            _fire_late(txn, job, timetable, first)
    except db.Error:
        raise
    except Exception as error:
        finishing.record_unrun(txn, job, Trigger.SCHEDULE, first, Status.MISSED, "its schedule cannot be evaluated")
        next_slot.flag(txn, job, error)


def _fire(txn: Transaction, jobs: list[Job]) -> list[Outgoing]:
    for job in jobs:
        account_for_due_slots(txn, job)
    by_id = {job.pk: job for job in jobs}
    return reserve(txn, [(by_id[run.job_id], run) for run in txn.added(Run) if run.stage == Stage.UNSENT])


def _fire_alone(job_id: int) -> list[Outgoing]:
    """After a batch was refused: the job at fault must not hold up the others."""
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
        finishing.record_unrun(txn, job, Trigger.SCHEDULE, slot, Status.MISSED, NO_BEAT)
        job.next_run_at = allowed_from


def _fire_late(txn: Transaction, job: Job, timetable: Timetable, first: datetime) -> None:
    policy = job.policy
    if txn.now - first <= min(JITTER, policy.misfire_grace) and policy.misfire is not Misfire.ALL:
        for slot in (first, *timetable.slots(first, txn.now, job.anchor)):
            overlap.admit(txn, job, Trigger.SCHEDULE, slot)
    elif policy.misfire is Misfire.ALL:
        _catch_up(txn, job, timetable, first)
    else:
        stretch = timetable.stretch(first, txn.now, job.anchor)
        if policy.misfire is Misfire.SKIP and txn.now - stretch.last > policy.misfire_grace:
            record_missed(txn, job, first, stretch.last, stretch.count, NO_BEAT)
            return
        is_late = policy.misfire is Misfire.ONCE and txn.now - stretch.last > JITTER
        if is_late and cron_deadline.has_passed(txn, job, stretch.last):
            record_missed(txn, job, first, stretch.last, stretch.count, PAST_DEADLINE)
            return
        if stretch.before_last:
            record_missed(txn, job, first, stretch.before_last, stretch.count - 1, NO_BEAT)
        overlap.admit(txn, job, Trigger.SCHEDULE, stretch.last, is_late=True)


def _catch_up(txn: Transaction, job: Job, timetable: Timetable, first: datetime) -> None:
    room = max(overlap.WAITING_LIMIT - job.held, 0)
    slots = [first, *islice(timetable.slots(first, txn.now, job.anchor), room)]
    for slot in slots[:room]:
        creation.open_run(txn, job, Trigger.CATCH_UP, slot, held=True)
    if len(slots) > room:
        _miss(
            txn,
            job,
            timetable,
            slots[room],
            txn.now,
            f"catching up stops at {overlap.WAITING_LIMIT:,} slots",
        )
    creation.give_turns(txn, job)


def _miss(txn: Transaction, job: Job, timetable: Timetable, first: datetime, until: datetime, reason: str) -> None:
    stretch = timetable.stretch(first, until, job.anchor)
    record_missed(txn, job, first, stretch.last, stretch.count, reason)


def record_missed(txn: Transaction, job: Job, first: datetime, last: datetime, count: int, cause: str) -> None:
    reason = f"{count:,} {'slot' if count == 1 else 'slots'} missed: {cause}"
    finishing.record_unrun(txn, job, Trigger.SCHEDULE, first, Status.MISSED, reason, slot_count=count, last_slot=last)

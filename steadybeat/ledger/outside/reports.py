"""Turns an outside job's reports into runs."""

import logging
import math
import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.executors.text import storable_text
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Job, PingKey, Run, Trigger
from steadybeat.ledger.outside import expecting, matching, rate_limit
from steadybeat.ledger.runs import finishing, logs
from steadybeat.ledger.slots import firing
from steadybeat.ledger.transaction import Transaction, transaction

BODY_LIMIT = 100_000
REPEATS_WITHIN = timedelta(minutes=10)
"""For this long after a run's end, a report with its `rid` is a repeat. Later, a script has reused the id."""
_MOST_ENTRIES = 2000
_ONLY_A_LOG = Outcome(Status.SKIPPED, reason="only a log was reported", cause=Cause.NO_REPORT)


class Action(StrEnum):
    SUCCESS = "success"
    START = "start"
    FAIL = "fail"
    LOG = "log"


class Report(NamedTuple):
    action: Action
    text: str = ""
    exit_code: int | None = None
    rid: uuid.UUID | None = None
    """The client's own id for the run."""
    is_cut: bool = False
    is_text: bool = True
    """A form with files is not."""


def receive(digest: str, report: Report) -> None:
    """Takes the hash of the key. Raises NotFoundError or RateLimitedError."""
    # Without a lock, so that a flood of refused requests holds up nothing.
    if not (found := PingKey.objects.filter(digest=digest).first()):
        raise NotFoundError("no such key")
    rate_limit.check(found, database.now(), is_log=report.action is Action.LOG)
    with transaction() as txn:
        jobs = txn.lock(Job, "id = %s", [found.job_id], whole=True)
        keys = txn.lock(PingKey, "id = %s AND digest = %s", [found.pk, digest])
        if not (jobs and keys and jobs[0].is_outside and not jobs[0].retired_at):
            raise NotFoundError("no such key")
        txn.read_clock_again()
        rate_limit.check(keys[0], txn.now, is_log=report.action is Action.LOG)
        firing.account_for_due_slots(txn, jobs[0])  # No beat may be running.
        rate_limit.count(keys[0], txn.now, matching.time_between_slots(jobs[0]))
        txn.flush()
        _record(txn, jobs[0], report)


def _record(txn: Transaction, job: Job, report: Report) -> None:
    open_runs = expecting.lock_open_runs(txn, job)
    named = _named_run(txn, job, report)
    lines = _lines(report.text, txn.now)
    if report.is_cut:
        lines.append(logs.Line(txn.now, logging.WARNING, f"The body was cut after {BODY_LIMIT:,} bytes."))
    if report.action is Action.LOG:
        logs.append(txn, named or _run_for_log(txn, job, open_runs), lines)
        return
    run = named or _started_run(job, report, open_runs, txn.now)
    if run and report.action is Action.START:
        return  # A repeat, which may even arrive after the end.
    if run and run.is_finished:
        if _has_reported_end(run) and run.status == _outcome(report).status:
            return
        run = _reopen(txn, job, run)
    run = run or _begin(txn, job, report, matching.take_run(txn, job, open_runs))
    logs.append(txn, run, lines)
    if report.action is Action.START:
        expecting.await_end(job, run, txn.now)
    else:
        finishing.finish(txn, job, run, _outcome(report), may_retry=False)


def _task_id(job: Job, rid: uuid.UUID) -> uuid.UUID:
    """An outside run has no Celery task, so that indexed column holds its `rid`. No client can name another's run."""
    return uuid.uuid5(rid, f"job {job.pk}")


def _named_run(txn: Transaction, job: Job, report: Report) -> Run | None:
    if not report.rid:
        return None
    ids = Run.objects.filter(task_id=_task_id(job, report.rid)).values_list("id", flat=True)
    for run in txn.lock(Run, "id = %s", [latest]) if (latest := max(ids, default=None)) else ():
        awaits_end = not _has_reported_end(run) and report.action is not Action.START
        if not run.finished_at or awaits_end or txn.now - run.finished_at < REPEATS_WITHIN:
            return run
    return None


def _started_run(job: Job, report: Report, open_runs: Sequence[Run], now: datetime) -> Run | None:
    """The run that a report without a `rid` goes on with."""
    if report.rid:
        return None
    started = [run for run in open_runs if run.started_at]
    unnamed = [run for run in started if run.task_id == run.id]
    if report.action is Action.START:
        return unnamed[-1] if unnamed and not matching.awaits_report(job, open_runs, now) else None
    return (unnamed or started)[-1] if started else None


def _has_reported_end(run: Run) -> bool:
    return run.status == Status.SUCCEEDED or run.cause == Cause.ERROR


def _reopen(txn: Transaction, job: Job, earlier: Run) -> Run:
    """An end that differs from the recorded one makes another attempt, so that history stays as it was."""
    run = matching.next_attempt(txn, job, earlier)
    run.task_id = earlier.task_id
    run.started_at = earlier.started_at
    run.ready_at = earlier.ready_at
    return _count(txn, job, run)


def _begin(txn: Transaction, job: Job, report: Report, run: Run) -> Run:
    if report.rid:
        run.task_id = _task_id(job, report.rid)
    return _count(txn, job, run)


def _count(txn: Transaction, job: Job, run: Run) -> Run:
    run.job_version = job.version
    job.last_run_at = txn.now
    job.count(txn.now, triggered=1)
    return run


def _run_for_log(txn: Transaction, job: Job, open_runs: Sequence[Run]) -> Run:
    """The run under way, or else the one that is expected, or else the latest."""
    if open_runs:
        return max(open_runs, key=lambda run: (bool(run.started_at), run.id))
    for latest in queries.runs_of(job).values_list("id", flat=True)[:1]:
        return txn.lock(Run, "id = %s", [latest])[0]
    return finishing.record_without_running(txn, job, Trigger.MANUAL, None, _ONLY_A_LOG)


def _outcome(report: Report) -> Outcome:
    output = None if report.exit_code is None else {"exit_code": report.exit_code}
    if report.action is Action.SUCCESS:
        return Outcome(Status.SUCCEEDED, output)
    ending = "it reported a failure" if report.exit_code is None else f"exit code {report.exit_code}"
    last_line = report.text.strip().splitlines()[-1:] if report.is_text and not report.is_cut else []
    reason = ": ".join([ending, *last_line])
    return Outcome(Status.FAILED, output, reason, reason, cause=Cause.ERROR).storable()


def _lines(text: str, now: datetime) -> list[logs.Line]:
    """Very many short lines share entries, or their number alone would fill the log."""
    if not text.strip():
        return []
    lines = storable_text(text).replace("\r\n", "\n").removesuffix("\n").split("\n")
    size = math.ceil(len(lines) / _MOST_ENTRIES)
    entries = ("\n".join(lines[at : at + size]) for at in range(0, len(lines), size))
    return [
        logs.Line(now, logging.INFO, entry[at : at + logs.LINE_LIMIT], is_printed=True)
        for entry in entries
        for at in range(0, len(entry) or 1, logs.LINE_LIMIT)
    ]

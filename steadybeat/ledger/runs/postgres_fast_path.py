"""On PostgreSQL, an uneventful run is claimed in one statement and finished in another.

Each is a guarded bet. Where it does not hold, nothing has changed and the general way is taken.
"""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import Any, NoReturn

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import pace, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Origin, Run, Stage
from steadybeat.ledger.models.run import ON_THE_WAY
from steadybeat.ledger.runs import finishing, gate
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.runs.clock_readings import ClockReadings
from steadybeat.ledger.transaction import Transaction

LONGEST_BET_SECONDS = 1
"""Beyond this, round trips no longer matter, and the job's row has probably changed."""
_readings = ClockReadings()
_as_json = lru_cache(8)(json.dumps)


def claim(run_id: uuid.UUID, claimant: Claimant, executors: tuple[str, ...], code_job: str) -> Claim | None:
    """Take a queued run whose policy is known to be plain, if the worker is sure to have its code.

    That is so for one of its `executors`; for a job declared in code, only if it is the `code_job` too.
    """
    if database.connection().vendor != "postgresql":
        return None
    jobs, runs = sql.table(Job), sql.table(Run)
    job_columns, run_columns = jobs.selection(("description",))[0], runs.selection()[0]
    params = [pace.lease(), claimant.worker, claimant.pid, claimant.token, run_id, _as_json(executors), code_job]
    params.append(_as_json(gate.plain_policies()))
    asked = time.monotonic()
    for row in sql.fetch(_claim_sql(database.CLOCK_SQL["postgresql"]), params):
        run = runs.read(run_columns, row[len(job_columns) :])
        assert run.started_at
        place = _readings.place(run.started_at, asked=asked, answered=time.monotonic())
        return Claim(jobs.read(job_columns, row), run, run.started_at, job_version=row[-1], monotonic_at=place)
    return None


def finish(claim: Claim, outcome: Outcome, progress: Any) -> bool:
    """Record a success, if its job's row is as the claim read it and no other row is concerned.

    Whatever else ends a run changes its job too, so that one comparison guards both rows.
    """
    elapsed = time.monotonic() - claim.monotonic_at
    if not claim.job_version or outcome.status is not Status.SUCCEEDED or elapsed > LONGEST_BET_SECONDS:
        return False
    # Never earlier than the body's end. The statement checks that it is not in the future either.
    now = claim.at + timedelta(seconds=elapsed)
    txn = _Rehearsal(now)
    job, run = txn.copy_of(claim.job), txn.copy_of(claim.run)
    try:
        with txn.without_queries() as after_commit:
            run.progress = progress
            finishing.finish(txn, job, run, outcome)
    except _NeedsTheDatabase:
        return False
    jobs, runs = sql.table(Job), sql.table(Run)
    # A cancel leaves the job alone, but writes the run's reason.
    of_job, of_run = jobs.values(job, txn.changed(job)), runs.values(run, [*txn.changed(run), "reason"])
    is_recorded = sql.execute(
        _finish_sql(database.CLOCK_SQL["postgresql"], tuple(of_job), tuple(of_run)),
        [*of_job.values(), job.pk, claim.job_version, now, *of_run.values(), run.id],
    )
    if is_recorded:
        current = database.connection()
        current.run_on_commit = after_commit
        current.run_and_clear_commit_hooks()
    return bool(is_recorded)


class _NeedsTheDatabase(BaseException):
    """Not an Exception, so that it passes through signal receivers."""


class _Rehearsal(Transaction):
    """Works out what a transaction would change, on copies of rows that were read earlier."""

    def __init__(self, now: datetime) -> None:
        super().__init__()
        self._now = now

    def copy_of(self, row: Any) -> Any:
        return self._track(sql.table(type(row)).new(**vars(row)))

    @contextmanager
    def without_queries(self) -> Iterator[list[Any]]:
        """Gives the callbacks that wait for the commit."""
        current = self._connection
        # Only inside a transaction does Django hold such callbacks back.
        current.in_atomic_block = True
        try:
            with current.execute_wrapper(self._refuse):
                yield current.run_on_commit
        finally:
            current.in_atomic_block, current.needs_rollback, current.run_on_commit = False, False, []

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise _NeedsTheDatabase

    lock = add = at_end = flush = _refuse


@cache
def _claim_sql(clock: str) -> str:
    jobs, runs = sql.table(Job), sql.table(Run)
    job, run = jobs.name, runs.name
    stages = ", ".join(f"'{stage}'" for stage in ON_THE_WAY)
    # Concatenating keeps the planner off the indexes on status and stage, which a backlog makes slow.
    return f"""
        UPDATE {run} SET status = '{Status.RUNNING}', stage = '{Stage.RUNNING}', reason = '', task_id = {run}.id,
            started_at = {clock}, due_at = {clock} + %s, worker = %s, pid = %s, claim = %s
        FROM {job}
        WHERE {run}.id = %s AND {job}.id = {run}.job_id AND expires_at IS NULL AND places IS NULL
            AND status || '' = '{Status.QUEUED}' AND stage || '' IN ({stages})
            AND %s::jsonb ? executor AND (origin <> '{Origin.CODE}' OR name || '' = %s)
            AND %s::jsonb ? policy_json AND withdrawn_at IS NULL AND NOT follows_deleted
        RETURNING {jobs.selection(("description",))[1]}, {runs.selection()[1]}, {job}.xmin::text
    """


@cache
def _finish_sql(clock: str, of_job: tuple[str, ...], of_run: tuple[str, ...]) -> str:
    return f"""
        WITH job AS ({sql.table(Job).update_sql(of_job)} AND xmin::text = %s AND %s <= {clock} RETURNING 1)
        {sql.table(Run).update_sql(of_run)} AND EXISTS (SELECT FROM job)
    """

"""On PostgreSQL, claims a run in one statement and records its success in another, which may also claim the next run.

The general path needs a transaction of several statements for each. Here each statement checks its own preconditions.
If one fails, nothing changes and the caller takes the general path.

The claim skips the gate, so it takes only runs for which the gate has nothing to decide. The allow-lists below say what
is known not to matter. Anything else, such as a new policy key or a new column that is set, sends the run through the
gate, so a new rule cannot be bypassed here.

The finish has no rules of its own. It runs `finishing.finish` on copies of the rows, and writes the differences.
"""

import json
import re
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import Any, NamedTuple, NoReturn

from steadybeat.executors.jobs.policy import TIMING_FIELDS
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import nodes, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, LogLine, Origin, Row, Run, Step, Trigger
from steadybeat.ledger.runs import claiming, finishing, logs
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.runs.clock_readings import ClockReadings
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction

ALLOWED_POLICY_KEYS = frozenset(
    {*TIMING_FIELDS, "overlap", "misfire", "misfire_grace", "retry", "cancel_grace", "queue", "keep_runs", "alerts"}
    | {"broadcast", "shards", "parts", "per_process", "keep_for", "parameters", "pause_after", "timeout"}
)
ALLOWED_COLUMNS: dict[type[Row], str] = {
    Run: """
        id job_id task_id stage due_at attempt trigger scheduled_for series retries created_at ready_at turn_limit
        queue priority sends sent_at reserved_by declined_at cause reason log_size parameters trace_parent job_version
    """,
    Job: """
        id name origin owner version description executor settings schedule timezone policy_json enabled created_at
        paused anchor next_run_at last_slot skip_at pause_record unfinished held replays last_status last_run_at
        last_finished_at last_success_at failure_streak total_triggered total_succeeded total_failed tallies
        failed_slot alert_state finished_kept prune_at pruned_through team tags bound_jobs released_at
        paused_after failures_forgiven
    """,
    Step: "id workflow_id position name key job_id parents followers ancestors run_if optional parents_left",
}
"""The columns that may hold any value. Every other must have its default."""

_HAS_NO_RIVAL = """(unfinished - held < 2 OR strpos(policy_json, '"overlap":"allow"') > 0)"""
"""After an edit, several runs of a job may have a turn at once. Only the gate sees whether one of them is running."""
_HAS_CODE = f"%s::jsonb ? executor AND (origin <> '{Origin.CODE}' OR name = %s)"
_BOUNDS = '("(start|end)":"[-+:.T0-9]+",)+"overlap"'
"""Each one-off row of django-celery-beat has an `end` of its own. Policies that differ only in these count as one."""

SNAPSHOT_TRUSTED_FOR = "50 milliseconds"
"""After a longer wait for its locks, a statement might not see a hold that has begun meanwhile."""
MAX_POLICY_LENGTH = 500
MAX_RUN_SECONDS = 1
"""A longer run finishes by the general path: round trips no longer matter, and its job's row has probably changed."""
_allowed_policies: deque[tuple[str, float | None]] = deque([("{}", None)], maxlen=32)
"""Stored policies that this process has found to have only allowed keys, each with its timeout in seconds."""
_readings = ClockReadings()
_as_json = lru_cache(8)(json.dumps)
_as_json_object = lru_cache(1)(lambda items: json.dumps(dict(items)))


class Condition(NamedTuple):
    """On a run and its job. It must at least check that the worker has the run's code."""

    sql: str
    values: Sequence[Any]


@dataclass
class Next:
    """A run to claim in the statement that records another's success, with the arguments of `try_claim_if`."""

    run_id: uuid.UUID
    claimant: Claimant
    condition: Condition
    claim: Claim | None = None
    """Set if it was claimed. Otherwise claim it with the same claimant, since only the reply may be lost."""


def claim_run(run_id: uuid.UUID, claimant: Claimant, executors: tuple[str, ...], code_job: str) -> Claim | None:
    """Claim a run by the fast path if that applies, and otherwise through the gate."""
    if claim := try_claim(run_id, claimant, executors, code_job):
        return claim
    if claim := claiming.claim_run(run_id, claimant):
        consider_policy(claim.job)
    return claim


def consider_policy(job: Job) -> None:
    """Let later runs with this job's policy take the fast path, if it has only allowed keys."""
    text = re.sub(_BOUNDS, '"overlap"', job.policy_json, count=1)
    if has_only(job, ALLOWED_POLICY_KEYS | {"expires"}) and len(text) <= MAX_POLICY_LENGTH:
        entry = text, job.policy.timeout.total_seconds() if job.policy.timeout else None
        if entry not in _allowed_policies:
            _allowed_policies.append(entry)


def has_only(job: Job, policy_keys: frozenset[str]) -> bool:
    return not job.policy_error and job.policy.model_fields_set <= policy_keys


def has_code(executors: tuple[str, ...], code_job: str) -> Condition:
    """The worker must have the run's code: one of its `executors` and, for a job declared in code, the `code_job`."""
    return Condition(_HAS_CODE, [_as_json(executors), code_job])


def try_claim(run_id: uuid.UUID, claimant: Claimant, executors: tuple[str, ...], code_job: str) -> Claim | None:
    return try_claim_if(run_id, claimant, has_code(executors, code_job))


def try_claim_if(run_id: uuid.UUID, claimant: Claimant, condition: Condition) -> Claim | None:
    if database.connection().vendor != "postgresql":
        return None
    params = _claim_params(run_id, claimant, condition.values)
    asked = time.monotonic()
    rows = sql.fetch(_claim_sql(database.CLOCK_SQL["postgresql"], condition.sql), params)
    return _claim_in(rows[0], asked) if rows else None


def _claim_params(run_id: uuid.UUID, claimant: Claimant, values: Sequence[Any]) -> list[Any]:
    policies = _as_json_object(tuple(_allowed_policies))
    return [nodes.lease(), claimant.worker, claimant.pid, claimant.token, policies, run_id, *values]


def _claim_in(row: Sequence[Any], asked: float) -> Claim:
    answered = time.monotonic()
    jobs = sql.table(Job)
    runs = sql.table(Run)
    job_columns, _ = jobs.selection(("description",))
    run = runs.read(runs.columns, row[len(job_columns) :])
    assert run.started_at
    monotonic_at = _readings.monotonic_time_of(run.started_at, asked=asked, answered=answered)
    return Claim(jobs.read(job_columns, row), run, run.started_at, job_version=row[-1], monotonic_at=monotonic_at)


def try_finish(
    claim: Claim, outcome: Outcome, progress: Any, lines: Sequence[logs.Line] = (), then: Next | None = None
) -> bool:
    """Record a success with its log, if the job's row is unchanged since the claim and no other row needs to change.

    Anything else that ends a run also updates its job, so checking the version of the job's row protects both rows.
    """
    elapsed = time.monotonic() - claim.monotonic_at
    if not claim.job_version or outcome.status is not Status.SUCCEEDED or elapsed > MAX_RUN_SECONDS:
        return False
    if claim.run.log_size + logs.size_of(lines) > logs.LOG_LIMIT:
        return False
    # An estimate of the database's time that is never before the body's end. The statement checks that it is past.
    now = claim.at + timedelta(seconds=elapsed)
    jobs = sql.table(Job)
    runs = sql.table(Run)
    txn = _DryRun(now)
    job = txn.copy_of(jobs, claim.job)
    run = txn.copy_of(runs, claim.run)
    try:
        with txn.without_queries() as after_commit:
            run.progress = progress
            logs.append(txn, run, lines)
            finishing.finish(txn, job, run, outcome)
    except _NeedsTheDatabase:
        return False
    of_job = jobs.values(job, txn.changed(job))
    # A cancel request writes the run's reason without updating the job, so the reason is always overwritten.
    of_run = runs.values(run, [*txn.changed(run), "cause", "reason"])
    of_log = [run.id, claim.run.log_size] if lines else []
    params = [*of_job.values(), job.pk, claim.job_version, now, *of_log, *of_run.values(), run.id]
    if lines:
        params.append(logs.as_json((run.id, line) for line in lines))
    if then:
        params += _claim_params(then.run_id, then.claimant, then.condition.values)
    claims_if = then.condition.sql if then else ""
    statement = _finish_sql(database.CLOCK_SQL["postgresql"], tuple(of_job), tuple(of_run), bool(lines), claims_if)
    asked = time.monotonic()
    for row in sql.fetch(statement, params):
        if then and row[0] is not None:
            then.claim = _claim_in(row, asked)
        current = database.connection()
        current.run_on_commit = after_commit
        current.run_and_clear_commit_hooks()
        return True
    return False


class _NeedsTheDatabase(BaseException):
    """Not an Exception, so that it passes through signal receivers."""


class _DryRun(Transaction):
    """Computes what a transaction would change, on copies of rows that were read earlier. Any query aborts it."""

    def __init__(self, now: datetime) -> None:
        super().__init__()
        self._now = now

    def copy_of(self, table: sql.Table[Any], row: Any) -> Any:
        return self._track(table.instance(vars(row).copy()))

    @contextmanager
    def without_queries(self) -> Iterator[list[Any]]:
        """Yields the list in which `on_commit` callbacks collect."""
        current = self._connection
        # Outside an atomic block, Django would run those callbacks at once.
        current.in_atomic_block = True
        try:
            with current.execute_wrapper(self._refuse):
                yield current.run_on_commit
        finally:
            current.in_atomic_block = False
            current.needs_rollback = False
            current.run_on_commit = []

    def add(self, model: Any, **values: Any) -> Any:
        return super().add(model, **values) if model is LogLine else self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise _NeedsTheDatabase

    lock = _refuse
    defer = _refuse
    flush = _refuse


@cache
def _claim_sql(clock: str, condition: str, run_id: str = "%s") -> str:
    job = sql.table(Job).name
    run = sql.table(Run).name
    changes = Transition.CLAIM.changes(f"{clock} + %s")
    due_at = changes.pop("due_at")
    assignments = ", ".join(f"{column} = '{value}'" for column, value in changes.items())
    sources = ", ".join(f"'{stage}'" for stage in Transition.CLAIM.sources)
    policy = f"""regexp_replace(policy_json, '{_BOUNDS}', '"overlap"')"""
    # `|| ''` and `IS TRUE` keep the planner on the primary key. The other indexes are slow under a backlog.
    return f"""
        UPDATE {run} SET {assignments}, due_at = {due_at}, started_at = {clock}, cause = '', reason = '',
            task_id = {run}.id, job_version = {job}.version, line = NULL, worker = %s, pid = %s, claim = %s,
            timeout_at = {clock} + (policies ->> {policy})::float8 * interval '1 second'
        FROM {job}, (SELECT %s::jsonb AS policies) allowed
        WHERE {run}.id = {run_id} AND {job}.id = {run}.job_id AND stage || '' IN ({sources})
            AND ({condition}) IS TRUE AND policies ? {policy} AND {_HAS_NO_RIVAL}
            AND {others_have_defaults(Run, "expires_at line enqueue_priority")} AND {others_have_defaults(Job)}
            AND ready_at <= {clock} AND (expires_at <= {clock}) IS NOT TRUE
            AND ("trigger" <> '{Trigger.ENQUEUED}' OR enabled AND NOT paused) IS TRUE
        RETURNING {sql.table(Job).selection(("description",))[1]}, {sql.table(Run).selection()[1]}, {job}.xmin::text
    """


def others_have_defaults(model: type[Row], also_allowed: str = "") -> str:
    table = sql.table(model)
    others = [column for column in table.columns if column not in f"{ALLOWED_COLUMNS[model]} {also_allowed}".split()]
    values = table.values(table.new(), others)
    defaults = {f"{table.name}.{table.quote(column)}": default for column, default in values.items()}
    conditions = [f"{name} = {_literal_of(default)}" for name, default in defaults.items() if default is not None]
    nulls = [name for name, default in defaults.items() if default is None]
    if nulls and database.connection().vendor == "postgresql":  # It sets up each condition anew for every statement.
        conditions.append(f"num_nonnulls({', '.join(nulls)}) = 0")
    else:
        conditions += (f"{name} IS NULL" for name in nulls)
    return f"({' AND '.join(conditions)}) IS TRUE"  # Otherwise the planner may take the index of one of them.


def changes_in_sql(transition: Transition, due_at: str, final_status: Status | None = None) -> dict[str, str]:
    """The columns that a transition writes, each with the SQL of its value."""
    changes = transition.changes(None, final_status)
    return {column: f"'{value}'" for column, value in changes.items()} | {"due_at": due_at}


def assignments_of(changes: dict[str, str]) -> str:
    return ", ".join(f"{column} = {value}" for column, value in changes.items())


def default_literals(model: type[Row]) -> dict[str, str]:
    """The SQL of each default that is not null."""
    table = sql.table(model)
    defaults = table.values(table.new(), table.columns)
    return {column: _literal_of(value) for column, value in defaults.items() if value is not None}


def _literal_of(default: object) -> str:
    return str(default) if isinstance(default, int) else f"'{default}'"


@cache
def _finish_sql(clock: str, of_job: tuple[str, ...], of_run: tuple[str, ...], has_lines: bool, claims_if: str) -> str:
    now = clock.replace("statement_", "clock_")
    has_no_new_lines = f"(SELECT log_size FROM {sql.table(Run).name} WHERE id = %s) = %s" if has_lines else "TRUE"
    logging = f", logged AS ({logs.insert_sql('%s', 'EXISTS (SELECT FROM ended)')})" if has_lines else ""
    # Waiting for the next run with a job locked could deadlock. And after a wait for that job, a hold may be unseen.
    # For a run of the same job, the claim would return that job's row as it was before the success.
    next_id = f"""(
        SELECT id FROM {sql.table(Run).name} WHERE id = %s AND job_id <> (SELECT job_id FROM ended)
            AND {now} < {clock} + INTERVAL '{SNAPSHOT_TRUSTED_FOR}'
        FOR UPDATE SKIP LOCKED
    )"""
    claimed = f", claimed AS ({_claim_sql(clock, claims_if, next_id)})" if claims_if else ""
    return f"""
        WITH job AS (
            {sql.table(Job).update_sql(of_job)} AND xmin::text = %s AND %s <= {now} AND {has_no_new_lines} RETURNING 1
        ),
        ended AS ({sql.table(Run).update_sql(of_run)} AND EXISTS (SELECT FROM job) RETURNING job_id)
        {logging} {claimed}
        {"SELECT claimed.* FROM ended LEFT JOIN claimed ON TRUE" if claims_if else "SELECT 1 FROM ended"}
    """

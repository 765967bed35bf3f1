"""On PostgreSQL, records the successes of enqueued runs and claims the next ones, all in one statement.

Like `runs.postgres_fast_path`, and with its allow-lists, this takes only runs for which the gate has nothing to decide.
The statement checks its own preconditions, and the caller takes the general path for whatever it leaves.
"""

import json
import uuid
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from pydantic_core import to_json

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import nodes, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import admission
from steadybeat.ledger.enqueued.rotation import Line
from steadybeat.ledger.models import CountDelta, Job, Run, Stage, Trigger
from steadybeat.ledger.runs import claiming, postgres_fast_path
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.runs.stages import Transition

ALLOWED_POLICY_KEYS = postgres_fast_path.ALLOWED_POLICY_KEYS | {"timeout"}
START_OF_LINE = uuid.UUID(int=0)
REPORTED = """
    reported AS (SELECT * FROM json_to_recordset(%s) g (id uuid, claim uuid, output text, progress text, place text))
"""

_READ = ("id", "series", "attempt", "retries", "created_at", "ready_at", "enqueue_priority", "trace_parent")


class Success(NamedTuple):
    claim: Claim
    outcome: Outcome
    progress: Any


class Wanted(NamedTuple):
    """The runs to claim."""

    line: Line
    after: uuid.UUID
    """Starting behind this run saves reading the index entries of those that have left the line."""
    room: int
    claimant: Claimant
    queue: str
    hinted_at: datetime


class Result(NamedTuple):
    recorded: list[Run]
    claims: list[Claim]
    left: int
    """How many runs at the front of the line need the general path."""


def can_claim(job: Job, allowed_keys: frozenset[str] = ALLOWED_POLICY_KEYS) -> bool:
    is_allowed = job.policy.model_fields_set <= allowed_keys and not admission.needs_job_lock(job)
    return is_allowed and database.connection().vendor == "postgresql"


def exchange(successes: Sequence[Success], wanted: Wanted | None) -> Result:
    params: list[Any] = [reports(successes)]
    if wanted:
        params += [wanted.line.number, wanted.after, wanted.line.number, wanted.room, *claim_params(wanted)]
    rows = sql.fetch(_statement(database.CLOCK_SQL["postgresql"], claims=bool(wanted)), params)
    clock, missed, found = rows[0][:3]
    now = database.read_clock(clock)
    claims = claims_of(wanted, [row[3:] for row in rows if row[3]], now) if wanted else []
    return Result(recorded(successes, missed, now), claims, found - len(claims))


def reports(successes: Sequence[Success], places: Sequence[str | None] = ()) -> str:
    """The parameter of `REPORTED`."""
    write = sql.table(Run).writers["output"]
    ended = [
        {"id": claim.run.id, "claim": claim.run.claim, "output": write(outcome.output), "progress": write(progress)}
        for claim, outcome, progress in successes
    ]
    for report, place in zip(ended, places, strict=False):
        report["place"] = place
    return to_json(ended).decode()


def claim_params(wanted: Wanted) -> list[Any]:
    """The parameters of `claiming_of`."""
    job = wanted.line.job
    claimant = wanted.claimant
    params = [nodes.lease(), job.policy.timeout, job.version, claimant.worker, claimant.pid, claimant.token]
    return [*params, claimant.task_id, wanted.queue, wanted.hinted_at, job.pk, job.version]


def recorded(successes: Sequence[Success], missed: list[uuid.UUID], now: datetime) -> list[Run]:
    return [_as_ended(each.claim.run, now) for each in successes if each.claim.run.id not in missed]


def _as_ended(claimed: Run, now: datetime) -> Run:
    return sql.table(Run).instance(
        vars(claimed) | Transition.FINISH.changes(now, Status.SUCCEEDED) | {"finished_at": now, "places": None}
    )


def claims_of(wanted: Wanted, rows: list[tuple[Any, ...]], now: datetime) -> list[Claim]:
    """The columns that were not read have their defaults, or are what a claim through the gate would have written."""
    table = sql.table(Run)
    job = wanted.line.job
    shared = table.new(job_id=job.pk, trigger=Trigger.ENQUEUED, in_job_counts=False)
    for transition in (Transition.JOIN_LINE, Transition.LEAVE_LINE):
        transition.apply(shared, now)
    claiming.start(job, shared, wanted.claimant, now)
    state = vars(shared) | {"queue": wanted.queue, "sends": 1, "sent_at": wanted.hinted_at}
    claims = []
    for *values, parameters in rows:
        run = table.instance(state | dict(zip(_READ, values, strict=True)))
        run.parameters = parameters and json.loads(parameters)
        claims.append(Claim(job, run, now))
    return claims


def ending(clock: str, condition: str) -> str:
    """The queries that record the reported runs which meet the condition."""
    run = sql.table(Run).name
    # `|| ''` keeps the planner on the primary key. The indexes on stage and status are slow under a backlog.
    return f"""
        ended AS (
            UPDATE {run} SET {_assignments(Transition.FINISH, clock, Status.SUCCEEDED)}, finished_at = {clock},
                output = reported.output, progress = COALESCE(reported.progress, {run}.progress),
                cause = '', reason = '', places = NULL
            FROM reported
            WHERE {run}.id = reported.id AND {run}.id = ANY(ARRAY(SELECT id FROM reported))
                AND {run}.claim = reported.claim AND stage || '' = '{Stage.RUNNING}'
                AND NOT in_job_counts AND {condition} AND levels IS NULL AND key_digest IS NULL
            RETURNING {run}.id, job_id
        ),
        counted AS (
            INSERT INTO {CountDelta._meta.db_table} (job_id, at, succeeded, cancelled, run_id)
            SELECT job_id, {clock}, COUNT(*), 0, (array_agg(id))[1] FROM ended GROUP BY job_id
        )
    """


def claiming_of(clock: str, source: str, places: str = "NULL") -> str:
    """The query that claims the locked runs of `source`."""
    return f"""
        claimed AS (
            UPDATE {sql.table(Run).name} SET {_assignments(Transition.CLAIM, f"{clock} + %s")}, started_at = {clock},
                timeout_at = {clock} + %s::interval, job_version = %s, line = NULL, ready_at = LEAST(ready_at, {clock}),
                worker = %s, pid = %s, claim = %s, task_id = COALESCE(%s, id), queue = %s, sends = 1, sent_at = %s,
                places = {places}
            WHERE id = ANY(ARRAY(SELECT id FROM {source})) AND stage || '' = '{Stage.PENDING}' AND NOT in_job_counts
                AND {postgres_fast_path.others_have_defaults(Run, "line enqueue_priority in_job_counts")}
                AND EXISTS (
                    SELECT FROM {sql.table(Job).name} WHERE id = %s AND version = %s AND enabled AND NOT paused
                        AND {postgres_fast_path.others_have_defaults(Job)}
                )
            RETURNING {", ".join(_READ)}, parameters
        )
    """


def summary(clock: str) -> str:
    """Two columns: the time, and the reported runs that were not recorded."""
    return f"{clock}, ARRAY(SELECT id FROM reported WHERE id NOT IN (SELECT id FROM ended))"


@cache
def _statement(clock: str, *, claims: bool) -> str:
    recording = f"{REPORTED}, {ending(clock, 'places IS NULL')}"
    if not claims:
        return f"WITH {recording} SELECT {summary(clock)}, 0"
    # The subqueries hide the values from the planner. It would otherwise plan each call anew, which takes longest.
    return f"""
        WITH {recording},
        front AS (
            SELECT id FROM {sql.table(Run).name}
            WHERE (line, id) > ((SELECT %s::bigint), (SELECT %s::uuid)) AND line <= (SELECT %s::bigint)
            ORDER BY line, id LIMIT (SELECT %s::int) FOR UPDATE SKIP LOCKED
        ),
        {claiming_of(clock, "front")}
        SELECT * FROM (SELECT {summary(clock)}, (SELECT COUNT(*) FROM front)) summary
        LEFT JOIN claimed ON TRUE ORDER BY id
    """


def _assignments(transition: Transition, due_at: str, final_status: Status | None = None) -> str:
    changes = {column: f"'{value}'" for column, value in transition.changes(None, final_status).items()}
    return ", ".join(f"{column} = {value}" for column, value in (changes | {"due_at": due_at}).items())

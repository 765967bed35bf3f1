"""On PostgreSQL, records the successes of one job's enqueued runs and claims the next ones, all in one statement."""

import uuid
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from pydantic_core import to_json

from steadybeat.ledger import nodes, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import fast_pull
from steadybeat.ledger.enqueued.fast_pull import Ended, Result, Wanted
from steadybeat.ledger.models import CountDelta, Run
from steadybeat.ledger.runs import logs

# In these statements, `(SELECT parameter)` hides a value from the planner.
# It would otherwise plan each call anew, which takes longest.
ENDED_IDS = "(SELECT %(ended)s::uuid[])::uuid[]"

_RUNS = Run._meta.db_table
# When an update leaves out an index's columns, PostgreSQL searches each full page of it for dead versions before it
# splits the page. Runs end too quickly for that to find many, so these updates assign the columns.
_SAME_JOB = "job_id = job_id"
_SAME_TASK = "task_id = task_id"


def exchange(successes: Sequence[Ended], wanted: Wanted | None) -> Result:
    params = report_params(successes)
    if wanted:
        params |= claim_params(wanted)
        params.update(line=wanted.line.number, after=wanted.after, room=wanted.room)
    rows = sql.fetch(_statement(database.CLOCK_SQL["postgresql"], bool(wanted), Reported.of(params)), params)
    clock, recorded_ids, found = rows[0][:3]
    now = database.read_clock(clock)
    claims = []
    if wanted and (claimed := sorted((row[3:] for row in rows if row[3]), key=lambda row: row[0].int)):
        claims = fast_pull.claims_of(wanted, claimed, now)
    return Result(now, unrecorded(successes, recorded_ids), claims, found - len(claims))


def report_params(successes: Sequence[Ended]) -> dict[str, Any]:
    """The parameters of `ending` and `summary`."""
    write = sql.table(Run).writers["output"]
    runs = [each.claim.run for each in successes]
    details = {}
    lines: list[tuple[uuid.UUID, logs.Line]] = []
    for run, (_, outcome, log, progress) in zip(runs, successes, strict=True):
        if log or progress or outcome.output is not None:
            details[run.id] = {"output": write(outcome.output), "progress": write(progress), "log": logs.size_of(log)}
            lines += ((run.id, line) for line in log)
    params = {
        "ended": _array([run.id for run in runs]),
        "ended_job": runs[0].job_id if runs else 0,
        "count": len(runs),
        "tokens": _array({id(run.claim): run.claim for run in runs}.values()),  # Hashing a UUID is slow.
    }
    if details:
        params["details"] = to_json(details).decode()
    if lines:
        params["lines"] = logs.as_json(lines)
    return params


class Reported(NamedTuple):
    """What any of the successes has. The statement leaves out the rest, which would cost time for each row."""

    details: bool
    lines: bool

    @classmethod
    def of(cls, params: dict[str, Any]) -> "Reported":
        return cls("details" in params, "lines" in params)


def claim_params(wanted: Wanted) -> dict[str, Any]:
    """The parameters of `claiming`."""
    return fast_pull.claim_params(wanted) | {"lease": nodes.lease(), "timeout": wanted.line.job.policy.timeout}


def unrecorded(successes: Sequence[Ended], recorded_ids: list[uuid.UUID] | None) -> list[Ended]:
    """Takes the second column of `summary`."""
    return [] if recorded_ids is None else [each for each in successes if each.claim.run.id not in recorded_ids]


def ending(clock: str, ids: str, condition: str, reported: Reported) -> str:
    """The queries that record the reported runs, all of one job, which meet the condition.

    PostgreSQL sets up every node of a plan for each call, which is slow for an aggregate, so there is none.
    """
    details = "%(details)s::jsonb -> id::text"
    log_size = f"log_size + COALESCE(({details} ->> 'log')::int, 0)" if reported.lines else "log_size"
    own = f""",
        output = {details} ->> 'output', progress = COALESCE({details} ->> 'progress', progress), log_size = {log_size}
    """
    logged = logs.insert_sql("%(lines)s", "(SELECT ids FROM tally) @> ARRAY[run_id]")
    return f"""
        ended AS (
            UPDATE {_RUNS} SET {fast_pull.ending(clock)}, {_SAME_JOB}, {_SAME_TASK} {own if reported.details else ""}
            WHERE id = ANY({ids}) AND claim = ANY(%(tokens)s::uuid[]) AND {fast_pull.MAY_END} AND {condition}
                {f"AND {log_size} <= {logs.LOG_LIMIT}" if reported.lines else ""}
            RETURNING id
        ),
        tally AS MATERIALIZED (SELECT ARRAY(SELECT id FROM ended) AS ids),
        counted AS (
            INSERT INTO {CountDelta._meta.db_table} (job_id, at, succeeded, cancelled, run_id)
            SELECT %(ended_job)s::bigint, {clock}, cardinality(ids), 0, ids[1] FROM tally WHERE ids[1] IS NOT NULL
        )
        {f", logged AS ({logged})" if reported.lines else ""}
    """


def claiming(clock: str, match: str, places: str = "NULL") -> str:
    """The query that claims the locked runs which match."""
    changes = fast_pull.claiming_at(
        clock, lease_ends=f"{clock} + %(lease)s", times_out=f"{clock} + %(timeout)s::interval"
    )
    return f"""
        claimed AS (
            UPDATE {_RUNS} SET {changes}, {_SAME_JOB}, places = {places} WHERE {match} AND {fast_pull.may_claim()}
            RETURNING {", ".join(fast_pull.CLAIMED_COLUMNS)}, parameters
        )
    """


def summary(clock: str) -> str:
    """Two columns from `tally`: the time and, unless all reported runs were recorded, those that were."""
    return f"{clock}, CASE WHEN cardinality(ids) < %(count)s::int THEN ids END"


@cache
def _statement(clock: str, claims: bool, reported: Reported) -> str:
    recording = ending(clock, ENDED_IDS, "places IS NULL", reported)
    if not claims:
        return f"WITH {recording} SELECT {summary(clock)}, 0 FROM tally"
    # A row that was changed while this statement began has a `ctid` that the update cannot see, and so is left.
    return f"""
        WITH {recording},
        front AS MATERIALIZED (
            SELECT ARRAY(
                SELECT ctid FROM {_RUNS}
                WHERE (line, id) > ((SELECT %(line)s::bigint), %(after)s::uuid) AND line <= (SELECT %(line)s::bigint)
                ORDER BY line, id LIMIT (SELECT %(room)s::int) FOR UPDATE SKIP LOCKED
            ) AS rows
        ),
        {claiming(clock, "ctid = ANY((SELECT rows FROM front)::tid[])")}
        SELECT {summary(clock)}, (SELECT cardinality(rows) FROM front), claimed.*
        FROM tally LEFT JOIN claimed ON TRUE
    """


def _array(ids: Iterable[uuid.UUID | None]) -> str:
    """Several times quicker than the driver's adapter."""
    return f"{{{to_json(list(ids))[1:-1].decode()}}}"

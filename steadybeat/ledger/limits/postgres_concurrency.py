"""As `enqueued.postgres_pull`, for jobs whose only limit is `concurrency`: the statement also frees and takes places.

It does without the mutex of all places. It uses a semaphore only if no one waits there, and only if it can lock the
semaphore's guard with the version that its own snapshot shows, which proves that its count of the holders is current.
It skips whatever is locked, so it never waits. The caller takes the general path for what it leaves.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import postgres_pull
from steadybeat.ledger.enqueued.postgres_pull import Success, Wanted
from steadybeat.ledger.limits import needs
from steadybeat.ledger.limits.needs import Kind, Need
from steadybeat.ledger.limits.semaphores import GUARD_DIGITS
from steadybeat.ledger.models import Job, Place, PlaceGuard, Run
from steadybeat.ledger.runs.claiming import Claim

ALLOWED_POLICY_KEYS = postgres_pull.ALLOWED_POLICY_KEYS | {"concurrency"}


class Result(NamedTuple):
    recorded: list[Run]
    claims: list[Claim]
    found: Counter[int]
    """By line, how many runs were at its front."""
    claimed: Counter[int]


def can_claim(job: Job) -> bool:
    return bool(job.policy.concurrency) and postgres_pull.can_claim(job, ALLOWED_POLICY_KEYS)


def can_free(run: Run) -> bool:
    return [need.kind for need in needs.stored(run)] in ([], [Kind.CONCURRENCY], [Kind.CONCURRENCY_PER])


def exchange(successes: Sequence[Success], wanted: Wanted | None, rooms: Mapping[int, int]) -> Result:
    """`rooms` says how many runs to take from each line. All are lines of the wanted job."""
    held = [next((need.name for need in needs.stored(each.claim.run)), None) for each in successes]
    params: list[Any] = [postgres_pull.reports(successes, places=held)]
    size = 0
    if wanted:
        job = wanted.line.job
        limit = job.policy.concurrency
        assert limit
        size = limit.limit
        prefix = needs.name_prefix(job, limit, Kind.CONCURRENCY_PER if limit.per else Kind.CONCURRENCY)
        params += [prefix, limit.per, size, list(rooms), list(rooms.values()), *postgres_pull.claim_params(wanted)]
    statement = _statement(database.CLOCK_SQL["postgresql"], claims=bool(wanted))
    rows = sql.fetch(statement, params)
    now = database.read_clock(rows[0][0])
    result = Result(postgres_pull.recorded(successes, rows[0][1], now), [], Counter(), Counter())
    if wanted:
        result.found.update(row[2] for row in rows if row[2])
        rows = [row for row in rows if row[4]]
        result.claimed.update(row[2] for row in rows)
        result.claims.extend(postgres_pull.claims_of(wanted, [row[4:] for row in rows], now))
        for claim, row in zip(result.claims, rows, strict=True):
            needs.store(claim.run, [Need(row[3], size)])
    return result


@cache
def _statement(clock: str, *, claims: bool) -> str:
    run = Run._meta.db_table
    place = Place._meta.db_table
    guard = PlaceGuard._meta.db_table
    guard_of_place = f"('x' || right(place, {GUARD_DIGITS}))::bit({4 * GUARD_DIGITS})::int"
    # Only text and whole numbers are written alike here and in `lines.setting_of`. Any other value gives null, as does
    # a setting that the run does not give. So does an escaped character, which PostgreSQL may be unable to decode.
    value = r"""
        CASE WHEN per IS NULL THEN '' WHEN strpos(parameters, chr(92) || 'u') = 0 THEN
            CASE WHEN (parameters::json -> per)::text ~ '^("|-?[0-9]+$)' THEN parameters::json ->> per END
        END
    """
    # The parameters are hidden from the planner, or it would plan the statement anew each time.
    front = f"""
        limited AS MATERIALIZED (SELECT %s::text AS prefix, %s::text AS per, %s::int AS size),
        front AS (
            SELECT id, number, size,
                prefix || left(encode(sha256(convert_to({value}, 'UTF8')), 'hex'), {needs.HASH_DIGITS}) AS place
            FROM limited, unnest((SELECT %s::bigint[]), (SELECT %s::int[])) wanted (number, room), LATERAL (
                SELECT id, parameters FROM {run} WHERE line >= number AND line <= number
                ORDER BY line, id LIMIT room FOR UPDATE SKIP LOCKED
            ) of_line
        ),
    """
    is_usable = "place IN (SELECT place FROM usable)"
    recording = f"""
        {postgres_pull.REPORTED},
        own AS (
            SELECT {run}.id, place FROM {run} JOIN reported USING (id)
            WHERE {run}.id = ANY(ARRAY(SELECT id FROM reported))
                AND COALESCE(json_array_length(places::json), 0) = (place IS NOT NULL)::int
            FOR UPDATE OF {run} SKIP LOCKED
        ),
        {front if claims else ""}
        used AS (SELECT place FROM own {"UNION SELECT place FROM front" if claims else ""}),
        guarded AS (
            UPDATE {guard} SET version = version + 1 WHERE id = ANY(ARRAY(
                SELECT id FROM {guard} latest WHERE id = ANY(ARRAY(SELECT {guard_of_place} FROM used))
                    AND version = (SELECT version FROM {guard} seen WHERE seen.id = latest.id)
                FOR UPDATE SKIP LOCKED
            ))
            RETURNING id
        ),
        usable AS (
            SELECT place FROM used WHERE {guard_of_place} IN (SELECT id FROM guarded)
                AND (SELECT 1 FROM {place} WHERE name = place AND granted = FALSE LIMIT 1) IS NULL
        ),
        {postgres_pull.ending(clock, f"reported.id IN (SELECT id FROM own WHERE place IS NULL OR {is_usable})")},
        freed AS (DELETE FROM {place} WHERE run_id = ANY(ARRAY(SELECT id FROM ended)))
    """
    summary = postgres_pull.summary(clock)
    if not claims:
        return f"WITH {recording} SELECT {summary}"
    places = f"(SELECT json_build_array(json_build_array(place, size))::text FROM front WHERE front.id = {run}.id)"
    return f"""
        WITH {recording},
        startable AS (
            SELECT id FROM (
                SELECT *, ROW_NUMBER() OVER (PARTITION BY place ORDER BY id) AS nth FROM front WHERE {is_usable}
            ) numbered
            WHERE size >= nth + (
                SELECT COUNT(*) FROM {place} WHERE name = place AND granted = TRUE
                    AND (run_id IS NULL OR run_id NOT IN (SELECT id FROM ended))
            )
        ),
        {postgres_pull.claiming_of(clock, "startable", places)},
        taken AS (
            INSERT INTO {place} (name, size, run_id, granted, period, precedence, position)
            SELECT place, size, id, TRUE, 0, 0, 0 FROM front WHERE id IN (SELECT id FROM claimed)
        )
        SELECT summary.*, number, place, claimed.*
        FROM (SELECT {summary}) summary LEFT JOIN (front LEFT JOIN claimed USING (id)) ON TRUE ORDER BY claimed.id
    """

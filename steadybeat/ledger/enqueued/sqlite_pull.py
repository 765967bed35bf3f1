"""On SQLite, records the successes of one job's enqueued runs and claims the next ones, with a few short statements.

All processes take turns at one write lock, so the time spent holding it limits them all.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cache

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import fast_pull
from steadybeat.ledger.enqueued.fast_pull import Ended, Result, Wanted
from steadybeat.ledger.models import CountDelta, LogLine, Run
from steadybeat.ledger.runs import logs
from steadybeat.ledger.runs.claiming import Claim

_RUNS = Run._meta.db_table
_END = f"""
    UPDATE {_RUNS} SET {fast_pull.ending("%(now)s")}, output = %(output)s, progress = COALESCE(%(progress)s, progress),
        log_size = log_size + %(log)s
    WHERE id = %(id)s AND claim = %(token)s AND {fast_pull.MAY_END} AND places IS NULL
        AND log_size + %(log)s <= {logs.LOG_LIMIT}
"""
_COUNT = f"""
    INSERT INTO {CountDelta._meta.db_table} (job_id, at, succeeded, cancelled, run_id) VALUES (%s, %s, %s, 0, %s)
"""
_CLAIM = f"""
    UPDATE {_RUNS} SET {fast_pull.claiming_at("%(now)s", lease_ends="%(lease_ends)s", times_out="%(times_out)s")}
    WHERE id = %(id)s
"""


def exchange(successes: Sequence[Ended], wanted: Wanted | None) -> Result:
    with database.atomic():
        now = database.now()
        unrecorded = _record(successes, now)
        claims, left = _claim(wanted, now) if wanted else ([], 0)
    return Result(now, unrecorded, claims, left)


def _record(successes: Sequence[Ended], now: datetime) -> list[Ended]:
    """Returns those that need the general path."""
    write = sql.table(Run).writers["output"]
    log = sql.table(LogLine)
    recorded = []
    unrecorded = []
    for each in successes:
        claim, outcome, lines, progress = each
        run = claim.run
        details = {"output": write(outcome.output), "progress": write(progress), "log": logs.size_of(lines)}
        if sql.execute(_END, {"id": run.id, "token": run.claim, "now": now, **details}):
            recorded.append(run)
            if lines:
                log.insert([log.new(run_id=run.id, **line._asdict()) for line in lines])
        else:
            unrecorded.append(each)
    if recorded:
        sql.execute(_COUNT, [recorded[0].job_id, now, len(recorded), recorded[0].id])
    return unrecorded


def _claim(wanted: Wanted, now: datetime) -> tuple[list[Claim], int]:
    """Returns the claims, and how many runs at the front need the general path."""
    readers = [sql.table(Run).readers.get(column) for column in fast_pull.CLAIMED_COLUMNS] + [None]
    params = fast_pull.claim_params(wanted)
    job = wanted.line.job
    front = sql.fetch(
        _front(), {"line": wanted.line.number, "room": wanted.room, "job_id": job.pk, "version": job.version}
    )
    rows = [
        [read(value) if read and value else value for read, value in zip(readers, values, strict=True)]
        for is_plain, *values in front
        if is_plain
    ]
    claims = fast_pull.claims_of(wanted, rows, now)
    for claim in claims:
        run = claim.run
        run.ready_at = min(run.ready_at, now)
        sql.execute(_CLAIM, params | {"id": run.id, "now": now, "lease_ends": run.due_at, "times_out": run.timeout_at})
    return claims, len(front) - len(claims)


@cache
def _front() -> str:
    return f"""
        SELECT {fast_pull.may_claim()}, {", ".join(fast_pull.CLAIMED_COLUMNS)}, parameters FROM {_RUNS}
        WHERE line = %(line)s ORDER BY id LIMIT %(room)s
    """

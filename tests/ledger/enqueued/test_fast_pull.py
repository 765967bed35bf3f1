"""The fast paths record and claim what the general path would, and at a cost that no backlog raises."""

import logging

import pytest
from django.db import connection

from steadybeat import enqueue_many
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.enqueued.pulling import Ended
from steadybeat.ledger.models import LogLine, Run
from steadybeat.ledger.runs import logs
from steadybeat.ledger.sql import fetch
from tests.support import engine
from tests.support.engine import claimant, define, puller, runs

pytestmark = pytest.mark.every_database


def log_of(run):
    return list(LogLine.objects.filter(run_id=run.id).order_by("id").values_list(*logs.Line._fields))


def test_a_claim_is_what_was_stored(clock):
    define(overlap="allow", timeout="1m")
    enqueue_many("job", [{"n": 1}], priority=3)
    clock.advance(seconds=1)
    [claim] = engine.pull()
    [stored] = runs()
    columns = [field.attname for field in Run._meta.concrete_fields if field.name != "task_id"]
    assert {name: vars(claim.run)[name] for name in columns} == {name: vars(stored)[name] for name in columns}


@pytest.mark.parametrize("limit", [None, 5])
def test_each_success_keeps_its_own_output_progress_and_log(clock, limit):
    define(overlap="allow", concurrency=limit)
    enqueue_many("job", [{}] * 3)
    loud, quiet, full = engine.pull(3)
    lines = [logs.Line(clock.now, logging.INFO, text) for text in ("z 'first' %s", "a \\u0000 ✓")]
    Run.objects.filter(pk=full.run.id).update(log_size=logs.LOG_LIMIT)
    ended = [
        Ended(loud, Outcome(Status.SUCCEEDED, {"text": "\0"}), lines, {"done": 1}),
        Ended(quiet, Outcome(Status.SUCCEEDED)),
        Ended(full, Outcome(Status.SUCCEEDED, 0), lines),
    ]
    process = puller()
    for _ in range(2):  # As after a commit whose reply was lost.
        process.exchange(ended, None)
    process.update_counts()
    assert [(run.status, run.output, run.progress) for run in runs()] == [
        ("succeeded", {"text": "\0"}, {"done": 1}),
        ("succeeded", None, None),
        ("succeeded", 0, None),
    ]
    assert [log_of(run) for run in runs()] == [lines, [], [(clock.now, logging.WARNING, logs.CUT_MARK, False)]]
    assert (runs()[0].log_size, engine.job().total_succeeded) == (logs.size_of(lines), 3)


def test_a_backlog_is_not_read_although_the_statistics_know_nothing_of_it(db):
    if connection.vendor != "postgresql":
        pytest.skip("only PostgreSQL plans by statistics that go stale")
    define(overlap="allow")
    engine.execute(engine.run_now())
    connection.cursor().execute("VACUUM ANALYZE steadybeat_run")
    enqueue_many("job", [{}] * 3000)
    rows_read = """
        SELECT SUM(pg_stat_get_xact_tuples_returned(indexrelid) + pg_stat_get_xact_tuples_returned(indrelid))
        FROM pg_index WHERE indrelid = 'steadybeat_run'::regclass
    """
    with database.own_connection(), database.atomic():
        [(before,)] = fetch(rows_read)
        process = puller()
        ended = []
        for _ in range(15):  # Enough for PostgreSQL to settle on one plan for each statement.
            process.rotation = process.rotation.restarted()
            [claim] = process.exchange(ended, claimant()).claims
            ended = [Ended(claim, Outcome(Status.SUCCEEDED))]
        sweeping.Sweeper().sweep()
        assert 10 < fetch(rows_read)[0][0] - before < 1000

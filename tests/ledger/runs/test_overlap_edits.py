"""A job whose runs went side by side is edited, so that they must take turns."""

import pytest

from steadybeat.ledger.models import Status
from tests.support.engine import claim, define, execute, follow_edits, job, report, run_now, statuses, tick

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("claim_path")]


def claim_all(runs):
    return [claimed for run in runs if (claimed := claim(run))]


@pytest.mark.parametrize("limit", [{}, {"concurrency": 1}])
def test_runs_that_were_waiting_start_one_at_a_time(clock, limit):
    define(overlap="allow", **limit)
    for _ in range(3):
        run_now()
    sent = tick()
    running = claim_all(sent if limit else sent[:1])
    define(overlap="queue")
    follow_edits()
    assert claim_all([*sent, *tick()]) == []
    for _ in range(3):
        [only] = running
        report(only)
        running = claim_all(tick())
    assert statuses() == ["succeeded"] * 3
    assert (job().unfinished, job().held) == (0, 0)


def test_retries_of_runs_that_overlapped_start_one_at_a_time(clock):
    retry = {"attempts": 2, "delay": "5s"}
    define(overlap="allow", retry=retry)
    running = claim_all([run_now(), run_now()])
    define(retry=retry)
    for each in running:
        report(each, Status.FAILED)
    clock.advance(seconds=5)
    [first] = claim_all(tick())
    report(first)
    assert [execute(run).status for run in tick()] == ["succeeded"]

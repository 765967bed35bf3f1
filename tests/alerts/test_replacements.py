"""A job whose runs start, but are always replaced before they finish."""

import pytest

import steadybeat
from steadybeat.ledger import operations
from steadybeat.ledger.models import Status
from tests.support import engine
from tests.support.alerting import last_summary, raised

CLAIMS = {}


def run_slots(clock, minutes, *, then=None):
    """Each slot's run starts. It ends with the status `then`, or else once the next slot has replaced it."""
    for minute in minutes:
        clock.set(f"00:{minute:02}")
        engine.tick()
        for running in engine.runs(status="running"):
            engine.report(CLAIMS.pop(running.id), Status.CANCELLED)
        engine.tick()
        [run] = engine.runs(status="queued")
        claim = engine.claim(run)
        if then:
            engine.report(claim, then)
        else:
            CLAIMS[run.id] = claim


def define(clock, schedule="* * * * *", **fields):
    clock.set("00:00:00.5")
    engine.define(schedule=schedule, overlap="replace", **fields)


@pytest.mark.every_database
def test_it_is_overdue_once_they_have_lasted_blocked_after_and_recovers_with_a_success(clock):
    define(clock)
    run_slots(clock, range(1, 6))
    assert raised() == []
    run_slots(clock, range(6, 9))
    assert raised() == ["overdue"]
    assert last_summary() == "5 runs in a row were replaced before they could finish. They lasted 5m."
    run_slots(clock, range(9, 12), then=Status.SUCCEEDED)
    assert raised() == ["overdue", "recovered"]


def test_two_long_runs_are_too_few(clock):
    define(clock, "*/10 * * * *")
    run_slots(clock, (10, 20, 30))
    assert raised() == []
    run_slots(clock, [40])
    assert raised() == ["overdue"]


def test_a_success_starts_the_count_again(clock):
    define(clock)
    for first in (1, 6, 11):
        run_slots(clock, range(first, first + 4))
        run_slots(clock, [first + 4], then=Status.SUCCEEDED)
    assert (engine.statuses().count("cancelled"), raised()) == (12, [])


def test_failures_whose_retries_are_always_replaced_count_too(clock):
    define(clock, retry={"attempts": 2, "delay": "10m"})
    run_slots(clock, range(1, 8), then=Status.FAILED)
    assert raised() == ["overdue"]


def test_an_edit_starts_the_count_again(clock):
    define(clock)
    run_slots(clock, range(1, 6))
    for is_enabled in (False, True):
        engine.define(schedule="* * * * *", overlap="replace", alerts={"enabled": is_enabled})
    run_slots(clock, range(6, 9))
    assert raised() == []


def test_the_success_of_an_enqueued_run_starts_the_count_again(clock):
    define(clock, concurrency=1)
    run_slots(clock, range(1, 5))
    operations.cancel(engine.runs(status="running")[0].id, actor="ann")
    engine.report(CLAIMS.pop(engine.runs(status="running")[0].id), Status.CANCELLED)
    steadybeat.enqueue("job")
    assert len(engine.drain()) == 1
    run_slots(clock, range(5, 9))
    assert (engine.statuses().count("cancelled"), raised()) == (7, [])


def test_the_rule_can_be_switched_off(clock):
    define(clock, alerts={"overdue": False})
    run_slots(clock, range(1, 10))
    assert raised() == []


def test_an_operator_may_restart_a_manual_run_often(clock):
    define(clock, "manual")
    claim = engine.claim(engine.run_now())
    for minute in (10, 20, 30, 40):
        clock.set(f"00:{minute}")
        run = operations.run_now("job", actor="ann")
        engine.report(claim, Status.CANCELLED)
        engine.tick()
        claim = engine.claim(run)
    assert (engine.statuses().count("cancelled"), raised()) == (4, [])

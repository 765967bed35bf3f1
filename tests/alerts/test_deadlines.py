"""`finish_by`."""

from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pytest

from steadybeat.alerts.models import Alert, DeadlineCheck
from steadybeat.alerts.rules import deadlines
from steadybeat.executors.outcome import Status
from steadybeat.ledger import operations
from tests.support import engine
from tests.support.alerting import last_summary, raised, succeed

ONLY_LATE = {"overdue": False, "slow_after": "off", "failed": False}


def define(name="job", schedule="0 2 * * *", finish_by="06:00", **fields):
    return engine.define(name, schedule, alerts=ONLY_LATE | {"finish_by": finish_by}, **fields)


def fire(clock, at="02:00"):
    clock.set(at)
    [run] = engine.tick()
    return run


@pytest.mark.every_database
def test_a_late_workflow_alerts_once_with_its_steps_and_recovers_when_it_finishes(clock):
    graph = {"post": {"executor": "noop"}, "publish": {"executor": "noop", "after": "post"}}
    define(schedule="0 3 * * *", finish_by="07:00", timezone="Etc/GMT-1", executor=None, steps=graph)
    run = engine.start_workflow(fire(clock))
    posting = engine.claim(engine.steps(run)["post"])
    clock.set("05:59:59")
    assert raised() == []
    clock.set("06:00")
    assert raised() == raised() == ["late"]
    assert last_summary() == 'It had not succeeded by 07:00 +01. It waits for "post" (running).'
    assert Alert.objects.values_list("run_id", "slot").get() == (run.id, run.scheduled_for)
    engine.report(posting)
    engine.execute(engine.steps(run)["publish"])
    clock.advance(minutes=1)
    assert raised() == ["late", "recovered"]


@pytest.mark.parametrize(
    ("act", "state"),
    [
        (lambda clock: None, "It has not started: no beat has fired it."),
        (fire, "It waits for a worker on the queue “default”."),
        (lambda clock: engine.claim(fire(clock)), "It is still running."),
        (lambda clock: engine.execute(fire(clock), Status.FAILED, reason="boom"), "Its run ended as failed: boom."),
        (lambda clock: engine.execute(fire(clock)), None),
        (lambda clock: operations.skip_next("job", actor="test"), None),
        (lambda clock: operations.pause("job", actor="test"), None),
        (lambda clock: fire(clock) and engine.define(schedule="0 2 * * *", alerts=ONLY_LATE), None),
    ],
)
def test_which_slots_are_late(clock, act, state):
    define()
    act(clock)
    clock.set("06:00")
    assert raised() == (["late"] if state else [])
    assert not state or last_summary() == f"It had not succeeded by 06:00 UTC. {state}"


def test_a_slot_at_the_deadline_has_until_the_next_day(clock):
    define(finish_by="02:00")
    engine.claim(fire(clock))
    assert raised() == []
    clock.advance(days=1)
    assert raised() == ["late"]


def test_the_success_of_another_run_is_no_recovery(clock):
    define(overlap="allow")
    late = engine.claim(fire(clock))
    clock.set("06:00")
    raised()
    succeed()
    clock.advance(minutes=1)
    assert raised() == ["late"]
    engine.report(late)
    clock.advance(minutes=1)
    assert raised() == ["late", "recovered"]


@pytest.mark.parametrize("leader_succeeds", [False, True])
def test_a_job_that_follows_another_is_late_with_that_ones_slot(clock, leader_succeeds):
    engine.define("close", "0 2 * * *", alerts=ONLY_LATE)
    engine.define(schedule="after close", alerts={"finish_by": "06:00"})
    closing = engine.claim(fire(clock))
    clock.set("05:00")
    if leader_succeeds:
        engine.report(closing)
        engine.tick()
        assert raised() == []
        engine.execute(*engine.runs())
    clock.set("06:00")
    assert raised() == ([] if leader_succeeds else ["late"])
    assert leader_succeeds or last_summary().endswith('It has not started: it waits for "close" to succeed.')


def test_only_jobs_with_a_deadline_have_a_check_and_the_project_may_give_one_to_all(clock, options):
    engine.define(schedule="0 2 * * *", alerts=ONLY_LATE)
    deadlines.apply_project_default()
    assert not DeadlineCheck.objects.exists()
    options(ALERT_FINISH_BY="06:00")
    deadlines.apply_project_default()
    clock.set("06:00")
    assert raised() == ["late"]


@pytest.mark.parametrize(
    ("day", "expected"),
    [((3, 28), [(3, 27, 1, 30), (3, 28, 1, 0)]), ((10, 31), [(10, 30, 0, 30), (10, 31, 0, 30)])],
)
def test_a_deadline_comes_once_on_the_days_when_the_clocks_change(day, expected):
    berlin = ZoneInfo("Europe/Berlin")
    last, following = deadlines._deadlines_around(datetime(2027, *day, tzinfo=UTC), time(2, 30), berlin)
    assert [last, following] == [datetime(2027, *each, tzinfo=UTC) for each in expected]
    assert deadlines._deadlines_around(following, time(2, 30), berlin)[1].day != following.day

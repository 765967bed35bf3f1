"""Which run gets which event."""

import asyncio
import math
from contextlib import suppress

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

import steadybeat
from steadybeat.errors import RefusedError
from steadybeat.ledger.models import Change, Event, EventUse, Wakeup
from steadybeat.ledger.on_demand import reruns
from steadybeat.ledger.upkeep import due
from steadybeat.ledger.workflows import events
from tests.support import api, commands, engine
from tests.support.waits import define, dying_after_commit, reap, start, step, uncommitted

FILE = {"wait_for": {"event": "file"}}


@pytest.mark.every_database
def test_each_event_serves_the_oldest_run_of_each_workflow(db):
    define(wait=FILE)
    define("other", wait=FILE)
    events.send("file", "early")
    first, second, third = start(), start(), start()
    assert (step(second).cause, step(second).reason) == ("waiting-for-event", 'waiting for the event "file"')
    events.send("File", "another name")
    events.send("file", {"late": 1})
    assert [step(run).output for run in (first, second, third)] == ["early", {"late": 1}, None]
    assert [run.status for run in engine.runs("flow")] == ["succeeded", "succeeded", "running"]
    assert step(start("other")).output == "early"
    assert not Wakeup.objects.exists()


def test_other_steps_and_later_attempts_of_a_run_keep_its_event(clock):
    define(wait=FILE, beside=FILE, check={"executor": "noop", "after": "wait"}, later=FILE | {"after": "check"})
    run = start()
    events.send("file", 1)
    events.send("file", 2)
    engine.execute(step(run, "check"), engine.Status.FAILED)
    second = engine.start_workflow(reruns.run_again(engine.runs("flow")[0], actor="test"))
    engine.execute(step(second, "check"))
    assert [step(second, name).output for name in ("wait", "beside", "later")] == [1, 1, 1]
    assert step(start()).output == 2


@pytest.mark.parametrize("vendor", ["postgres", "mariadb"])
@pytest.mark.parametrize("slow", ["event", "wait"])
def test_no_wake_up_is_lost_whichever_commits_last(db, slow):
    define(wait=FILE)
    run = engine.run_now("flow")
    acts = {"event": lambda: events.send("file", 1), "wait": lambda: engine.start_workflow(run)}
    with uncommitted(acts.pop(slow)):
        acts.popitem()[1]()
    assert step(run).output == 1


def test_beat_wakes_what_a_dead_sender_left_and_is_idle_otherwise(clock):
    define(wait=FILE)
    runs = [start() for _ in range(12)]
    assert not due.may_need_reaping()
    with CaptureQueriesContext(connection) as queries:
        events.send("file", 0)
    assert len(queries) < 60
    with dying_after_commit():
        for number in range(1, 12):
            events.send("file", number)
    assert (step(runs[1]).status, due.may_need_reaping()) == ("queued", True)
    reap()
    assert [step(run).output for run in runs] == list(range(12))


def test_an_event_after_the_timeout_is_left_for_the_next_run(clock):
    define(wait=FILE)
    run = start()
    clock.advance(minutes=61)
    events.send("file", 1)
    assert (step(run).cause, step(run).reason) == ("timeout", 'timed out after 1h, waiting for the event "file"')
    assert step(start()).output == 1


def test_old_events_are_pruned_unless_a_run_has_had_them_lately(clock):
    define(wait=FILE)
    events.send("file", "used")
    events.send("file", "unused")
    clock.advance(days=29)
    start()
    clock.advance(days=2)
    assert step(start()).status == "queued"
    events.prune()
    assert [event.payload for event in Event.objects.all()] == ["used"]
    clock.advance(days=30)
    events.prune()
    assert Event.objects.count() == EventUse.objects.count() == 0


@pytest.mark.every_database
def test_send_event_joins_the_transaction_and_a_key_sends_once(db):
    define(wait=FILE)
    run = start()
    with suppress(KeyError), transaction.atomic():
        steadybeat.send_event("file", "rolled back", key=7)
        raise KeyError
    with transaction.atomic():
        steadybeat.send_event("file", "committed", key=7)
        assert step(run).status == "queued"
    steadybeat.send_event("file", "committed", key=7)
    with pytest.raises(RefusedError, match="another payload"):
        steadybeat.send_event("file", "other", key=7)
    assert (step(run).output, Event.objects.count()) == ("committed", 1)


@pytest.mark.parametrize(
    ("name", "payload", "problem"),
    [
        ("", None, "name must be text"),
        ("a\0", None, "name must be text"),
        (5, None, "name must be text"),
        ("a", object(), "must be JSON"),
        ("a", math.nan, "must be JSON"),
        ("a", "\ud800", "must be JSON"),
        pytest.param("a", "x" * 300_000, "over the limit of 256 KB", id="large"),
    ],
)
def test_a_bad_event_is_refused(db, name, payload, problem):
    with pytest.raises(ValueError, match=problem):
        asyncio.run(steadybeat.asend_event(name, payload))


def test_the_command_and_the_api_send_events(db):
    define(wait=FILE)
    assert "is not JSON" in commands.steadybeat("event", "file", "--payload", "{", status=1).output
    commands.steadybeat("event", "file", "--payload", '{"n": 1}')
    with api.as_a_host():
        api.Api("viewer").post("/events", {"name": "file"}, expect=403)
        operator = api.Api("operator")
        assert operator.post("/events", {"name": " "}, expect=422)["errors"][0]["field"] == "name"
        once = {"expect": 201, "headers": {"Idempotency-Key": "k"}}
        answers = [operator.post("/events", {"name": "file", "payload": 2}, **once) for _ in range(2)]
    assert answers[0] == answers[1]
    assert [step(start()).output for _ in range(3)] == [{"n": 1}, 2, None]
    assert Change.objects.filter(action="event sent").count() == 2

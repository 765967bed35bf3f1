"""Which success of another job ends a wait."""

import pytest

from steadybeat.executors.outcome import Status
from steadybeat.ledger import operations
from steadybeat.ledger.slots import backfills
from steadybeat.ledger.upkeep import due, pruning
from steadybeat.schedules import Timetable
from tests.support import engine
from tests.support.clock import at
from tests.support.waits import define, dying_after_commit, reap, start, step, uncommitted

FEED = {"wait_for": {"job": "job"}}


def fire(clock, time, status=Status.SUCCEEDED):
    clock.set(time)
    return [engine.execute(run, status, output=time) for run in engine.tick()]


def prune(clock):
    clock.advance(minutes=20)
    while pruning.prune():
        pass


@pytest.mark.every_database
def test_only_the_success_of_the_latest_slot_counts_however_it_comes(clock):
    clock.set("00:30")
    engine.define(schedule="@hourly")
    define(wait=FEED | {"timeout": "1d"})
    fire(clock, "01:00")
    fire(clock, "02:00", Status.FAILED)
    clock.set("02:30")
    run = start()
    assert step(run).reason == 'waiting for the job "job" to succeed for 2026-06-01 02:00:00+00:00'
    assert not due.may_need_reaping()
    engine.execute(engine.run_now())
    fire(clock, "03:00")
    assert step(run).cause == "waiting-for-job"
    assert step(start(scheduled_for=at("01:59"))).output == "01:00"
    with dying_after_commit():
        engine.execute(backfills.backfill("job", at("02:00"), at("02:00"), actor="test").runs[0], output="made up")
    reap()
    reap()
    assert step(run).output == "made up"


@pytest.mark.parametrize("vendor", ["postgres", "mariadb"])
@pytest.mark.parametrize("slow", ["success", "wait"])
def test_no_wake_up_is_lost_whichever_commits_last(db, slow):
    engine.define()
    define(wait=FEED)
    if slow == "success":
        start()  # A first wait has to lock the job, and so would wait for the commit.
    claimed = engine.claim(engine.run_now())
    run = engine.run_now("flow")
    acts = {"success": lambda: engine.report(claimed, output=1), "wait": lambda: engine.start_workflow(run)}
    with uncommitted(acts.pop(slow)):
        acts.popitem()[1]()
    assert step(run).output == 1


def test_without_slots_the_latest_run_or_a_later_one_must_succeed(clock):
    engine.define()
    define(wait=FEED)
    engine.execute(engine.run_now(), output="first")
    clock.advance(minutes=1)
    assert step(start()).output == "first"
    engine.execute(engine.run_now(), Status.FAILED)
    clock.advance(minutes=1)
    run = start()
    operations.delete("job", actor="test")
    assert step(run).status == "queued"
    engine.define()
    clock.advance(minutes=1)
    engine.execute(engine.run_now(), output="anew")
    assert step(run).output == "anew"


def test_a_follower_has_the_slots_of_the_job_that_it_follows(clock):
    clock.set("00:30")
    engine.define("source", "@hourly")
    engine.define(schedule="after source")
    define(wait=FEED)
    fire(clock, "01:00")
    fire(clock, "01:01")
    fire(clock, "02:00")
    run = start()
    assert step(run).status == "queued"
    fire(clock, "02:01")
    assert step(run).output == "02:01"


def test_a_time_under_an_earlier_schedule_has_the_slots_of_that(clock):
    clock.set("00:30")
    engine.define(schedule="0 * * * *")
    define(wait=FEED)
    fire(clock, "01:00")
    clock.set("01:40")
    engine.define(schedule="15 * * * *")
    assert step(start()).output == "01:00"


@pytest.mark.parametrize(("policy", "status"), [({"keep_runs": 2}, "succeeded"), ({"keep_for": "5h"}, "queued")])
def test_pruning_spares_what_a_run_needs_and_a_pruned_slot_counts_only_if_it_must_have_succeeded(clock, policy, status):
    clock.set("00:30")
    engine.define(schedule="@hourly", **policy)
    define(first={"executor": "noop"}, wait=FEED | {"after": "first"}, other={"wait_for": {"job": "job"}})
    clock.set("01:00")
    [slot] = engine.tick()
    slow = start()
    first = engine.claim(step(slow, "first"))
    engine.execute(slot, output="01:00")
    for hour in range(2, 16):
        fire(clock, f"{hour:02}:00", Status.FAILED if hour == 3 else Status.SUCCEEDED)
    prune(clock)
    assert engine.job().pruned_through > at("03:00")
    engine.report(first)
    assert step(slow).output == "01:00"
    assert step(start(scheduled_for=at("02:00")), "other").status == status
    assert "pruned history" in step(start(scheduled_for=at("03:00")), "other").reason


def test_the_pruned_slot_of_a_workflow_that_failed_is_no_success(clock):
    clock.set("00:30")
    engine.define(schedule="@hourly", executor=None, steps={"only": {"executor": "noop"}}, keep_for="10m")
    define(wait=FEED)
    clock.set("01:00")
    [slot] = engine.tick()
    engine.execute(engine.steps(engine.start_workflow(slot))["only"], Status.FAILED)
    prune(clock)
    assert (engine.runs(), engine.job().pruned_through) == ([], at("01:00"))
    assert "pruned history" in step(start(scheduled_for=at("01:00"))).reason


@pytest.mark.parametrize(
    ("schedule", "latest"),
    [
        ("every 1s", "2026-05-01 12:00"),
        ("0 0 29 2 *", "2024-02-29 00:00"),
        ("* 3 * * *", "2026-05-01 03:59"),
        ("at 2027-01-01 09:00", None),
    ],
)
def test_the_latest_slot_is_found_at_any_rate(schedule, latest):
    assert Timetable.build(schedule).latest(at("2026-05-01 12:00:00.5"), at("00:00")) == (latest and at(latest))

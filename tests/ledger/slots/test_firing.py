"""Every slot yields one run or one recorded reason."""

import threading
from datetime import timedelta

import pytest
from django.db import connections, router
from django.test.utils import CaptureQueriesContext

from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.jobs import saving
from steadybeat.ledger.models import Job, Node, NodeKind, Origin, Run, Status
from steadybeat.ledger.runs import overlap
from steadybeat.ledger.slots import firing, startup
from tests.support import engine
from tests.support.clock import at
from tests.support.engine import define, execute, job, runs, statuses, tick, tick_and_execute

pytestmark = pytest.mark.every_database


def follow(clock, until):
    """Fire and execute each slot on time. Returns the slots."""
    slots = []
    while (slot := job().next_run_at) and slot < at(until):
        clock.set(slot)
        slots += [run.scheduled_for for run in tick_and_execute()]
    return slots


def define_many(count, schedule):
    specs = [parse_job({"name": f"{schedule} {n}", "executor": "noop", "schedule": schedule}) for n in range(count)]
    return [change.name for change in saving.save_jobs(specs, origin=Origin.FILE, actor="test")]


def test_a_job_fires_at_its_slot_and_not_before(clock):
    define(schedule="0 7 * * *", timezone="America/Los_Angeles")
    clock.set("13:59:59.999999")
    assert tick() == []
    clock.set("14:00")
    assert [run.scheduled_for for run in tick()] == [at("14:00")]
    assert firing.fire_due_jobs() == []
    assert job().next_run_at == at("2026-06-02 14:00")


def test_beats_that_race_fire_each_job_once(clock):
    names = define_many(1200, "0 1 * * *")
    clock.set("01:00")
    fired = []

    def beat():
        with database.own_connection():
            while parcels := firing.fire_due_jobs():
                fired.extend(parcel.job.name for parcel in parcels)
        database.close_own_connection()

    beats = [threading.Thread(target=beat) for _ in range(3)]
    [thread.start() for thread in beats]
    [thread.join() for thread in beats]
    assert sorted(fired) == sorted(names)
    assert Run.objects.count() == 1200


def test_firing_costs_the_same_queries_for_two_jobs_as_for_hundreds(clock):
    def queries_to_fire(count, hour):
        define_many(count, f"0 {hour} * * *")
        clock.set(f"0{hour}:00")
        with CaptureQueriesContext(connections["default"]) as queries:
            assert len(firing.fire_due_jobs()) == count
        return len(queries)

    assert queries_to_fire(2, hour=1) == queries_to_fire(300, hour=2)


def test_a_beat_that_dies_before_publishing_leaves_the_run_to_another(clock):
    define(schedule="0 1 * * *")
    clock.set("01:00")
    [parcel] = firing.fire_due_jobs()
    assert tick() == []
    clock.advance(seconds=0.5)
    assert [run.id for run in tick()] == [parcel.work.id]
    clock.advance(seconds=1)
    assert tick() == []


def test_a_router_that_sends_reads_elsewhere_is_never_asked(clock, monkeypatch):
    class ToLaggingReplica:
        def db_for_read(self, model, **hints):
            return "replica"  # No such database, so any read that obeys fails the test.

    monkeypatch.setattr(router, "routers", [ToLaggingReplica()])
    define(schedule="every 1s", locks=["a"], retry={"attempts": 2})
    clock.advance(seconds=1)
    tick_and_execute(Status.FAILED)
    assert [(run.job.name, run.status) for run in runs()] == [("job", "failed"), ("job", "queued")]


@pytest.mark.parametrize(
    ("misfire", "expected"),
    [
        ("once", [("missed", "01:00", 2), ("succeeded", "03:00", 1)]),
        ("skip", [("missed", "01:00", 3)]),
        ("all", [("succeeded", "01:00", 1), ("succeeded", "02:00", 1), ("succeeded", "03:00", 1)]),
    ],
)
def test_slots_during_an_outage_follow_the_misfire_policy(clock, misfire, expected):
    clock.set("00:55")
    define(schedule="0 * * * *", misfire=misfire)
    clock.set("03:55")
    executed = []
    while sent := tick():
        assert len(sent) == 1
        executed.append(execute(sent[0]).scheduled_for)
    assert [(run.status, run.scheduled_for, run.slot_count) for run in runs()] == [
        (s, at(t), n) for s, t, n in expected
    ]
    assert executed == sorted(executed)
    assert job().next_run_at == at("04:00")


def test_misfire_skip_still_runs_a_slot_within_its_grace(clock):
    clock.set("00:55")
    define(schedule="0 * * * *", misfire="skip")
    clock.set("02:00:59")
    tick()
    assert [(run.status, run.scheduled_for) for run in runs()] == [("missed", at("01:00")), ("queued", at("02:00"))]


def test_catching_up_is_bounded_and_the_rest_is_recorded(clock):
    define(schedule="every 1s", misfire="all")
    clock.advance(days=365)
    assert len(tick()) == 1
    assert len(runs(status="queued")) == overlap.WAITING_LIMIT
    [missed] = runs(status="missed")
    assert missed.slot_count == 365 * 86400 - overlap.WAITING_LIMIT


def test_a_late_slot_waits_for_a_run_that_the_outage_left_behind(clock):
    clock.set("00:55")
    define(schedule="@hourly")
    left_behind = engine.claim(operations.run_now("job", actor="test"))
    clock.set("01:30")
    assert tick() == []
    engine.report(left_behind, Status.FAILED)
    assert [run.scheduled_for for run in tick()] == [at("01:00")]


def test_slots_that_overlap_a_long_run_are_skipped_with_the_reason(clock):
    clock.set("09:59")
    define(schedule="*/15 * * * *")
    clock.set("10:00")
    long_run = engine.claim(tick()[0])
    for time in ("10:15", "10:30"):
        clock.set(time)
        assert tick() == []
    clock.set("10:40")
    engine.report(long_run)
    clock.set("10:45")
    tick_and_execute()
    assert statuses() == ["succeeded", "skipped", "skipped", "succeeded"]
    assert runs()[1].reason == "the previous run had not finished"
    assert job().failure_streak == 0


def test_a_job_with_an_end_runs_its_last_slot_and_is_finished(clock):
    clock.set("11:57:30")
    define(schedule="* * * * *", end="2026-06-01 12:00:30")
    assert follow(clock, "13:00") == [at("11:58"), at("11:59"), at("12:00")]
    assert job().state() == "finished"


def test_an_hourly_job_runs_25_times_on_the_day_the_clocks_go_back(clock):
    clock.set("2026-10-31 23:30-07:00")
    define(schedule="0 * * * *", timezone="America/Los_Angeles")
    assert len(follow(clock, "2026-11-02 00:00-08:00")) == 25
    assert job().tally(clock.now) == (25, 25, 0)


@pytest.mark.parametrize(
    ("schedule", "slot"), [("4 16 * * *", "2026-03-08 16:04-04:00"), ("0 17 * * *", "2026-11-01 17:00-05:00")]
)
def test_a_daily_job_runs_once_on_the_day_of_a_clock_change(clock, schedule, slot):
    clock.set(at(slot) - timedelta(hours=20))
    define(schedule=schedule, timezone="America/New_York")
    assert follow(clock, (at(slot) + timedelta(hours=20)).isoformat()) == [at(slot)]


@pytest.mark.parametrize("damage", [{"schedule": "0 25 * * *"}, {"timezone": "Mars/Olympus"}, {"policy_json": "{"}])
def test_a_damaged_job_is_flagged_and_stops_nothing_else(clock, damage):
    define("bad", "every 1m")
    define("good", "every 1m")
    Job.objects.filter(name="bad").update(**damage)
    clock.advance(minutes=1)
    assert len(tick()) == 1
    assert (statuses("good"), statuses("bad")) == (["queued"], ["missed"])
    assert job("bad").state() == "invalid"
    assert define("bad", "every 2m").state() == "active"


def test_a_job_that_was_wound_back_does_not_run_its_slot_twice(clock):
    define("wound", "every 1m")
    define("other", "every 1m", start="2026-06-01 00:01:01")
    clock.set("00:01")
    tick_and_execute()
    Job.objects.filter(name="wound").update(next_run_at=at("00:01"))
    clock.set("00:01:01")
    tick_and_execute()
    assert statuses("wound") == statuses("other") == ["succeeded"]
    assert job("wound").next_run_at == at("00:02")


def test_startup_jobs_fire_for_the_first_beat_alone(clock):
    def start_beat():
        clock.advance(seconds=1)
        startup.register_beat(beat := Node(role=NodeKind.BEAT, name="beat"))
        return beat

    define(schedule="@startup", overlap="allow")
    first, second = start_beat(), start_beat()
    assert startup.fire_startup_jobs(first)
    assert not startup.fire_startup_jobs(second)
    engine.stay_alive(clock, 1, first)
    assert startup.fire_startup_jobs(second)
    assert len(runs()) == 1

    after_both_were_killed = start_beat()
    assert not startup.fire_startup_jobs(after_both_were_killed)
    engine.stay_alive(clock, 21, after_both_were_killed)
    assert startup.fire_startup_jobs(after_both_were_killed)
    assert len(runs()) == 2

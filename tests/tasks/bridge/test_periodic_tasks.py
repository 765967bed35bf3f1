"""Rows are mirrored to jobs, by whatever route they change."""

import json
import threading
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django_celery_beat.models import CrontabSchedule, PeriodicTask, PeriodicTasks, SolarSchedule

from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger import operations
from steadybeat.ledger.bridge import handover, policies, sync
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import RefusedError, StaleEditError
from steadybeat.ledger.models import Job
from steadybeat.ledger.slots import pauses
from steadybeat.tasks.bridge import table
from steadybeat.tasks.bridge.reconcile import Reconciler
from tests.support import engine, periodic
from tests.support.alerting import raised
from tests.support.clock import at
from tests.support.periodic import clocked, create, cron, edit, every, reconcile, update

pytestmark = pytest.mark.every_database


@pytest.fixture(autouse=True)
def after_the_switch(clock):
    periodic.switch()


def test_every_field_of_a_row_keeps_its_meaning(clock):
    routing = {"queue": "q", "exchange": "x", "routing_key": "k", "priority": 0}
    call = {"args": '[1, "é"]', "kwargs": '{"a": null}', "headers": '{"h": 1}', "description": "Bills"}
    create(**every(10), **routing, **call, start_time=at("01:00"), expires=at("01:20"))
    job = engine.job()
    assert (job.executor, job.description, job.policy.overlap) == ("celery:shop.bill", "Bills", "allow")
    headers = {"h": 1, "periodic_task_name": "job"}
    options = routing | {"headers": headers, "expires": "2026-06-01T01:20:00+00:00"}
    assert job.settings == {"args": [1, "é"], "kwargs": {"a": None}, "options": options}
    for time in "00:59", "01:00", "01:10", "01:20", "01:30":
        clock.set(time)
        engine.tick()
    assert [run.scheduled_for for run in engine.runs()] == [at("01:00"), at("01:10")]

    create("fleeting", **every(1), expire_seconds=30)
    assert engine.job("fleeting").policy.expires == timedelta(seconds=30)
    create("zoned", **cron("0 7 * * *", "America/Los_Angeles"))
    assert engine.job("zoned").next_run_at == at("14:00")
    pytest.importorskip("ephem")
    create("sun", solar=SolarSchedule.objects.create(event="sunset", latitude="52.52", longitude="13.4"))
    assert at("19:10") < engine.job("sun").next_run_at < at("19:30")


def test_start_time_of_just_now_runs_at_once_and_an_old_one_only_sets_the_phase(clock):
    clock.set("12:00:01")
    create("now", **every(60), start_time=at("12:00"))
    create("old", **every(60), start_time=at("03:30"))
    assert [engine.job(name).next_run_at for name in ("now", "old")] == [at("12:00"), at("12:30")]


@pytest.mark.parametrize("route", [edit, lambda **fields: (update(**fields), reconcile())], ids=["save", "update"])
def test_edits_count_from_now(clock, route):
    create(**cron("0 17 * * *"))
    clock.set("17:00")
    engine.tick_and_execute()
    clock.set("2026-06-02 16:00")
    route(enabled=False)
    clock.set("2026-06-02 17:10")
    route(enabled=True)
    assert (engine.job().next_run_at, engine.job().last_run_at) == (at("2026-06-03 17:00"), at("17:00"))

    route(**cron("30 13 * * *"))
    clock.set("2026-06-03 12:20")
    route(**cron("0 16 * * *"))
    assert (engine.tick(), engine.job().next_run_at) == ([], at("2026-06-03 16:00"))
    assert engine.statuses() == ["succeeded"]


def test_editing_a_shared_schedule_moves_its_jobs_and_other_edits_move_nothing(clock):
    shared = every(10)
    create("a", **shared), create("b", **shared)
    clock.set("00:03")
    edit("a", args="[2]")
    assert engine.job("a").next_run_at == at("00:10")
    shared["interval"].every = 5
    shared["interval"].save()
    assert {engine.job(name).next_run_at for name in "ab"} == {at("00:08")}
    shared["interval"].delete()
    assert {engine.job(name).state() for name in "ab"} == {"retired"}


def test_crontab_needs_both_day_of_month_and_weekday():
    create(**cron("0 22 1-7 * sat"))
    start = at("2026-01-01 00:00")
    end = at("2026-12-31 23:59")
    assert len(list(engine.job().timetable.slots(start, end, start))) == 12
    assert len(list(engine.define("unix", "0 22 1-7 * sat").timetable.slots(start, end, start))) == 124


def test_row_that_could_never_run_is_flagged_with_the_cause_and_stops_nothing(clock):
    causes = {
        "weekday": (cron("0 9 * * 7"), "day of week"),
        "february": (cron("0 9 31 2 *"), "never fires"),
        "json": (every(1) | {"kwargs": "{'a': 1}"}, "kwargs is not valid JSON"),
        "headers": (every(1) | {"headers": "[1]"}, "headers is not a JSON object"),
        "zero": (every(0), "no length of time"),
        "huge": (every(2_000_000_000, "days"), "days"),
        "none": ({}, "no interval"),
        "blank": ({"crontab": CrontabSchedule.objects.create(minute="")}, "minute"),
        "zone": (cron("1 2 3 * *"), "no time zone"),
    }
    with connection.cursor() as cursor:
        cursor.execute("UPDATE django_celery_beat_crontabschedule SET timezone = 'Mars' WHERE minute = '1'")
    for name, (fields, _) in causes.items():
        periodic.left_by_stock(name, **fields)
    periodic.left_by_stock("good", **every(1))
    reconcile()
    for name, (_, cause) in causes.items():
        assert cause in engine.job(name).problem
        assert engine.job(name).next_run_at is None
    clock.set("00:01")
    assert [run.job.name for run in engine.tick()] == ["good"]
    edit("json", kwargs="{}")
    assert engine.job("json").next_run_at
    edit("weekday", enabled=False)
    assert engine.job("weekday").state() == "disabled"


def test_odd_names_and_large_arguments_keep_working(clock):
    name = " tab\tand 😀 %s {now}"
    args = ["x" * 100_000, "\x00", "${secret:x}"]
    create(name, **every(1), args=json.dumps(args))
    clock.set("00:01")
    [run] = engine.tick()
    assert (run.job.name, run.job.settings["args"]) == (name, args)


def test_rolled_back_save_has_no_effect_and_an_open_transaction_locks_no_job(clock, vendor):
    create(**every(1))
    fired = []

    def fire():
        with database.own_connection():
            fired.extend(engine.tick())
        database.close_own_connection()

    clock.set("00:01")
    with transaction.atomic():
        edit(args="[1]")
        create("other", **every(1))
        if vendor != "sqlite":  # There, any open write holds up every other.
            (thread := threading.Thread(target=fire)).start()
            thread.join()
            assert len(fired) == 1
        transaction.set_rollback(True)
    create("third", **every(1))
    assert {job.name: job.settings["args"] for job in Job.objects.all()} == {"job": [], "third": []}


def test_failure_to_mirror_does_not_break_the_save(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(sync, "mirror_rows", lambda *_: connection.cursor().execute("SELECT * FROM missing"))
        with transaction.atomic():
            create(**every(1))
    assert "beat will mirror it later" in caplog.text
    reconcile()
    assert engine.job().next_run_at


def test_history_and_policies_follow_a_row_through_renames_and_edits(clock):
    create("a", **every(1)), create("b", **every(5))
    policies.set_policies("a", {"overlap": "skip", "keep_runs": 5, "alerts": {"failed": False}}, actor="me")
    operations.pause("b", actor="me")
    clock.set("00:01")
    engine.tick()
    update("a", name="spare"), update("b", name="a"), update("spare", name="b")
    reconcile()
    edit("b", args="[1]", **every(2))
    policy = engine.job("b").policy
    assert (policy.overlap, policy.keep_runs, policy.alerts.failed, len(engine.runs("b"))) == ("skip", 5, False, 1)
    assert engine.job("a").state() == "paused"

    periodic.row("a").delete()
    edit("b", name="a")
    assert len(engine.runs("a")) == 1
    periodic.row("a").delete()
    assert engine.statuses("a") == ["queued"]
    create("a", **every(1))
    assert (engine.job("a").state(), len(engine.runs("a"))) == ("active", 1)


def test_row_whose_name_another_job_has_still_runs():
    engine.define("job", "every 1h")
    row = create(**every(1))
    assert engine.job().executor == "noop"
    edit(args="[1]")
    assert engine.job(f"job (periodic task {row.pk})").next_run_at == at("00:01")


def test_policies_are_checked():
    create(**every(1)), engine.define("own")
    with pytest.raises(InvalidJobError, match=r"(?s)schedule: cannot be set.*overlap"):
        policies.set_policies("job", {"schedule": "manual", "overlap": "never"}, actor="me")
    with pytest.raises(RefusedError, match="console"):
        policies.set_policies("own", {}, actor="me")
    job = policies.set_policies("job", {"overlap": "queue"}, actor="me", version=engine.job().version)
    with pytest.raises(StaleEditError):
        policies.set_policies("job", {}, actor="me", version=job.version - 1)
    assert policies.set_policies("job", {"overlap": None}, actor="me").policy.overlap == "allow"


def test_cost_of_a_save_and_of_finding_a_change_does_not_grow_with_the_table(monkeypatch):
    def queries(action):
        with CaptureQueriesContext(connection) as captured:
            action()
        return len(captured)

    monkeypatch.setattr(table, "PAGE", 50)
    schedule = every(1)
    create(**schedule)
    alone = queries(lambda: edit(args="[1]"))
    PeriodicTask.objects.bulk_create(PeriodicTask(name=f"n{n}", task="t", **schedule) for n in range(2 * table.PAGE))
    reconcile()
    assert Job.objects.exclude(next_run_at=None).count() == 2 * table.PAGE + 1
    assert queries(lambda: edit(args="[2]")) == alone
    assert reconcile() == 0
    update("n70", priority=3)
    assert reconcile() == 1
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM django_celery_beat_periodictask WHERE name = 'n1'")
    assert reconcile() == 1
    assert (engine.job("n70").settings["options"]["priority"], engine.job("n1").state()) == (3, "retired")


def test_reconciler_runs_when_the_change_stamp_moves_and_otherwise_twice_a_minute(monkeypatch):
    seconds = [1000.0]
    monkeypatch.setattr("steadybeat.tasks.bridge.reconcile.monotonic", lambda: seconds[0])
    reconciler = Reconciler()

    def args_after(wait):
        seconds[0] += wait
        while reconciler.step(handover.current()):
            pass
        return engine.job().settings["args"]

    create(**clocked("09:00"))
    args_after(0)
    update(args="[1]")
    assert args_after(1) == []
    PeriodicTasks.update_changed()
    assert args_after(1) == [1]
    update(args="[2]")
    assert args_after(30) == [2]


def test_one_beat_at_a_time_is_the_leader(clock):
    first = periodic.beat()
    second = periodic.beat()
    assert [handover.try_to_lead(beat) for beat in (first, second, first)] == [True, False, True]
    engine.stay_alive(clock, 21, second)
    assert [handover.try_to_lead(beat) for beat in (second, first)] == [True, False]


def test_a_one_off_row_that_is_paused_over_its_time_leaves_a_record_and_alerts(clock):
    create(**clocked("01:00"))
    operations.pause("job", actor="test")
    reconcile()
    clock.set("01:05")
    pauses.skip_due_slots()
    assert (engine.statuses(), raised()) == (["skipped"], ["overdue"])

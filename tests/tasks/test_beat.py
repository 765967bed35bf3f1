"""Several beats, killed beats and frozen beats."""

import signal
from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest
from django.db import connection

from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job
from tests.support import engine
from tests.support.waiting import wait_for


def assert_each_slot_is_accounted_for_once(cluster, name):
    operations.pause(name, actor="test")
    wait_for(lambda: not engine.job(name).unfinished)
    runs = sorted(engine.runs(name), key=lambda run: run.scheduled_for)
    for earlier, later in pairwise(runs):
        assert later.scheduled_for - earlier.scheduled_for == timedelta(seconds=earlier.slot_count)
    executions = Counter(entry["run"] for entry in cluster.witnessed(job=name))
    assert executions == {str(run.id): 1 for run in runs if run.status != "missed"}
    return runs


@pytest.mark.stacks("embedded", "redis", "rabbitmq")
def test_two_beats_run_each_slot_once_while_other_jobs_are_edited(cluster, stack):
    cluster.start_beat(wait=False)
    cluster.start()
    engine.define(schedule="* * * * * ?", executor="probe", overlap="allow", misfire="all")
    count = 30 if stack == "redis" else 5
    for done in range(2, count + 2, 2):
        engine.define("edited", f"every {done}h")
        cluster.wait_for_runs(count=done, status="succeeded")

    runs = assert_each_slot_is_accounted_for_once(cluster, "job")
    # A slot may be due and not yet fired at the moment of the pause.
    assert {run.status for run in runs if not run.reason.endswith("the job was paused")} == {"succeeded"}


def test_restarting_everything_repeats_nothing_and_stalls_nothing(cluster):
    engine.define("hourly", "every 1h", "probe", initial_delay=0)
    engine.define("cycling", "delay 0.2s", "probe", settings={"gate": "cycling"})
    processes = cluster.start()
    cluster.wait_for_runs("hourly", status="succeeded")
    wait_for(lambda: cluster.witnessed(job="cycling"))
    next_hour = engine.job("hourly").next_run_at

    for process in processes:
        cluster.kill(process)
    cluster.open_gate("cycling")
    cluster.start()

    cluster.wait_for_runs("cycling", 2, status="succeeded")
    lost, following, *_ = engine.runs("cycling")
    assert (lost.status, following.scheduled_for) == ("lost", lost.finished_at + timedelta(seconds=0.2))
    assert (len(cluster.witnessed(job="hourly")), engine.job("hourly").next_run_at) == (1, next_hour)


def slow_down_firing(seconds):
    body = f"BEGIN PERFORM pg_sleep({seconds}); RETURN NULL; END"
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE OR REPLACE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS '{body}'")


@pytest.mark.stacks("redis")
def test_a_beat_frozen_in_mid_tick_loses_its_locks_and_later_goes_on(cluster):
    frozen, _ = cluster.start()
    engine.define(schedule="every 1s", executor="probe", overlap="allow")
    # A slow trigger lengthens the time for which a beat holds the job's lock.
    slow_down_firing(0.5)
    with connection.cursor() as cursor:
        cursor.execute("CREATE TRIGGER dawdle AFTER INSERT ON steadybeat_run EXECUTE FUNCTION dawdle()")

    def sessions(condition):
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND {condition}")
            return cursor.fetchall()

    def freeze_in_mid_tick():
        wait_for(lambda: sessions("wait_event = 'PgSleep'"), interval=0.01)
        frozen.send_signal(signal.SIGSTOP)
        return sessions("wait_event = 'PgSleep'") or frozen.send_signal(signal.SIGCONT)

    try:
        wait_for(freeze_in_mid_tick)
    finally:
        slow_down_firing(0)
    frozen_at = database.now()
    other = cluster.start_beat()
    cluster.wait_for_runs(count=3, status="succeeded", created_at__gt=frozen_at)
    cluster.wait_for_runs(status="succeeded", created_at__gt=frozen_at + timedelta(seconds=20))

    frozen.send_signal(signal.SIGCONT)
    assert other.poll() is None
    other.terminate()
    assert other.wait() == 0
    cluster.wait_for_runs(count=2, status="succeeded", created_at__gt=database.now())
    assert frozen.poll() is None
    assert_each_slot_is_accounted_for_once(cluster, "job")
    with connection.cursor() as cursor:
        cursor.execute("DROP FUNCTION dawdle CASCADE")


def test_a_startup_job_runs_once_for_beats_that_start_together(cluster):
    engine.define(schedule="@startup", executor="probe", overlap="allow")
    engine.define("broken", "every 1s")
    Job.objects.filter(name="broken").update(schedule="0 0 31 13 *")
    cluster.start_beat(wait=False)
    cluster.start()
    cluster.wait_for_runs(status="succeeded")
    engine.define("later", "delay 0.5s")
    cluster.wait_for_runs("later", 4, status="succeeded")
    assert engine.statuses() == ["succeeded"]
    assert engine.job("broken").state() == "invalid"

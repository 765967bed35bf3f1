"""Runs that do not start, or do not end, and platform components that are down."""

import pytest
from django.test.utils import CaptureQueriesContext

from steadybeat.alerts import platform, queries
from steadybeat.alerts.rules import overdue
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.bridge import policies
from steadybeat.ledger.db import database
from steadybeat.ledger.models import EVERYTHING, Node, NodeKind, Status
from steadybeat.ledger.slots import backfills
from steadybeat.tasks import alerting
from tests.support import engine, periodic
from tests.support.alerting import check_platform, last_summary, raised, setting_options
from tests.support.clock import at

options = pytest.fixture(setting_options)


@pytest.fixture
def beat(clock):
    clock.set("00:00:00.5")  # Past the slot at midnight.
    node = Node(role=NodeKind.BEAT, name="beat")
    nodes.report_alive(node)
    return node


@pytest.fixture
def tick_at(clock, beat):
    def tick(time):
        clock.set(time)
        nodes.report_alive(beat)
        runs = engine.tick()
        raised()
        return runs

    return tick


@pytest.mark.every_database
def test_a_run_that_does_not_start_is_overdue_once_with_the_cause(clock, tick_at):
    engine.define(schedule="0 1 * * *")
    [run] = tick_at("01:00")
    tick_at("01:05")
    assert raised() == []
    tick_at("01:05:01")
    tick_at("01:30")
    assert raised() == ["overdue"]
    assert last_summary() == 'Not started after 5m1s: no live worker serves its queue "default"'
    engine.execute(run)
    tick_at("01:31")
    assert raised() == ["overdue", "recovered"]


def test_punctual_jobs_are_never_overdue(clock, tick_at):
    clock.set("00:00:57")
    engine.define("minutely", "every 60s", alerts={"overdue_after": "2s"})
    for minute in range(1, 10):
        [run] = tick_at(f"00:0{minute}:57")
        engine.execute(run)
        tick_at(f"00:{minute + 1:02}:30")
    operations.pause("minutely", actor="test")
    engine.define("chicago", "0 7 * * *", timezone="America/Chicago")
    tick_at("07:30")
    tick_at("11:59")
    engine.execute(*tick_at("12:00"))
    tick_at("12:30")
    assert raised() == []


def test_missed_slots_are_overdue_unless_an_operator_caused_them(clock, tick_at):
    engine.define("missed", "0 * * * *")
    engine.define("paused", "0 * * * *")
    clock.set("03:55")
    operations.pause("paused", actor="test")
    tick_at("03:55")
    assert raised() == raised("missed") == ["overdue"]
    assert last_summary() == "2 slots missed: no beat was firing"


@pytest.mark.every_database
def test_slots_that_no_beat_fires_are_overdue(clock):
    engine.define(schedule="0 1 * * *")
    clock.set("01:06")
    assert raised() == ["overdue"]
    assert last_summary().endswith("no beat is ticking")


@pytest.mark.parametrize(
    ("fields", "start", "not_yet", "overdue_at"),
    [
        ({"schedule": "*/15 * * * *"}, "00:15", "00:55", "01:00"),
        ({"schedule": "*/15 * * * *", "overlap": "queue"}, "00:15", "00:45", "01:00"),
        ({"schedule": "every 10s"}, "00:00:10.5", "00:05:10", "00:05:11"),
        ({"schedule": "delay 2s"}, "00:00:01", "01:00", "01:00:01"),
        ({"schedule": "delay 2s", "alerts": {"cycle_limit": "1m"}}, "00:00:01", "00:01", "00:01:01"),
    ],
)
def test_a_hung_job_becomes_overdue(clock, beat, tick_at, fields, start, not_yet, overdue_at):
    engine.define(**fields)
    engine.claim(*tick_at(start))
    while (slot := engine.job().next_run_at) and slot <= at(not_yet):
        tick_at(slot)
    tick_at(not_yet)
    assert raised() == []
    tick_at(overdue_at)
    assert raised() == ["overdue"]
    assert "has lasted" in last_summary()


def test_waiting_for_a_retry_or_a_backfills_turn_is_not_overdue(clock, tick_at):
    engine.define("retrying", "0 1 * * *", retry={"attempts": 2, "delay": "1h"})
    engine.define("replayed", "0 0 * * *", alerts={"slow_after": "off"})
    engine.execute(*tick_at("01:00"), Status.FAILED)
    backfills.backfill("replayed", at("2026-05-20 00:00"), at("2026-05-25 00:00"), actor="test")
    engine.claim(*tick_at("01:00:01"))
    tick_at("01:59")
    tick_at("02:00")
    tick_at("02:04")
    assert raised() == []
    tick_at("02:06")
    assert raised() == raised("retrying") == ["overdue"]


def test_retries_that_block_slots_count_as_one_run(clock, tick_at):
    engine.define(schedule="*/2 * * * *", retry={"attempts": 5, "delay": "1h"})
    engine.execute(*tick_at("00:02"), Status.FAILED)
    tick_at("00:04")
    tick_at("00:06")
    assert raised() == []
    tick_at("00:08")
    assert raised() == ["overdue"]


def test_a_run_that_waits_for_a_lock_names_it(clock, tick_at):
    for name in ("holder", "waiter"):
        engine.define(name, locks=["ledger"])
        engine.claim(operations.run_now(name, actor="test"))
    tick_at("00:06")
    assert raised() == raised("waiter") == ["overdue"]
    assert last_summary().endswith('waiting for the lock "ledger"')


@pytest.mark.every_database
def test_a_growing_backlog_and_runs_that_are_only_ever_replaced_are_overdue(clock, tick_at):
    engine.define("replaced", "* * * * *", overlap="replace")
    queued = engine.define("queued", "* * * * *", overlap="queue")
    claim = None
    for minute in range(1, 15):
        if claim and minute % 2:
            engine.report(claim)
        for run in tick_at(f"00:{minute:02}"):
            claim = engine.claim(run) if run.job_id == queued.pk else claim
    assert raised("replaced") == raised("queued") == ["overdue"]


def test_the_backlog_that_a_deleted_row_leaves_behind_opens_no_incident(clock, tick_at):
    periodic.switch()
    row = periodic.create(**periodic.cron("* * * * *"))
    policies.set_policies("job", {"overlap": "queue"}, actor="test")
    for minute in range(1, 5):
        tick_at(f"00:{minute:02}")
    row.delete()
    tick_at("00:30")
    assert (engine.statuses(), raised()) == (["queued"] * 4, [])


def test_slow_leaves_the_run_alone_and_holds_off_recovery_while_it_lasts(clock, tick_at):
    engine.define(overlap="allow", alerts={"slow_after": "10m"})
    slow = engine.claim(operations.run_now("job", actor="test"))
    tick_at("00:11")
    engine.execute(operations.run_now("job", actor="test"))
    tick_at("00:20")
    assert raised() == ["slow"]
    assert engine.report(slow).status == "succeeded"
    tick_at("00:21")
    assert raised() == ["slow", "recovered"]


def watch(clock, seconds, observer, *others):
    for _ in range(seconds // 5):
        clock.advance(seconds=5)
        for node in (observer, *others):
            nodes.report_alive(node)
        check_platform(observer)
    return raised()


@pytest.mark.parametrize(("role", "other", "rule"), [("beat", "worker", "no-worker"), ("worker", "beat", "no-beat")])
def test_a_role_that_is_gone_pages_but_a_cold_start_or_a_deploy_does_not(clock, role, other, rule):
    nodes.report_alive(Node(role=other, name="yesterday's"))
    clock.advance(days=1)
    observer = Node(role=role, name="a")
    first = Node(role=other, name="b")
    second = Node(role=other, name="c")
    watch(clock, 50, observer)
    watch(clock, 30, observer, first)
    nodes.report_stopped(first)
    watch(clock, 50, observer)
    assert watch(clock, 10, observer, second) == []
    assert watch(clock, 120, observer) == [rule]
    watch(clock, 30, observer, second)
    watch(clock, 90, observer)
    assert watch(clock, 30, observer, second) == [rule]
    assert watch(clock, 40, observer, second) == [rule, "recovered"]


def test_a_worker_that_is_shutting_down_reports_no_missing_beat(clock, monkeypatch):
    worker = engine.stay_alive(clock, 120, Node(role=NodeKind.WORKER, name="draining"))
    duties = alerting.AlertDuties(worker)
    with monkeypatch.context() as patch:
        patch.setattr("celery.worker.state.should_stop", 0)
        duties.check_conditions()
    assert raised() == []
    duties.check_conditions()
    assert raised() == ["no-beat"]


def test_nothing_is_overdue_until_a_lease_after_a_database_outage(clock, options):
    options(ALERT_PLATFORM_IGNORE="no-worker")
    beat = engine.stay_alive(clock, 30)
    engine.define(schedule="0 1 * * *")
    duties = alerting.AlertDuties(beat)
    clock.set("01:10")
    duties.check_conditions()  # It may reach the database before the first tick does.
    assert not queries.incidents(EVERYTHING).exists()
    engine.tick()
    engine.stay_alive(clock, 301, beat)
    duties.check_conditions()
    assert queries.incidents(EVERYTHING).get().rule == "overdue"


@pytest.mark.every_database
def test_idle_duties_make_few_queries(clock):
    beat = Node(role=NodeKind.BEAT, name="beat")
    worker = engine.stay_alive(clock, 1, Node(role=NodeKind.WORKER, name="w"))
    engine.stay_alive(clock, 30, beat)
    nodes.report_alive(worker)
    duties = alerting.AlertDuties(beat)
    duties.check_conditions()  # The first check also does what is due once, at start-up.
    for duty, most in [(duties.process_due, 1), (duties.check_conditions, 5)]:
        with CaptureQueriesContext(database.connection()) as queries:
            duty()
        assert 0 < len(queries) <= most


def test_without_a_beat_only_jobs_that_may_be_past_their_grace_are_read(clock, monkeypatch):
    engine.define("patient", "0 1 * * *")
    engine.define("urgent", "0 1 * * *", alerts={"overdue_after": "1m"})
    read = set()
    rules_of = overdue.rules_of
    monkeypatch.setattr(overdue, "rules_of", lambda job: read.add(job.name) or rules_of(job))
    clock.set("01:02")
    assert (raised(), read) == (["overdue"], {"urgent"})


def test_the_broker_is_down_when_no_beat_reaches_it(clock, beat, options):
    options(ALERT_PLATFORM_IGNORE="no-worker")
    other = Node(role=NodeKind.BEAT, name="other")
    nodes.report_alive(beat, broker_down_since=clock.now)
    assert watch(clock, 90, beat, other) == []
    nodes.report_alive(other, broker_down_since=clock.now)
    assert watch(clock, 55, beat, other) == []
    assert watch(clock, 20, beat, other) == ["broker-down"]


@pytest.mark.every_database
def test_a_named_condition_notifies_only_when_it_changes(clock):
    for active in (False, True, True, False, False, True):
        platform.set_condition("scheduler shop", active=active, rule="vanished", summary="It is gone.")
    assert raised("scheduler shop") == ["vanished", "recovered", "vanished"]
    assert queries.incidents(EVERYTHING, only_open=True).get().summary == "It is gone."

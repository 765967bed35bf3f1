"""Which outcomes and edits raise which alerts."""

from datetime import timedelta

import pytest
from django.test.utils import CaptureQueriesContext

from steadybeat.alerts import queries, settings, shapes
from steadybeat.alerts.models import Alert, Incident, StaleCheck
from steadybeat.alerts.rules import followup, stale
from steadybeat.config import ConfigError
from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import EVERYTHING, Change, Job, Origin, Status
from steadybeat.ledger.runs import next_slot
from steadybeat.ledger.transaction import transaction
from tests.support import engine
from tests.support.alerting import fail, last_summary, raised, run_once, setting_options, succeed

options = pytest.fixture(setting_options)


@pytest.mark.every_database
def test_a_broken_job_alerts_at_its_first_and_eleventh_failure_and_on_recovery(clock):
    engine.define()
    fail(times=10)
    assert raised() == ["failed"]
    fail(times=3)
    succeed()
    clock.advance(seconds=59)
    assert raised() == ["failed", "failing"]
    clock.advance(seconds=1)
    assert raised() == raised() == ["failed", "failing", "recovered"]

    assert [alert.count for alert in Alert.objects.order_by("id")] == [1, 11, 0]
    [incident] = shapes.Incident.listing(list(queries.incidents(EVERYTHING, engine.job())))
    assert incident.items() >= {"rules": ["failed", "failing"], "failures": 13, "resolution": "recovered"}.items()


def test_a_success_resets_the_count_and_a_quick_relapse_is_the_same_incident(clock):
    engine.define(alerts={"consecutive_failures": 3})
    for _ in range(3):
        fail(times=3)
        succeed()
        clock.advance(seconds=30)
        assert raised() == ["failed"]


def test_a_job_that_alternates_needs_three_successes_in_a_row(clock):
    engine.define()
    for _ in range(20):
        for turn in (fail, succeed):
            turn()
            clock.advance(minutes=5)
            raised()
    succeed()
    assert raised() == ["failed", "recovered", "failed"]
    succeed()
    assert raised()[3:] == ["recovered"]

    clock.advance(minutes=61)
    fail()
    succeed()
    clock.advance(minutes=1)
    assert raised()[4:] == ["failed", "recovered"]


@pytest.mark.parametrize(
    ("section", "defaults", "expected"),
    [
        ({"enabled": False}, {}, []),
        ({}, {"ALERT_ENABLED": "off"}, []),
        ({"enabled": True}, {"ALERT_ENABLED": "off", "ALERT_CONSECUTIVE_FAILURES": 2}, ["failed", "failing"]),
        ({"failed": False, "consecutive_failures": 2}, {}, ["failing"]),
    ],
)
def test_switches_and_project_defaults(clock, options, section, defaults, expected):
    options(**defaults)
    engine.define(alerts=section)
    fail(times=3)
    assert raised() == expected


def test_a_bad_default_names_its_option(options):
    options(ALERT_OVERDUE_AFTER="soon")
    with pytest.raises(ConfigError, match='STEADYBEAT_ALERT_OVERDUE_AFTER is "soon": not a duration'):
        settings.project_rules()


@pytest.mark.parametrize(("attempts", "first_alerted"), [(3, 3), ("unlimited", 1)])
def test_only_the_last_attempt_counts_unless_there_is_none(clock, attempts, first_alerted):
    engine.define(retry={"attempts": attempts, "delay": "1s"})
    operations.run_now("job", actor="test")
    for attempt in (1, 2, 3):
        engine.tick_and_execute(Status.FAILED)
        clock.advance(seconds=1)
        assert raised() == (["failed"] if attempt >= first_alerted else [])


@pytest.mark.parametrize(("status", "expected"), [("lost", ["failed"]), ("skipped", []), ("cancelled", [])])
def test_what_counts_as_a_failure(clock, status, expected):
    engine.define()
    run_once(Status(status))
    assert raised() == expected


def test_an_incident_that_stays_open_gets_one_reminder_but_not_while_its_job_is_paused(clock):
    for name in ("broken", "parked"):
        engine.define(name)
        fail(name)
    operations.pause("parked", actor="test")
    clock.advance(hours=23, minutes=59)
    assert raised("broken") == ["failed"]
    for _ in range(3):
        clock.advance(hours=24)
        assert raised("broken") == ["failed", "reminder"]
    assert raised("parked") == ["failed"]


def test_a_healthy_jobs_success_costs_no_query(clock):
    def queries_of_a_success(name, **section):
        engine.define(name, alerts=section)
        claim = engine.claim(operations.run_now(name, actor="test"))
        with CaptureQueriesContext(database.connection()) as queries:
            engine.report(claim)
        return len(queries)

    assert queries_of_a_success("watched", stale_after="1h") == queries_of_a_success("unwatched", enabled=False)


def test_success_notices_come_at_most_once_a_minute(clock):
    engine.define(schedule="every 10s", alerts={"on_success": True})
    for _ in range(13):
        clock.advance(seconds=10)
        engine.tick_and_execute()
    assert raised() == ["succeeded"] * 3
    assert not Incident.objects.exists()


@pytest.mark.every_database
def test_stale_counts_from_the_last_success_and_leaves_out_pauses(clock):
    engine.define(alerts={"stale_after": "1h"})
    clock.set("00:50")
    succeed()
    clock.set("01:40")
    assert raised() == []
    operations.pause("job", actor="test")
    clock.set("09:00")
    operations.resume("job", actor="test")
    clock.set("09:59")
    assert raised() == []
    for time in ("10:00", "12:00"):
        clock.set(time)
        assert raised() == ["stale"]
    succeed()
    clock.advance(minutes=1)
    assert raised() == ["stale", "recovered"]


@pytest.mark.every_database
def test_a_stale_default_reaches_jobs_saved_before_it(clock, options):
    engine.define("old")
    engine.define("exempt", alerts={"stale_after": "off"})
    engine.define("gone")
    options(ALERT_STALE_AFTER="1h")
    stale.apply_project_default()
    Job.objects.filter(name="gone").delete()
    clock.advance(hours=1)
    assert (raised(), raised("old")) == (["stale"], ["stale"])
    assert StaleCheck.objects.count() == 1


def test_a_flagged_job_raises_one_alert_and_recovers_when_fixed(clock):
    engine.define(schedule="every 1m")
    Job.objects.update(schedule="0 25 * * *")
    clock.advance(minutes=1)
    engine.tick()
    assert raised() == ["invalid"]
    assert "hour 25" in last_summary()
    engine.define(schedule="every 2m")
    assert raised() == ["invalid", "recovered"]


def test_a_periodic_task_that_never_could_run_raises_none(clock):
    def flag():
        clock.advance(minutes=1)
        with transaction() as txn:
            next_slot.flag(txn, txn.lock_job_named("row"), "31 February")

    spec = engine.define().spec.model_copy(update={"name": "row"})
    with transaction() as txn:
        [job] = definition.create(txn, [spec], origin=Origin.BRIDGE, owners=["1"])
        next_slot.flag(txn, job, "31 February")
    flag()
    assert raised() == []
    engine.define("row", origin=Origin.BRIDGE)
    operations.pause("row", actor="test")
    flag()
    assert raised() == []
    operations.resume("row", actor="test")
    flag()
    assert raised() == ["invalid"]


@pytest.mark.every_database
def test_incidents_close_with_their_job_or_by_hand_and_are_pruned_later(clock):
    for name in ("deleted", "retired", "silenced", "resolved", "open"):
        engine.define(name)
        fail(name)
    operations.delete("deleted", actor="test")
    with transaction() as txn:
        definition.retire(txn, txn.lock_job_named("retired"), actor="test")
    engine.define("silenced", alerts={"enabled": False})
    followup.resolve(queries.incidents(EVERYTHING, engine.job("resolved")).get().id, actor="ops")

    assert dict(queries.incidents(EVERYTHING).values_list("subject", "resolution")) == {
        "deleted": "the job was deleted",
        "retired": "the job was retired",
        "silenced": "its alerts were switched off",
        "resolved": "resolved by ops",
        "open": "",
    }
    assert Change.objects.get(action="resolved").actor == "ops"
    clock.set(clock.now + followup.KEPT_FOR + timedelta(seconds=1))
    followup.prune([])
    assert [row.subject for row in (*Incident.objects.all(), *Alert.objects.all())] == ["open", "open"]

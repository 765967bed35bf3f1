"""Events and check-ins through a host's own client, at a local endpoint."""

import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from threading import Thread
from zoneinfo import available_timezones

import pytest
import sentry_sdk
from celery import Celery
from cronsim import CronSim
from django.utils.text import slugify
from sentry_sdk.integrations.stdlib import StdlibIntegration

from steadybeat.alerts.delivery import channels
from steadybeat.config import ConfigError
from steadybeat.executors.runtime.log_capture import capturing
from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.holds import holding
from steadybeat.ledger.models import Status
from steadybeat.tasks.execution.active_run import ActiveRun
from steadybeat.tasks.sentry import monitors, reporting
from steadybeat.tasks.sentry.client import check_dsn, dsn
from steadybeat.tasks.sentry.events import install_event_filter
from tests.support import engine
from tests.support.alerting import fail, run_once, setting_options
from tests.support.receivers import HttpReceiver, SentryReceiver

options = pytest.fixture(setting_options)

MONITORED = {"sentry_monitor": True}

TASK_OF_NO_JOB = """
import sys, celery
from steadybeat.tasks.sentry import client
client.start(in_worker=True)
@celery.Celery().task
def charge(card, *, code):
    return 1 / 0
charge.apply([sys.argv[1]], {"code": sys.argv[1]})
"""


@pytest.fixture
def sent():
    with SentryReceiver() as receiver, sentry_sdk.isolation_scope() as scope:
        client = sentry_sdk.Client(
            receiver.dsn, default_integrations=False, integrations=[StdlibIntegration()], release="1"
        )
        scope.set_client(client)
        yield lambda kind: client.flush(30) or receiver.items(kind)
        client.close()
        for check_in in receiver.items("check_in"):
            check_sentrys_rules(check_in)


def check_sentrys_rules(check_in):
    """What Sentry's server requires of a check-in. It silently drops any other."""
    slug = check_in["monitor_slug"]
    assert slug == slugify(slug)[:50]
    assert not slug.isdecimal()
    assert re.fullmatch(r"[0-9a-f]{32}", check_in["check_in_id"])
    assert check_in["status"] in ("in_progress", "ok", "error")
    assert re.fullmatch(r"[^/\n\r\f]{1,64}", check_in["environment"])
    assert 0 <= check_in.get("duration", 0) * 1000 < 2**31
    if not (config := check_in.get("monitor_config")):
        return
    assert config.get("timezone", "UTC") in available_timezones() - {"Factory", "localtime"}
    assert config.get("checkin_margin", 1) in range(1, 28 * 24 * 60 + 1)
    assert config.get("max_runtime", 1) in range(1, 7 * 24 * 60 + 1)
    schedule = config["schedule"]
    if schedule["type"] == "crontab":
        assert len(schedule["value"].split()) == 5
        for reverse in (False, True):
            next(CronSim(schedule["value"], datetime.now(UTC), reverse=reverse))
    else:
        assert schedule["type"] == "interval"
        assert isinstance(schedule["value"], int)
        assert schedule["value"] > 0
        assert schedule["unit"] in ("minute", "hour", "day", "week", "month", "year")


def test_a_fast_failing_job_keeps_to_its_rate_limit_and_says_what_was_withheld(clock, sent):
    engine.define(), engine.define("other")
    fail(times=25)
    lost = run_once(Status.LOST, "other", "worker w stopped reporting")
    clock.advance(minutes=5)
    fail(times=2)

    events = sent("event")
    assert [event["fingerprint"][1] for event in events] == ["job"] * 10 + ["other", "job"]
    assert events[10]["tags"] == {"job": "other", "run": str(lost.id), "executor": "noop", "status": "lost"}
    assert events[11]["contexts"]["run"]["failures_without_event"] == 15
    assert sent("check_in") == []


def test_a_run_checks_in_at_its_start_and_after_its_last_attempt(clock, sent, options):
    options(ALERT_SENTRY_MONITOR="true")
    engine.define("report", "0 7 * * *", timezone="America/Chicago", retry={"attempts": 2, "delay": "1s"})
    clock.set("12:00")
    for status in (Status.FAILED, Status.SUCCEEDED):
        reporting.report_start(claim := engine.claim(*engine.tick()))
        engine.report(claim, status)
        clock.advance(seconds=1)

    began, ended = sent("check_in")
    assert (began["status"], ended["status"], began["check_in_id"]) == ("in_progress", "ok", ended["check_in_id"])
    assert began["monitor_slug"] == "report"
    assert began["monitor_config"]["schedule"] == {"type": "crontab", "value": "0 7 * * *"}
    assert began["monitor_config"]["timezone"] == "America/Chicago"
    assert sent("event") == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"schedule": "every 60s"}, 1),
        ({"schedule": "every 90s"}, 2),
        ({"schedule": "every 1s"}, 1),
        ({"schedule": "delay 10m"}, 10),
        ({"schedule": "0 15 10 ? * MON-FRI"}, "15 10 * * 1-5"),
        ({"schedule": "0 15 10 ? * 6L"}, None),
        ({"schedule": "every 1h", "between": "09:00-17:00"}, None),
        ({"schedule": "0 7 * * *", "only_on": "weekdays"}, None),
        ({"schedule": "0 7 * * *", "spread": "1h"}, None),
        ({"schedule": "every 1 month"}, None),
        ({"schedule": "manual"}, None),
    ],
)
def test_a_monitor_never_expects_more_than_the_job_does(clock, fields, expected):
    config = monitors.config_of(engine.define(**fields, alerts=MONITORED))
    assert (config and config["schedule"]["value"]) == expected
    # A job that fires at second 57 may check in during the next minute.
    assert not config or config["checkin_margin"] >= 2


def test_monitors_keep_to_sentrys_rules_whatever_the_job(clock, sent):
    sentry_sdk.get_client().options["environment"] = "feature/" + "x" * 80
    crontabs = ["@yearly", "0 0 29 2 *", "0 0 31 2 1", "0 22-2 * nov-feb fri-mon", "0 0 * * 7", "celery */7 5 */2 * *"]
    definitions = [
        *({"schedule": schedule} for schedule in (*crontabs, "every 1s", "every 400d", "delay 60d")),
        {"schedule": "0 7 * * *", "timeout": "30d", "timezone": "us/pacific"},
        {"schedule": "0 7 * * *", "timeout": "1s", "retry": {"attempts": 3}},
        {"schedule": "delay 1h", "alerts": MONITORED | {"overdue_after": "20d", "cycle_limit": "20d"}},
    ]
    for number, fields in enumerate(definitions):
        job = engine.define(f"{'x' * 40} and more, {number}", **{"alerts": MONITORED} | fields)
        took = timedelta(days=40 if number % 2 else -1)
        monitors.check_in(job.name, "ok", monitors.config_of(job), took=took)
    for config in (monitors.BEAT, monitors.IDLE):
        monitors.check_in("7", "ok", config)

    assert len(sent("check_in")) == len(definitions) + 2
    for check_in in sent("check_in"):
        check_sentrys_rules(check_in)


def test_an_intervals_monitor_does_not_follow_daylight_saving(clock):
    job = engine.define(schedule="every 2h", timezone="Europe/Berlin", alerts=MONITORED)
    assert monitors.config_of(job)["timezone"] == "UTC"


@pytest.mark.parametrize(
    ("is_standalone", "value", "slug"),
    [(True, "", "steadybeat-beat"), (True, "off", None), (False, "", None), (False, "on", "steadybeat-beat")],
)
def test_the_beat_monitor_is_opt_in_in_a_host(options, monkeypatch, is_standalone, value, slug):
    monkeypatch.setattr(reporting, "is_standalone", lambda: is_standalone)
    options(SENTRY_BEAT_MONITOR=value)
    assert reporting.beat_monitor_slug() == slug


def test_our_own_client_sends_no_arguments_or_variables_of_any_task():
    with SentryReceiver() as receiver:
        script = [sys.executable, "-c", TASK_OF_NO_JOB, "planted"]
        subprocess.run(script, env=os.environ | {"SENTRY_DSN": receiver.dsn}, check=True)
    assert [event["exception"]["values"][-1]["type"] for event in receiver.items("event")] == ["ZeroDivisionError"]
    assert "planted" not in receiver.everything


def test_a_fast_job_stays_under_the_rate_limit(clock, sent):
    engine.define(schedule="every 1s", alerts=MONITORED)
    for _ in range(60):
        clock.advance(seconds=1)
        reporting.report_start(claim := engine.claim(*engine.tick()))
        engine.report(claim)
    assert [check_in["status"] for check_in in sent("check_in")] == ["ok"] * 3


def test_skipped_slots_and_pauses_are_not_missed(clock, sent):
    engine.define(schedule="*/15 * * * *", alerts=MONITORED)
    clock.set("00:15"), engine.claim(*engine.tick())
    clock.set("00:30"), engine.tick()
    operations.pause("job", actor="test"), operations.resume("job", actor="test")
    told = [(item["status"], item["monitor_config"]["schedule"]["value"]) for item in sent("check_in")]
    assert told == [("ok", "*/15 * * * *"), ("ok", 10), ("ok", "*/15 * * * *")]


def test_a_job_that_is_paused_during_its_first_run_is_not_missed(clock, sent):
    engine.define(schedule="0 1 * * *", alerts=MONITORED)
    clock.set("01:00")
    reporting.report_start(claim := engine.claim(*engine.tick()))
    operations.pause("job", actor="test"), engine.report(claim)
    assert sent("check_in")[-1]["monitor_config"] == monitors.IDLE


def test_what_a_body_sends_itself_has_no_variables_or_secrets(clock, sent):
    (client := sentry_sdk.get_client()).options["attach_stacktrace"] = True
    engine.define()
    run = ActiveRun(engine.claim(operations.run_now("job", actor="test"))).run
    run.mask.add(password := "-".join(["planted", "secret"]))
    # As in a process that has only executed parts of runs.
    processors = sentry_sdk.scope.global_event_processors
    processors[:] = [each for each in processors if each.__module__ != install_event_filter.__module__]
    install_event_filter.cache_clear()
    Celery(set_as_current=False).task(database.alias, name="part", shared=False).apply()

    def body():
        held = password
        with sentry_sdk.new_scope() as scope:
            scope.set_client(client)
            sentry_sdk.capture_message(f"trying {held}", extras={"error": OSError(held)})

    with capturing(run):
        body()
        (thread := Thread(target=body)).start()
        thread.join()

    assert [event["message"] for event in sent("event")] == ["trying ********"] * 2
    assert password not in str(sent("event"))


def test_a_channels_url_leaves_no_breadcrumb(sent, options):
    with HttpReceiver() as hook:
        options(ALERT_URLS=f"{hook.url}/planted-secret")
        assert channels.configured()[0].service.send(channels.TEST_MESSAGE) == ""
    sentry_sdk.capture_message("the host's own")
    assert "planted-secret" not in str(sent("event")[0].get("breadcrumbs"))


def test_similar_names_get_different_slugs():
    slugs = [monitors.slug_of(name) for name in ("shop-poll", "shop.poll", "Shop poll", "报表", "x" * 99, "7")]
    assert len(set(slugs)) == 6
    assert all(slug.isascii() and len(slug) <= 50 and not slug.isdecimal() for slug in slugs)


def test_a_malformed_dsn_is_refused(monkeypatch):
    monkeypatch.setenv("SENTRY_DSN", "localhost/1")
    monkeypatch.setattr("steadybeat.tasks.sentry.client.dsn", dsn.__wrapped__)
    with pytest.raises(ConfigError, match="SENTRY_DSN is malformed"):
        check_dsn()


@pytest.mark.parametrize("status", [Status.FAILED, Status.CANCELLED])
def test_a_step_that_fails_its_workflow_is_one_event_and_has_no_monitor(clock, sent, options, status):
    options(ALERT_SENTRY_MONITOR="on")
    engine.define(schedule="0 3 * * *", executor=None, steps={"post": {"executor": "noop"}})
    engine.execute(engine.steps(engine.start_workflow(engine.run_now()))["post"], status, reason="boom")
    assert [event["tags"]["job"] for event in sent("event")] == ["job/post" if status is Status.FAILED else "job"]
    assert [(each["monitor_slug"], each["status"]) for each in sent("check_in")] == [("job", "error")]


def test_a_monitor_expects_nothing_during_a_hold(clock, sent):
    engine.define(schedule="*/15 * * * *", alerts=MONITORED)
    engine.tick_and_execute()
    holding.hold(actor="test"), holding.release(actor="test")
    told = [item["monitor_config"]["schedule"]["value"] for item in sent("check_in")]
    assert told == ["*/15 * * * *", 10, "*/15 * * * *"]

"""Alerts from real beats and workers to local HTTP, SMTP and Sentry servers."""

import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest
from django.apps import apps

from steadybeat.alerts import queries
from steadybeat.alerts.models import Alert, Delivery
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.ledger import operations
from steadybeat.ledger.jobs import saving
from steadybeat.ledger.models import EVERYTHING, Origin
from tests.projects import alert_bodies
from tests.support import engine
from tests.support.own_servers import OwnRedis
from tests.support.receivers import HttpReceiver, SentryReceiver, SmtpReceiver
from tests.support.waiting import wait_for

SECRET = "planted-9f3b71c2"
CARD = "4000-planted-0002"
OUTAGE_SECONDS = 20

HOST_MODULE = """
import os, sentry_sdk
sentry_sdk.init(os.environ["HOST_DSN"], release="the-host")
"""


@pytest.fixture
def hook(cluster):
    with HttpReceiver() as receiver:
        cluster.load(alert_bodies)
        cluster.env["STEADYBEAT_ALERT_URLS"] = f"hook={receiver.url}/{SECRET}-hook"
        cluster.env["STEADYBEAT_ALERT_GATHER_SECONDS"] = "0.2"
        yield receiver


@pytest.fixture
def sentry(cluster):
    with SentryReceiver() as receiver:
        cluster.env.update(SENTRY_DSN=receiver.dsn, STEADYBEAT_SECRET_PASSWORD=SECRET)
        yield receiver


def run_leaky_jobs():
    engine.define("leaky", "manual", "leaky", origin=Origin.FILE, settings={"password": "${secret:PASSWORD}"})
    engine.define("charge", "manual", "celery:alerts.charge", settings={"kwargs": {"card": CARD}})
    return [operations.run_now(name, actor="test") for name in ("leaky", "charge")]


def wait_until_delivered(deliveries):
    """An alert has no deliveries until it is routed."""
    wait_for(lambda: not (Alert.objects.exclude(due_at=None).exists() or deliveries.exists()))


def events_of(sentry, job):
    return [event for event in sentry.items("event") if event.get("tags", {}).get("job") == job]


def check_leaky_events(sentry, runs):
    for run, name, function in zip(runs, ("leaky", "charge"), ("do_execute", "charge"), strict=True):
        [event] = wait_for(lambda name=name: events_of(sentry, name))
        assert (event["tags"]["run"], event["fingerprint"]) == (str(run.id), ["steadybeat", name])
        assert event["exception"]["values"][-1]["stacktrace"]["frames"][-1]["function"] == function
    assert SECRET not in sentry.everything
    assert CARD not in sentry.everything


def test_one_alert_at_the_first_failure_and_one_at_the_eleventh_whatever_is_down(cluster, hook, sentry):
    with HttpReceiver() as flaky, SmtpReceiver() as mail:
        cluster.env["STEADYBEAT_ALERT_URLS"] += f" flaky={flaky.url}/{SECRET}-flaky mail={mail.url}"
        cluster.env.update(STEADYBEAT_ALERT_RECOVER_AFTER="1h", STEADYBEAT_ALERT_PLATFORM_SECONDS="600")
        flaky.status = 503
        for name, failures, section in [
            ("twenty-five", 25, {"sentry_monitor": True}),
            ("ten", 10, {}),
            ("off", 25, {"enabled": False}),
        ]:
            engine.define(name, "delay 0.05s", "fails-then-succeeds", settings={"failures": failures}, alerts=section)
        worker = cluster.start_worker("-l", "debug", wait=False)
        killed = cluster.start_beat(env={"STEADYBEAT_ALERT_GATHER_SECONDS": "600"})
        wait_for(Delivery.objects.exists)
        cluster.kill(killed)
        assert not hook.requests
        cluster.start_beat("-l", "debug")
        wait_for(lambda: flaky.refused)
        back_at = time.monotonic() + OUTAGE_SECONDS
        for name in ("twenty-five", "ten", "off"):
            cluster.wait_for_runs(name, status="succeeded")
            operations.pause(name, actor="test")

        expected = Counter(["[failed] twenty-five", "[failing] twenty-five", "[failed] ten"])
        wait_until_delivered(queries.undelivered(EVERYTHING).exclude(channel="flaky"))
        assert Counter(hook.titles) == Counter(mail.titles) == expected
        bodies = {payload["title"]: payload["message"] for payload in hook.payloads}
        assert "RuntimeError: failure 1\nFailures in a row: 1\n" in bodies["[failed] twenty-five"]
        assert "RuntimeError: failure 11\nFailures in a row: 11\n" in bodies["[failing] twenty-five"]
        assert f"steadybeat logs {engine.runs('ten')[0].id}" in bodies["[failed] ten"]
        assert "503" in cluster.command("alerts").stdout

        # To save time, the next steps run while the outage lasts.
        for name in ("twenty-five", "ten"):
            wait_for(lambda name=name: len(events_of(sentry, name)) == 10)
        # The second beat checks in only once the first has been silent for a lease.
        monitors = {"twenty-five", "steadybeat-beat"}
        wait_for(lambda: {item["monitor_slug"] for item in sentry.items("check_in")} == monitors)
        check_leaky_events(sentry, run_leaky_jobs())
        engine.define("slow", "manual", "probe", settings={"gate": "never"}, timeout="0.2s", cancel_grace="0.2s")
        operations.run_now("slow", actor="test")
        [timed_out] = wait_for(lambda: events_of(sentry, "slow"))
        assert timed_out["exception"]["values"][-1]["value"] == "timed out after 0.2s"
        assert worker.poll() is None
        engine.define("killed", "manual", "probe", settings={"gate": "never"})
        operations.run_now("killed", actor="test")
        wait_for(lambda: cluster.witnessed(job="killed"))
        cluster.kill(worker)
        [lost] = wait_for(lambda: events_of(sentry, "killed"), interval=0.5)
        assert (lost["tags"]["status"], queries.alerts(EVERYTHING, engine.job("killed")).get().rule) == (
            "lost",
            "failed",
        )
        wait_for(lambda: time.monotonic() > back_at)
        flaky.status = 200
        wait_until_delivered(queries.undelivered(EVERYTHING))

    received = "\n".join(f"{payload['title']}\n{payload['message']}" for payload in flaky.payloads)
    titles = [*expected, "[failed] leaky", "[failed] slow", "[failed] killed"]
    assert [received.count(title) for title in titles] == [1] * 6
    rows = [list(model.objects.values()) for model in apps.get_app_config("steadybeat").get_models()]
    assert "******** was refused" in received
    for text in (cluster.logs(), rows, hook.payloads, received, [str(item) for item in mail.mails], sentry.everything):
        assert SECRET not in str(text)


@pytest.mark.stacks("redis")
def test_500_failures_are_a_few_messages_and_a_hosts_sentry_client_leaks_nothing(cluster, hook, sentry):
    del cluster.env["STEADYBEAT_ALERT_GATHER_SECONDS"]
    (cluster.folder / "host.py").write_text(HOST_MODULE)
    cluster.env.update(HOST_DSN=sentry.dsn, STEADYBEAT_MODULES=f"host,{cluster.env['STEADYBEAT_MODULES']}")
    cluster.env["STEADYBEAT_ALERT_DIGEST_SECONDS"] = "4"  # A shorter interval only makes the bound harder to keep.
    cluster.start()
    definition = {"schedule": "delay 1h", "executor": "probe", "settings": {"fail": True}}
    runs = run_leaky_jobs()
    check_leaky_events(sentry, runs)
    assert [event["release"] for event in sentry.items("event")] == ["the-host"] * 2
    wait_for(lambda: len(hook.titles) == 2)

    specs = [parse_job(definition | {"name": f"job{number}"}) for number in range(500)]
    saving.save_jobs(specs, origin=Origin.CONSOLE, actor="test")
    wait_for(lambda: queries.incidents(EVERYTHING).count() == 502, timeout=120, interval=0.25)
    wait_for(lambda: Delivery.objects.filter(state="sent").count() == 502, timeout=120, interval=0.25)
    assert hook.titles[2].startswith("[digest]")
    assert len(hook.titles[2:]) <= 5


def test_the_platform_alerts_on_its_own_outages(cluster, hook, db):
    def wait_for_alerts(*titles):
        wait_for(lambda: set(titles) <= set(hook.titles))

    with OwnRedis() as broker:
        cluster.env.update(
            STEADYBEAT_BROKER_URL=broker.url,
            STEADYBEAT_ALERT_PLATFORM_SECONDS="4",
            STEADYBEAT_ALERT_RECOVER_AFTER="0",
            STEADYBEAT_ALERT_DIGEST_SECONDS="0",
        )
        beat = cluster.start_beat()
        broker.kill()
        wait_for_alerts("[no-worker] workers", "[broker-down] broker")
        broker.start()
        cluster.start_worker(concurrency=1)
        wait_for_alerts("[recovered] workers", "[recovered] broker")

        # To the processes, a lock that is never released is a frozen database.
        with closing(sqlite3.connect(db.removeprefix("sqlite:///"), timeout=30)) as freezer:
            freezer.execute("BEGIN IMMEDIATE")
            wait_for_alerts("[database-down] database")
        wait_for_alerts("[recovered] database")

        beat.terminate()
        wait_for_alerts("[no-beat] beat")
    assert len(hook.titles) == 7


def test_a_bad_url_stops_start_up(cluster):
    cluster.env["STEADYBEAT_ALERT_URLS"] = f"slak://{SECRET}"
    for process in (cluster.start_beat(wait=False), cluster.start_worker(wait=False)):
        assert process.wait(60) != 0
        assert 'entry 1 ("slak"): Apprise has no service slak://' in process.log_path.read_text()
    assert SECRET not in cluster.logs()


def test_a_bad_url_stops_up(cluster):
    up = cluster.spawn("-m", "steadybeat", "up", env={"STEADYBEAT_ALERT_URLS": "slak://token"})
    wait_for(lambda: up.poll() is not None or "Started beat" in up.log_path.read_text())
    assert up.poll() == 1
    assert "no service slak://" in up.log_path.read_text()

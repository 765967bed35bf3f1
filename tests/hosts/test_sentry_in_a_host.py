"""What a host's own Sentry client sends, under the stock scheduler and under Steadybeat."""

from collections import defaultdict
from contextlib import contextmanager
from datetime import timedelta

from django_celery_beat.models import PeriodicTask

from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Origin
from tests.projects import alert_bodies
from tests.support import engine, periodic
from tests.support.cluster import Cluster
from tests.support.receivers import SentryReceiver
from tests.support.waiting import wait_for

HOST = "tests.hosts.sentry_host"
SECRET = "planted-9f3b71c2"
ENTRIES = ("entry on crontab", "entry-on-interval")
CHECK_INS = 15


def create_rows(**fields):
    def create(name, task, schedule, **more):
        periodic.create(name, task=f"host.{task}", **schedule, **fields, **more)

    # A range, since the stock scheduler loads a row with one hour only near that hour.
    create("Row on crontab", "work", periodic.cron("*/30 3-4 1-15 * mon-fri", "Asia/Tokyo"))
    create("row-on-interval", "work", periodic.every(90, "minutes"))
    create("unwatched-row", "work", periodic.every(1, "days"))
    create("charge", "charge", periodic.every(1, "days"), args='["4000"]')
    create("expected", "expected", periodic.every(1, "days"))
    create("flaky", "flaky", periodic.every(1, "days"))


@contextmanager
def running_host(folder, db, guests, scheduler):
    folder.mkdir()
    host = Cluster(folder, db, "redis")
    with SentryReceiver() as sentry:
        host.env |= {"DJANGO_SETTINGS_MODULE": HOST, "GUESTS": guests, "HOST_DSN": sentry.dsn}
        host.env |= {"HOST_DATABASE": db.removeprefix("sqlite://"), "STEADYBEAT_SECRET_PASSWORD": SECRET}
        host.load(alert_bodies)
        try:
            host.start_worker(app=HOST, concurrency=1, wait=False)
            host.start_beat("--scheduler", scheduler, app=HOST, wait=False)
            yield host, sentry
        finally:
            host.close()
            print(host.logs()[-20_000:])


def sent_for_one_round(sentry):
    wait_for(lambda: len(sentry.items("check_in")) >= CHECK_INS and len(sentry.items("event")) >= 2)
    by_id = defaultdict(list)
    for item in sentry.items("check_in"):
        by_id[item["check_in_id"]].append(item)
    monitors = [
        (
            {item["monitor_slug"] for item in items}.pop(),
            sorted((item["status"], item["duration"] is not None, str(item["monitor_config"])) for item in items),
            len({item["contexts"]["trace"]["trace_id"] for item in items}),
        )
        for items in by_id.values()
    ]
    traces = {item["contexts"]["trace"]["trace_id"] for item in sentry.items("check_in")}
    return sorted(monitors), len(traces), [essentials_of(event) for event in sentry.items("event")]


def essentials_of(event):
    errors = event.get("exception", {}).get("values", [])
    return {
        **{key: event.get(key) for key in ("message", "level", "fingerprint", "transaction")},
        "tags": event["tags"] | {"celery_task_id": ""},
        "task": event["extra"]["celery-job"],
        "contexts": sorted(event["contexts"]),
        "errors": [(error["type"], error["mechanism"]) for error in errors],
        "frames": [
            (frame["function"], sorted(frame["vars"])) for error in errors for frame in error["stacktrace"]["frames"]
        ],
        "breadcrumbs": [crumb.get("message") for crumb in event["breadcrumbs"]["values"]],
    }


def events_of(sentry, job):
    return [event for event in sentry.items("event") if event.get("tags", {}).get("job") == job]


def test_a_hosts_check_ins_and_events_are_those_of_the_stock_scheduler(db, tmp_path):
    long_ago = database.now() - timedelta(days=60)
    create_rows(last_run_at=long_ago)
    for name in ENTRIES:
        periodic.create(name, last_run_at=long_ago, **periodic.every(1))
    with running_host(tmp_path / "stock", db, "", "django") as (_, sentry):
        under_stock = sent_for_one_round(sentry)
    assert len(under_stock[0]) == 7

    PeriodicTask.objects.all().delete()
    create_rows()
    with running_host(tmp_path / "ours", db, "steadybeat", "steadybeat") as (_, sentry):
        waiting = Job.objects.filter(deleted=False, next_run_at__isnull=False)
        wait_for(lambda: waiting.count() == 8)
        waiting.update(next_run_at=database.now())
        for ours, stocks in zip(sent_for_one_round(sentry), under_stock, strict=True):
            assert ours == stocks

        # Past our own allowance. As under the stock scheduler, a run by hand does not check in.
        for _ in range(12):
            operations.run_now("charge", actor="test")
        wait_for(lambda: len(events_of(sentry, "the host's own tag")) == 2 * 13)

        # What the host's client cannot see is ours to report, without the secrets.
        engine.define("leaky", "manual", "leaky", origin=Origin.FILE, settings={"password": "${secret:PASSWORD}"})
        engine.define("die", "manual", "celery:host.die")
        for name in ("leaky", "die"):
            operations.run_now(name, actor="test")
            [event] = wait_for(lambda name=name: events_of(sentry, name))
            assert event["fingerprint"] == ["steadybeat", name]
        assert SECRET not in sentry.everything
        assert not events_of(sentry, "charge") + events_of(sentry, "expected")
        assert len(sentry.items("check_in")) == CHECK_INS

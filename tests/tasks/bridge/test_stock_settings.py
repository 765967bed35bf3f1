"""Celery's settings, zones and serializers have the effect on a schedule that they have under the stock schedulers."""

import pickle
from collections import OrderedDict
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

import dateutil.tz
import pytest
from celery import Celery, _state, beat
from celery.schedules import crontab
from django.test import override_settings
from django_celery_beat.schedulers import ModelEntry
from kombu import serialization
from kombu.utils.json import dumps, loads

from steadybeat.ledger.bridge import policies
from steadybeat.tasks.bridge import beat_schedule, checks
from tests.support import engine, periodic
from tests.support.clock import at
from tests.support.periodic import start_beat

TOKYO = ZoneInfo("Asia/Tokyo")


class InTokyo(crontab):
    tz = TOKYO

    def now(self):
        return datetime.now(TOKYO)


class OnlyItsZone(crontab):
    tz = TOKYO


class Unnamed(tzinfo):
    def utcoffset(self, instant):
        return instant and instant.replace(tzinfo=ZoneInfo("Europe/Berlin")).utcoffset()

    def fromutc(self, instant):
        return instant.replace(tzinfo=UTC).astimezone(ZoneInfo("Europe/Berlin")).replace(tzinfo=self)

    def dst(self, instant):
        return None


@pytest.fixture
def app(clock, monkeypatch):
    monkeypatch.setattr(_state._tls, "current_app", _state._tls.current_app)
    app = Celery("host", backend="cache+memory://", fixups=[])
    app.conf.update(beat_schedule={}, timezone="UTC")
    return app


def next_under_stock(app, schedule):
    entry = beat.ScheduleEntry("job", "shop.bill", schedule=schedule, app=app)
    return datetime.now(UTC) + entry.schedule.remaining_estimate(entry.last_run_at)


@pytest.mark.parametrize(
    ("settings", "kind", "options"),
    [
        ({}, InTokyo, {}),
        ({}, OnlyItsZone, {}),
        ({}, crontab, {"nowfun": lambda: datetime.now(TOKYO)}),
        ({"timezone": timezone(timedelta(hours=9))}, crontab, {}),
        ({"timezone": timezone(timedelta(hours=5, minutes=30))}, crontab, {}),
        ({"timezone": timezone(-timedelta(hours=3, minutes=30))}, crontab, {}),
        ({"timezone": dateutil.tz.gettz("America/New_York")}, crontab, {}),
        ({"timezone": Unnamed()}, crontab, {}),
        ({"timezone": None, "enable_utc": False}, crontab, {}),
        ({"timezone": "Asia/Tokyo", "enable_utc": False}, crontab, {}),
    ],
)
def test_crontab_entry_fires_when_celery_would_fire_it(app, clock, settings, kind, options):
    app.conf.update(settings)
    clock.set(datetime.now(UTC))
    # In half a year, so that a zone's summer time counts too.
    when = {"minute": 7, "hour": 9, "day_of_month": 15, "month_of_year": (clock.now.month + 5) % 12 + 1}
    start_beat(app, job={"schedule": kind(**when, **options)}, plain={"schedule": 60})
    assert (engine.job().problem, engine.job("plain").problem) == ("", "")
    assert abs(engine.job().next_run_at - next_under_stock(app, kind(**when, **options))) < timedelta(seconds=30)
    assert pickle.loads(pickle.dumps(engine.job().zone)).key == engine.job().timezone


def test_entry_whose_clock_is_shifted_is_flagged(app):
    start_beat(app, job={"schedule": crontab(nowfun=lambda: datetime.now(UTC) - timedelta(hours=2))})
    assert "nowfun" in engine.job().problem


def test_entry_with_a_row_has_the_zone_of_its_class(app):
    entry = {"task": "shop.bill", "schedule": OnlyItsZone(0, 12)}
    ModelEntry.from_entry("job", app=app, **entry)
    start_beat(app, job=entry)
    assert engine.job().next_run_at == at("03:00")


@override_settings(DJANGO_CELERY_BEAT_TZ_AWARE=False)
@pytest.mark.every_database
def test_rows_follow_the_zone_of_celery_if_they_are_not_zone_aware(app):
    periodic.switch()
    periodic.create(**periodic.cron("0 12 * * *", "America/Chicago"))
    assert engine.job().next_run_at == at("12:00")
    Celery("host", fixups=[]).conf.timezone = timezone(timedelta(hours=9))
    periodic.reconcile()
    assert engine.job().next_run_at == at("03:00")
    assert periodic.reconcile() == 0


def test_crontab_that_is_later_than_the_starting_deadline_does_not_run(app, clock):
    app.conf.beat_cron_starting_deadline = 5
    clock.set("00:01")
    for name in "row", "catching up":
        periodic.create(name, **periodic.cron("0 * * * *"))
    periodic.create("interval", **periodic.every(1, "hours"))
    policies.set_policies("catching up", {"misfire": "all"}, actor="me")
    engine.define("own", "celery 0 * * * *")
    start_beat(app, entry={"schedule": crontab(0)})
    for time in "01:00:04", "02:00:24", "05:00:04":
        clock.set(time)
        engine.tick_and_execute()
    assert engine.statuses("row") == engine.statuses("entry") == ["succeeded", "missed", "missed", "succeeded"]
    assert "beat_cron_starting_deadline" in engine.runs("row")[1].reason
    assert (
        engine.statuses("interval")[0] == engine.statuses("own")[1] == engine.statuses("catching up")[1] == "succeeded"
    )

    app.conf.beat_cron_starting_deadline = None
    start_beat(app)
    clock.set("06:30")
    engine.tick_and_execute()
    assert engine.statuses("row")[-1] == "succeeded"


ODD = {"keys": {7: "x", (1, 2): None}, "tuple": (1, (2,)), "set": {3, 1}, "bytes": b"\xff", "tag": {"__type__": 1}}


def bill(*args, **kwargs):
    pass


def as_received(value, serializer):
    content_type, encoding, body = serialization.dumps(value, serializer)
    return serialization.loads(body, content_type, encoding, accept=[content_type])


@pytest.mark.parametrize("chosen_by", ["app", "task", "entry"])
@pytest.mark.parametrize(
    ("serializer", "kwargs"),
    [
        ("pickle", ODD | {"price": Decimal("1.50"), "at": at("01:00")}),
        ("yaml", {"keys": {7: "x"}, "set": {1}, "bytes": b"\xff"}),
        ("json", {"keys": {7: "x"}, "tuple": (1,), "ordered": OrderedDict(a=1)}),
    ],
)
def test_arguments_of_an_entry_arrive_as_from_the_default_scheduler(app, chosen_by, serializer, kwargs):
    app.conf.task_serializer = serializer if chosen_by == "app" else "json"
    app.task(name="shop.bill", shared=False, **({"serializer": serializer} if chosen_by == "task" else {}))(bill)
    options = {"serializer": serializer} if chosen_by == "entry" else {}
    start_beat(app, job={"schedule": 60, "args": (kwargs,), "kwargs": kwargs, "options": options})
    sent = loads(dumps(engine.job().settings))
    assert as_received([sent["args"], sent["kwargs"]], serializer) == as_received([[kwargs], kwargs], serializer)


def test_argument_that_would_arrive_changed_is_flagged(app):
    app.conf.task_serializer = "pickle"
    values = {"OrderedDict": OrderedDict(a=1), "timedelta": timedelta(1), "datetime": datetime.now(TOKYO)}
    start_beat(app, **{name: {"schedule": 60, "args": [value]} for name, value in values.items()})
    assert all(name in engine.job(name).problem for name in values)


@pytest.mark.parametrize("has_a_row", [True, False])
def test_arguments_pass_through_json_where_the_database_scheduler_did_that(app, has_a_row):
    entry = {"task": "shop.bill", "schedule": 60, "args": [OrderedDict({7: (1,)})]}
    app.conf.task_serializer = "pickle"
    if has_a_row:
        ModelEntry.from_entry("job", app=app, **entry)
    else:
        app.conf.beat_scheduler = "django"
    start_beat(app, job=entry)
    assert engine.job().settings["args"] == [{"7": [1]}]
    assert [problem for *_, problem in checks._definitions(app, beat_schedule.read(app)) if problem] == []

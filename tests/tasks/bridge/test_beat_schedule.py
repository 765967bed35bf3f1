"""Entries of `app.conf.beat_schedule`, with and without a row of the same name."""

from datetime import timedelta

import pytest
from celery import Celery
from celery.beat import BeatLazyFunc
from celery.schedules import crontab, schedule
from django_celery_beat.models import PeriodicTask
from django_celery_beat.schedulers import ModelEntry
from kombu import Queue

from steadybeat.ledger import nodes
from steadybeat.ledger.bridge import entry_jobs, handover
from steadybeat.ledger.models import Job, Origin
from steadybeat.tasks.bridge import beat_schedule
from tests.support import engine, periodic
from tests.support.clock import at
from tests.support.periodic import start_beat


class OnlyWhenItRains(schedule):
    def is_due(self, last_run_at):
        return False, 60


@pytest.fixture
def app(clock):
    clock.set("10:20")
    app = Celery("host", set_as_current=False, backend="cache+memory://", fixups=[])
    app.conf.update(timezone="Asia/Kolkata", beat_schedule={})
    return app


def test_entries_keep_their_schedules_and_options(app):
    options = {"expires": 90, "time_limit": 5, "queue": Queue("q"), "eta": at("12:00"), "countdown": None}
    app.add_periodic_task(30, app.signature("shop.bill", ["x" * 300]))
    start_beat(
        app,
        half={"schedule": 0.5, "args": (at("01:00"),), "options": options},
        listed={"schedule": crontab(minute=[0, 30], hour=range(16, 18))},
        hourly={"schedule": timedelta(minutes=90), "relative": True},
        daily={"schedule": timedelta(days=1), "relative": True},
    )
    half = engine.job("half")
    assert (half.schedule, half.policy.expires, half.policy.overlap) == ("every 0.5s", timedelta(seconds=90), "allow")
    kept = {"time_limit": 5, "queue": "q", "eta": "2026-06-01T12:00:00+00:00"}
    assert half.settings["options"] == kept | {"headers": {"periodic_task_name": "half"}}
    assert half.settings["args"][0]["__type__"] == "datetime"
    next_runs = [engine.job(name).next_run_at for name in ("listed", "hourly", "daily")]
    assert next_runs == [at("10:30"), at("10:30"), at("18:30")]
    assert Job.objects.get(name__startswith="shop.bill(").next_run_at == at("10:20:30")
    assert not PeriodicTask.objects.exists()


def test_entry_that_no_job_can_express_is_flagged_with_the_cause(app):
    faulty = {
        "OnlyWhenItRains": {"schedule": OnlyWhenItRains(60)},
        "BeatLazyFunc": {"schedule": 60, "kwargs": {"now": BeatLazyFunc(list)}},
        "JSON": {"schedule": 60, "options": {"link": object()}},
        "shorter than": {"schedule": 0.01},
    }
    start_beat(app, **faulty, good={"schedule": 60})
    for cause in faulty:
        assert cause in engine.job(cause).problem
    assert [job.name for job in Job.objects.exclude(next_run_at=None)] == ["good"]


def test_backend_that_does_not_expire_results_itself_is_cleaned_up(app):
    assert beat_schedule.read(app) == {}
    host = Celery("host", set_as_current=False, backend="django-db", fixups=[])
    host.conf.beat_schedule = {}
    start_beat(host)
    assert engine.job("celery.backend_cleanup").next_run_at == at("2026-06-02 04:00")
    assert beat_schedule.read(Celery("steadybeat", set_as_current=False, backend="django-db", fixups=[])) == {}


@pytest.mark.every_database
def test_entry_that_the_stock_scheduler_copied_is_one_job_with_all_its_options(app):
    entry = {"task": "shop.bill", "schedule": 0.5, "options": {"time_limit": 5, "expires": 9, "queue": "q"}}
    for name in "job", "off":
        ModelEntry.from_entry(name, app=app, **entry)
    periodic.edit("off", enabled=False)
    start_beat(app, job=entry, off=entry)
    assert {job.name: job.state() for job in Job.objects.all()} == {"job": "active", "off": "disabled"}
    job = engine.job()
    assert (job.origin, job.schedule, job.policy.expires) == (Origin.BRIDGE, "every 0.5s", timedelta(seconds=9))
    assert job.settings["options"] == {"time_limit": 5, "queue": "q", "headers": {"periodic_task_name": "job"}}


@pytest.mark.parametrize("stock_has_rows", [True, False])
def test_entry_does_not_catch_up_on_the_time_under_another_scheduler(app, clock, stock_has_rows):
    entry = {"task": "shop.bill", "schedule": crontab(minute=0, app=app)}
    node = start_beat(app, job=entry)
    clock.set("10:30")
    engine.tick_and_execute()
    nodes.report_stopped(node)
    if stock_has_rows:
        ModelEntry.from_entry("job", app=app, **entry)
        handover.hand_back(stock_is_alive=True)
        periodic.update(last_run_at=at("14:30"))
    else:
        assert entry_jobs.hand_back()
    clock.set("15:00")
    start_beat(app)
    assert (engine.tick(), engine.statuses(), Job.objects.get().next_run_at) == ([], ["succeeded"], at("15:30"))

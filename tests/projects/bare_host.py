"""A host project in one module: settings, Celery app and a task. It writes down its own configuration."""

import json
import logging
import os
from pathlib import Path

import sentry_sdk
from celery import Celery, current_app, signals

FOLDER = Path(os.environ["TEST_FOLDER"])
guests = os.environ["GUESTS"].split()

SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", *guests]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": str(FOLDER / "host.sqlite3")}}
LOGGING = {"version": 1, "disable_existing_loggers": False, "loggers": {"host": {"level": "ERROR"}}}

sentry_sdk.init(release="host", default_integrations=False)
app = Celery("host", broker=os.environ["STEADYBEAT_BROKER_URL"])
app.conf.task_default_queue = os.environ["STEADYBEAT_QUEUE"]
app.conf.beat_schedule = {"look": {"task": "look", "schedule": 0.5}}


@app.task(name="look")
def look():
    write_down("task")


@signals.after_task_publish.connect
def _in_beat(**_):
    write_down("beat")


@signals.worker_ready.connect
def _in_worker(**_):
    write_down("worker")


def write_down(where):
    from django.conf import settings
    from django.contrib import admin

    loggers = {name: logging.getLogger(name) for name in ("", "host", "celery", "celery.task", "django", "kombu")}
    client = sentry_sdk.get_client()
    seen = {
        "celery": {key: repr(app.conf[key]) for key in app.conf if key not in ("include", "deprecated_settings")},
        "current app": current_app.main,
        "django": {key: repr(getattr(settings, key)) for key in dir(settings) if key.isupper() and "APPS" not in key},
        "logging": {
            name: [each.level, each.propagate, [(type(h).__name__, h.level, len(h.filters)) for h in each.handlers]]
            for name, each in loggers.items()
        },
        "sentry": [{key: repr(value) for key, value in client.options.items()}, sorted(client.integrations)],
        "admin": [len(admin.sites.all_sites), admin.sites.AdminSite.site_header, admin.sites.AdminSite.index_template],
    }
    path = FOLDER / f"{where}-{len(guests)}.json"
    path.with_suffix(".new").write_text(json.dumps(seen, default=str))
    path.with_suffix(".new").replace(path)

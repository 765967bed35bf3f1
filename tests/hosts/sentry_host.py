"""A host project in one module, with a Sentry client of its own that monitors the tasks of beat."""

import logging
import os

import sentry_sdk
from celery import Celery, signals
from celery.schedules import crontab
from sentry_sdk.integrations.celery import CeleryIntegration

SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_celery_beat"]
INSTALLED_APPS += os.environ["GUESTS"].split()
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["HOST_DATABASE"]}}
TIME_ZONE = "Europe/Berlin"

app = Celery("host", broker=os.environ["STEADYBEAT_BROKER_URL"])
app.conf.update(task_default_queue=os.environ["STEADYBEAT_QUEUE"], timezone=TIME_ZONE, result_expires=None)
app.conf.beat_schedule = {
    "entry on crontab": {"task": "host.work", "schedule": crontab(30, 4, "Mon-Fri")},
    "entry-on-interval": {"task": "host.work", "schedule": 7200},
}


@signals.beat_init.connect
@signals.celeryd_init.connect
def _start_sentry(**_):
    celery = CeleryIntegration(monitor_beat_tasks=True, exclude_beat_tasks=["unwatched-.*"])
    sentry_sdk.init(os.environ["HOST_DSN"], integrations=[celery])


@app.task(name="host.work")
def work(): ...


@app.task(name="host.charge")
def charge(card):
    sentry_sdk.set_tag("job", "the host's own tag")
    logging.getLogger("host").warning("charging")
    sentry_sdk.capture_message("about to fail")
    raise ValueError("declined")


@app.task(name="host.expected", throws=(KeyError,))
def expected():
    raise KeyError("no such customer")


@app.task(name="host.flaky", bind=True)
def flaky(task):
    if not task.request.retries:
        raise task.retry(exc=OSError("later"), countdown=0)


@app.task(name="host.die")
def die():
    os._exit(1)

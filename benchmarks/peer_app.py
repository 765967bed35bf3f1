"""A Celery project without Steadybeat, tuned as the peers' own docs advise. It is its own settings module."""

import os

from celery import Celery
from environ import Env

os.environ["DJANGO_SETTINGS_MODULE"] = __name__
DATABASES = {"default": Env.db_url_config(os.environ["STEADYBEAT_DATABASE_URL"]) | {"CONN_MAX_AGE": None}}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_celery_beat", "django_celery_results"]
TIME_ZONE = "UTC"

app = Celery("peer", broker=os.environ["STEADYBEAT_BROKER_URL"], backend=os.environ.get("PEER_BACKEND"))
app.conf.update(
    task_default_queue=os.environ["STEADYBEAT_QUEUE"],
    task_track_started=True,
    result_expires=None,
    imports=["benchmarks.bodies"],
)
app.conf["CELERY_DB_REUSE_MAX"] = 10**9

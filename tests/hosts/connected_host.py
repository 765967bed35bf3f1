"""A host project in one module, whose driver, database entry and Celery settings come from `HOST`."""

import json
import logging.config
import os
import sys

import environ
from celery import Celery, signals
from kombu import Exchange, Queue

from tests.support.executors import pass_gate, witness

host = json.loads(os.environ["HOST"])
if host.get("driver") == "psycopg2":
    sys.modules["psycopg"] = None
if host.get("driver") == "pymysql":
    import pymysql

    pymysql.install_as_MySQLdb()

SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "steadybeat"]
DATABASES = {"default": environ.Env.db_url_config(os.environ["STEADYBEAT_DATABASE_URL"]) | host.get("database", {})}
LOGGING = {"version": 1, "disable_existing_loggers": True}
globals().update(host.get("django", {}))

app = Celery("host", broker=os.environ["STEADYBEAT_BROKER_URL"])
app.conf.update(task_default_queue=os.environ["STEADYBEAT_QUEUE"], beat_scheduler="steadybeat", **host["celery"])
if quorum_queues := host.get("quorum_queues"):
    topic, quorum = Exchange(quorum_queues[0], "topic"), {"x-queue-type": "quorum"}
    app.conf.task_queues = [Queue(name, topic, f"{name}.#", queue_arguments=quorum) for name in quorum_queues]
if app.conf.task_serializer == "auth":
    app.setup_security()

logger = logging.getLogger("host")


@signals.setup_logging.connect
def _configure_again(**_):
    logging.config.dictConfig(LOGGING)


@signals.worker_ready.connect
@signals.beat_init.connect
def _warn(sender, **_):
    logging.config.dictConfig(LOGGING)
    logging.getLogger("steadybeat.tasks.upkeep").warning("a warning in %s", type(sender).__name__)
    witness("ready", queues=sorted(app.amqp.queues), pools=list(_pools()))


@app.task(name="host.chore")
def chore(gate=""):
    witness("chore", is_disabled=logger.disabled)
    logging.getLogger("steadybeat.ledger.db.database").warning("a warning in a task")
    if gate:
        pass_gate(gate)


def _pools():
    from django.db import connection

    return getattr(connection, "_connection_pools", {})

"""A host project's Celery app, with Celery's default settings and tasks of its own."""

import os

from celery import Celery, signals

from tests.support.executors import pass_gate, witness

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "steadybeat.config.settings")
app = Celery("host", broker=os.environ["STEADYBEAT_BROKER_URL"])
app.conf.task_default_queue = os.environ["STEADYBEAT_QUEUE"]
app.conf.task_default_queue_type = os.environ.get("QUEUE_TYPE", "classic")
app.conf.beat_scheduler = "steadybeat"
app.conf.result_expires = None


def chore(label, gate=""):
    witness("chore", label=label)
    if gate:
        pass_gate(gate)


app.task(name="host.chore")(chore)
app.task(name="host.late", acks_late=True)(chore)
app.task(name="host.limited", rate_limit="5/s")(chore)


@signals.worker_ready.connect
def _ready(**_):
    witness("ready")

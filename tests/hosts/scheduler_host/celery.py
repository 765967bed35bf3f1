from celery import Celery, signals

from tests.support.executors import witness

app = Celery("host")
app.config_from_object("django.conf:settings", namespace="CELERY")


@app.task(name="host.note")
def note(label):
    pass


@signals.after_task_publish.connect
def _witness(body, headers, **_):
    witness("sent", label=body[0][0], by="steadybeat" if "steadybeat_task_id" in headers else "other")

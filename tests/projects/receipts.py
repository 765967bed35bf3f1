"""Has workers write down each message that they take."""

from celery.signals import task_received

from tests.support.executors import witness


@task_received.connect
def _write_down(request, **_):
    witness("received", id=request.id, task=request.type)

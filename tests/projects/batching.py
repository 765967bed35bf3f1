"""Has a worker put all runs that wait into one batch, however slow the machine is, and write down Celery's signals."""

import os
import time

from celery import Task, shared_task
from celery.backends.base import DisabledBackend
from celery.signals import task_postrun, task_prerun

from steadybeat.tasks.execution import batch, claiming_ahead
from steadybeat.tasks.worker.intake import batches
from steadybeat.tasks.worker.intake.dispatcher import Dispatcher
from tests.support.executors import witness

batches.SECONDS = int(os.environ.get("BATCH_SECONDS", "600"))
batches.Batches.size = property(lambda _: batches.MAX_FOLLOWERS, lambda *_: None)
Dispatcher._prefetches = lambda _: True
if os.environ.get("AS_IN_A_PROJECT"):
    batches.is_standalone = lambda: False

_fetch_a_batch = Dispatcher._fetch_a_batch
Dispatcher._fetch_a_batch = lambda self, queue: (witness("fetch"), _fetch_a_batch(self, queue))


@task_prerun.connect
def _before(task_id, **_):
    behind = batch._remaining and len(batch._remaining.tasks)
    witness("prerun", id=task_id, behind=behind, is_reserved=task_id in map(str, claiming_ahead._reserved))


@task_postrun.connect
def _after(task_id, kwargs, **_):
    witness("postrun", id=task_id)
    time.sleep(kwargs.get("seconds_after", 0))


@shared_task(name="batching.sleeping")
def sleeping(seconds=0, seconds_after=0):
    time.sleep(seconds)


@shared_task(name="batching.nice")
def nice(increment):
    return os.nice(increment)


class _DownBackend(DisabledBackend):
    def mark_as_revoked(self, *args, **kwargs):
        raise RuntimeError("the result backend is down")


class _WithoutBackend(Task):
    backend = property(lambda self: _DownBackend(self.app))


@shared_task(name="batching.without_backend", base=_WithoutBackend)
def without_backend():
    pass

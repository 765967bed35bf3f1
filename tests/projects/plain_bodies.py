"""Plain Celery tasks, written as a project without Steadybeat would have them."""

import logging
import os
import signal
import time

from celery import Task, shared_task

from tests.support.executors import pass_gate, witness
from tests.support.waiting import AMPLE_SECONDS


class Audited(Task):
    def before_start(self, task_id, args, kwargs):
        witness("before_start", task=self.name)

    def on_success(self, retval, task_id, args, kwargs):
        witness("on_success", task=self.name)


@shared_task(name="plain.audited", base=Audited, bind=True)
def audited(self, word, *, times):
    witness("start", task=self.name, id=self.request.id, tenant=self.request.get("tenant"))
    logging.getLogger("shop").info("repeating %s", word)
    return word * times


@shared_task(name="plain.failing")
def failing():
    raise KeyError("sku")


@shared_task(name="plain.retrying", bind=True, max_retries=2)
def retrying(self, countdown, carried=0):
    witness("start", task=self.name, id=self.request.id, countdown=countdown, carried=carried)
    if self.request.retries < 2:
        raise self.retry(args=[countdown, carried + 1], exc=ConnectionError("not yet"), countdown=countdown)
    return carried


@shared_task(name="plain.limited", rate_limit="6/m")
def limited():
    witness("start", task="plain.limited")


@shared_task(name="plain.hourly", rate_limit="1/h")
def hourly():
    witness("start", task="plain.hourly")


@shared_task(name="plain.overrunning", time_limit=AMPLE_SECONDS)
def overrunning():
    time.sleep(300)


@shared_task(name="plain.dying")
def dying():
    os.kill(os.getpid(), signal.SIGKILL)


@shared_task(name="plain.gated")
def gated(gate):
    witness("start", task="plain.gated", gate=gate)
    pass_gate(gate)


@shared_task(name="plain.acks_late", acks_late=True, reject_on_worker_lost=True)
def acks_late(gate):
    witness("start", task="plain.acks_late")
    pass_gate(gate)


@shared_task(name="plain.replacing", bind=True)
def replacing(self, first, **options):
    return self.replace(self.app.signature(first, **options) | failing.si())

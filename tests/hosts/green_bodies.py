"""Tasks and executors for a worker whose pool is gevent or eventlet."""

import asyncio
import logging
import threading
import time

from celery import shared_task

from steadybeat import Executor
from tests.support.executors import pass_gate, witness
from tests.support.waiting import AMPLE_SECONDS


@shared_task(name="green.waiting")
def waiting(gate):
    witness("start", task="waiting", gate=gate)
    logging.getLogger("shop").warning("waits for %s", gate)
    pass_gate(gate)
    print("has passed", gate)


@shared_task(name="green.computing")
def computing(seconds):
    """Gives no other greenlet a turn, like a driver that is not patched."""
    witness("start", task="computing")
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(1000))


@shared_task(name="green.overrunning", time_limit=AMPLE_SECONDS)
def overrunning():
    print("has begun")
    time.sleep(300)


class Awaiting(Executor):
    type = "awaiting"

    async def do_execute(self, run):
        witness("start", job=run.job_name)
        await asyncio.sleep(0.1)
        print("printed by", run.job_name)
        while not run.cancelled:
            await asyncio.sleep(0.05)


class Littering(Executor):
    type = "littering"

    def do_execute(self, run):
        def linger():
            try:
                time.sleep(300)
            finally:
                witness("thread has ended")

        threading.Thread(target=linger).start()
        time.sleep(300)

"""Steps that show what job code sees of its workflow."""

import asyncio
import uuid

from celery import shared_task

import steadybeat
from steadybeat import Executor


class Gives(Executor):
    type = "gives"

    def do_execute(self, run):
        return "x" * 300_000 if run.settings.get("huge") else run.settings.get("value")


class Reads(Executor):
    type = "reads"

    async def do_execute(self, run):
        return {"outputs": dict(run.outputs), "for": run.scheduled_for}


class Multiplies(Executor):
    """Each part fails once, after its checkpoint."""

    type = "multiplies"

    def do_execute(self, run):
        run.map(self.times, [1, 2])

    async def times(self, run, factor):
        first_attempt = await run.checkpoint("first", lambda: asyncio.sleep(0, run.attempt))
        if run.attempt == 1:
            raise ConnectionError("not yet")
        return run.outputs["seed"] * factor * first_attempt

    def reduce(self, run, results):
        return run.outputs["seed"] + sum(result.output for result in results)


@shared_task(bind=True, name="flows.retrying", ignore_result=True)
def retrying(self):
    run = steadybeat.current_run()
    key, _ = run.checkpoint("key", lambda: (run.idempotency_key, uuid.uuid4()))
    if not self.request.retries:
        raise self.retry(countdown=0)
    return [run.outputs["seed"], key == run.idempotency_key, run.attempt]


@shared_task(bind=True, name="flows.replacing")
def replacing(self):
    return self.replace(adds.s(100))


@shared_task(name="flows.adds")
def adds(number):
    return number + steadybeat.current_run().outputs["seed"]


@shared_task(name="flows.huge")
def huge():
    return "x" * 300_000

from django.db import transaction
from pydantic import BaseModel

import steadybeat
from steadybeat import Executor, RunContext, Scheduler
from tests.hosts.tested_host.models import Order


class Receipt(Executor):
    type = "receipt"

    class Settings(BaseModel):
        order: int
        then: int | None = None

    def do_execute(self, run: RunContext[Settings]):
        print("receipt", run.settings.order)
        if then := run.settings.then:
            with transaction.atomic(durable=True):
                transaction.on_commit(lambda: steadybeat.enqueue(Receipt, {"order": then}))
        return run.settings.order


def names():
    return sorted(Order.objects.values_list("name", flat=True))


async def count():
    steadybeat.run_job("shop.names")
    return await Order.objects.acount()


async def count_once(run):
    counted = await run.checkpoint("count", Order.objects.acount)
    await Order.objects.acreate(name=f"attempt {run.attempt}")
    return run.errored() if run.attempt == 1 else [counted, run.outputs["signoff"]["approved"]]


def create(name: str):
    Order.objects.create(name=name)


def flaky(run):
    if run.attempt < 3:
        raise ConnectionError("not yet")
    return run.attempt


class Shop(Scheduler):
    name = "shop"

    def configure(self):
        self.task("names").call(names).every_minute().alerts(channels=["only-in-production"])
        self.task("count").call(count).manual()
        self.task("create").call(create).manual().on_failure(lambda run: print("failed among", len(names())))
        self.task("flaky").call(flaky).manual().retry(attempts=3, delay="1h")
        self.task("limited").call(lambda: 1).manual().rate("2/m")

        flow = self.workflow("restock").manual()
        made = flow.step("create").call(create, name="tea")
        signoff = flow.approval("signoff", by="buyers").after(made).timeout("1h")
        flow.step("count").call(count_once).after(signoff).retry(attempts=2, delay="1d")

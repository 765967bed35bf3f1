"""Schedulers for real processes. RELEASE says which version of the code a process has."""

import asyncio
import os
import time

from celery import shared_task

from steadybeat import Scheduler, signals
from tests.support.executors import Probe, witness
from tests.support.waiting import AMPLE_SECONDS

RELEASE = os.environ.get("RELEASE", "")


def heard(step):
    return lambda run: witness("step", job=run.job_name, step=step)


@shared_task(name="declared.add")
def add(x, y):
    return x + y


async def later(run):
    await asyncio.sleep(0)
    return run.job_name


def fail():
    raise RuntimeError("boom")


class Calls(Scheduler):
    name = "calls"

    def configure(self):
        self.task("function").call(lambda run, word: word * run.attempt, "once")
        self.task("coroutine").call(later)
        self.task("executor").call(Probe, fail_attempts=1).retry(attempts=2, delay=0)
        self.task("celery").call(add, 1, y=2)
        self.task("sharded").call(lambda run: run.shard.parameter).shards(["eu", "us"])
        self.task("slow").call(time.sleep, 60).timeout(AMPLE_SECONDS)
        self.task("barred").call(heard("body")).before(fail)
        self.task("unwanted").call(heard("body")).when(lambda: False)
        self.task("unwanted-celery").call(add, 1, 2).when(lambda: False)
        for task in self.tasks:
            task.on_startup().after(fail).after(heard("after")).on_failure(heard("on_failure"))
            task.on_success(heard("on_success")).before(heard("before"))
        self.task("past").call(fail).once_at("2020-01-01")
        self.xtask("off").call(fail).every(1, "second")

    def on_startup(self):
        witness("life", step="on_startup")

    def on_shutdown(self):
        witness("life", step="on_shutdown")

    def on_success(self, run, output):
        heard("Scheduler.on_success")(run)

    def on_error(self, run, error):
        heard("Scheduler.on_error")(run)


class Rolling(Scheduler):
    name = "rolling"

    def configure(self):
        self.task("kept").call(dict).daily_at("01:00" if RELEASE == "old" else "02:00")
        self.task("paused").call(dict).every_hour()
        self.task(f"only-{RELEASE}").call(lambda: RELEASE).manual()

    def on_shutdown(self):
        witness("shutdown", release=RELEASE)


class Never(Scheduler):
    name = "never"

    def configure(self):
        self.task("close").call(dict).monthly_on(1).on_business_days()


if RELEASE:
    del Calls
else:
    del Rolling
    for name in ("before_any_task", "on_any_success", "on_any_error", "after_any_task"):
        getattr(signals, name).connect(heard(name))
    signals.scheduler_startup.connect(lambda: witness("life", step="scheduler_startup"))
    signals.scheduler_shutdown.connect(lambda: witness("life", step="scheduler_shutdown"))
if RELEASE != "faulty":
    del Never

"""The executors and tasks of the benchmarks. They do almost nothing, so that only the platform's cost is measured."""

from celery import shared_task

from steadybeat import Executor
from tests.support.executors import witness


class Timed(Executor):
    type = "timed"

    def do_execute(self, run):
        witness("ran", job=run.job_name, slot=run.scheduled_for.timestamp())


class Sum(Executor):
    type = "sum"

    def do_execute(self, run):
        run.map("numbers", range(run.settings["count"]))

    def numbers(self, run, item):
        return item

    def reduce(self, run, results):
        return sum(result.output for result in results)


@shared_task(name="bench.noop")
def noop(value=None):
    return value


@shared_task(name="bench.total")
def total(values):
    return sum(values)

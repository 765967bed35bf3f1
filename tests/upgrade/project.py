"""The code of the installation that is upgraded. It runs on the release too, so it uses only what that documents."""

import logging

from celery import shared_task

from steadybeat import Executor, Scheduler
from tests.support.executors import pass_gate, witness

TEXT = "Grüße, 世界 🎉 'single' \"double\" back\\slash 100%"
GATE = "upgraded"


class Step(Executor):
    type = "step"

    def do_execute(self, run):
        witness("start", job=run.job_name, run=run.id, key=run.idempotency_key)
        run.note(TEXT)
        logging.getLogger("shop").warning("zwei\nZeilen")
        run.progress(1, 2, "Hälfte")
        if run.settings.get("waits"):
            pass_gate(GATE)
        witness("end", job=run.job_name, run=run.id)
        if run.settings.get("fails"):
            raise ValueError(TEXT)
        return {"text": TEXT, "settings": dict(run.settings)}


class Pages(Executor):
    type = "pages"

    def do_execute(self, run):
        witness("start", job=run.job_name, run=run.id)
        run.map("pages", ["eins", "zwölf"])

    def pages(self, run, item):
        witness("part", job=run.job_name, item=item, attempt=run.attempt, key=run.idempotency_key)
        return item

    def reduce(self, run, results):
        return sorted(result.output for result in results)


@shared_task(name="shop.echo", bind=True)
def echo(self, text, waits=False, retries=False):
    witness("task", id=self.request.id, text=text)
    if waits:
        pass_gate(GATE)
    if retries and not self.request.retries:
        raise self.retry(args=["changed by the retry"], countdown=100)
    return text


class Shop(Scheduler):
    name = "shop"

    def configure(self):
        self.task("stündlich").call(Step).every(1, "hour")
        self.xtask("off").call(Step).every(1, "hour")

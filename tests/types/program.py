"""Only type-checked. Each mistake has an ignore comment, which strict mypy reports if there is no such error."""

from datetime import timedelta
from functools import partial
from typing import Any, assert_type

from celery import Task as CeleryTask
from celery import shared_task
from pydantic import BaseModel

from steadybeat import Executor, RunContext, Scheduler


class Crawl(Executor):
    type = "crawl"

    class Settings(BaseModel):
        site: str
        depth: int = 1

    def do_execute(self, run: RunContext[Settings]) -> None:
        assert_type(run.settings.depth, int)
        run.map(self.pages, range(run.settings.depth))
        run.map(self.links, ["/"])
        run.map("pages", [1])

        run.note(run.settings.sight)  # type: ignore
        run.map(self.pages, ["one"])  # type: ignore
        run.map(self.pagse, [1])  # type: ignore
        run.map(self.without_run, [1])  # type: ignore

    def pages(self, run: RunContext[Settings], page: int) -> None: ...

    async def links(self, run: RunContext, path: str) -> None:
        run.note(run.settings.anything)

    def without_run(self, page: int) -> None: ...


class Loose(Executor):
    type = "loose"

    def do_execute(self, run: RunContext) -> None: ...


def plain(region: str, days: int = 1) -> None: ...


async def run_first(run: RunContext, region: str) -> None: ...


def typed_run(run: RunContext[dict[str, int]], region: str) -> None: ...


def run_second(region: str, run: RunContext) -> None: ...


def run_by_keyword(region: str, *, run: RunContext) -> None: ...


@shared_task
def add(x: int, y: int) -> int:
    return x + y


@shared_task(bind=True)
def bound(self: "CeleryTask[[int], None]", x: int) -> None: ...


class Right(Scheduler):
    def configure(self) -> None:
        task = self.task("right")
        task.call(lambda: 1).call(lambda run: run.id).call(plain).manual()
        task.call(plain, "eu", days=2).call(partial(plain, days=2))
        task.call(run_first, "eu").call(run_first, region="eu").call(typed_run, "eu")
        task.call(run_second, "eu").call(run_second, region="eu").call(run_by_keyword, "eu")
        task.call(Crawl, site="a", depth=2).call(Crawl, Crawl.Settings(site="a")).call(Loose, anything=1)
        task.call(Crawl, {"depth": "${secret:DEPTH}"}).call(Crawl, settings={"site": "a"})
        task.call("crawl", site="a").call("crawl").call("celery:add", args=[1, 2])
        task.call(add, 1, y=2).call(add.s(1), 2).call(bound, 1)
        task.alerts(consecutive_failures=3, slow_after=timedelta(hours=1), remind_after="off", channels=["ops"])


class Wrong(Scheduler):
    def configure(self) -> None:
        task = self.task("wrong")
        task.call(plain, 1)  # type: ignore
        task.call(plain, "eu", dasy=2)  # type: ignore
        task.call(plain, days=2)  # type: ignore
        task.call(run_first, 1)  # type: ignore
        task.call(run_first, "eu", "us")  # type: ignore
        task.call(Crawl, sight="a")  # type: ignore
        task.call(Crawl, site="a", depth="deep")  # type: ignore
        task.call(add, 1, y="2")  # type: ignore
        task.call(bound, "1")  # type: ignore
        task.call(plain("eu"))  # type: ignore
        task.alerts(consecutive_failure=3)  # type: ignore
        task.alerts(consecutive_failures="three")  # type: ignore


class Flows(Scheduler):
    def configure(self) -> None:
        flow = self.workflow("close").daily_at("18:00").settings(region="eu").when(lambda: True)
        post = flow.step("post").call(plain, "eu").retry(attempts=3).poll("5m").timeout("1h")
        signoff = flow.approval("signoff", by="finance").after(post).timeout("8h")
        flow.step("unlock").after(signoff, "post", [post]).run_if("always").optional().call(plain)
        self.task("thank").after_job(flow)
        flow.step("a").call(plain, 1)  # type: ignore
        flow.step("b").daily_at("18:00")  # type: ignore
        flow.call(plain)  # type: ignore
        flow.shards(2)  # type: ignore
        flow.on_failure(plain)  # type: ignore

    def more(self) -> None:
        flow = self.workflow("more")
        flow.step("a").after(plain)  # type: ignore
        flow.step("b").run_if("sometimes")  # type: ignore
        flow.sleep("c", "1m").retry(attempts=2)  # type: ignore
        self.task("d").after_job(flow.step("e"))  # type: ignore


async def charge() -> int:
    return 1


async def checkpoints(run: RunContext) -> None:
    assert_type(run.checkpoint("plain", lambda: "text"), str)
    assert_type(await run.checkpoint("async", charge), int)
    assert_type(run.checkpoint("converted", timedelta), Any)
    run.checkpoint("called", 1)  # type: ignore
    run.outputs["step"] = 1  # type: ignore

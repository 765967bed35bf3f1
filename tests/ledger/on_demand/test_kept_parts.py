"""Running a mapped, sharded or broadcast run again, through the worker's own code."""

import pytest

from steadybeat import Executor
from steadybeat.executors.registry import registry
from steadybeat.ledger import nodes, operations, queries
from steadybeat.ledger.models import Node, NodeKind, Part, Run
from steadybeat.ledger.on_demand import kept_parts
from steadybeat.ledger.upkeep import reaping
from steadybeat.tasks.execution import parts as stored_parts
from tests.support import engine
from tests.support.inline_worker import work, worker  # noqa: F401
from tests.support.repeats import again, prune_all

pytestmark = pytest.mark.usefixtures("worker")


class Post(Executor):
    type = "post"
    calls = keys = broken = None

    def visit(self, run, name):
        self.calls.append(name)
        assert self.keys.setdefault(name, run.idempotency_key) == run.idempotency_key
        if name in self.broken:
            raise OSError(name)
        return name

    def do_execute(self, run):
        if run.shard:
            return self.visit(run, run.shard.parameter)
        run.map("tenant", ["a", "b", "c"])
        return self.visit(run, "body")

    def tenant(self, run, name):
        run.map("page", [f"{name}1", f"{name}2"] if run.settings.get("nested") else [])
        return self.visit(run, name)

    def page(self, run, name):
        return self.visit(run, name)


class Summed(Post):
    type = "summed"

    def reduce(self, run, results):
        self.visit(run, "reduce")
        return [result.output for result in results]


@pytest.fixture(autouse=True)
def executors(monkeypatch):
    monkeypatch.setattr(Post, "keys", {})
    monkeypatch.setattr(stored_parts, "BATCH", 2)
    monkeypatch.setattr(stored_parts, "PAGE", 2)
    monkeypatch.setattr(kept_parts, "CANCELS_AT_ONCE", 1)
    for executor in (Post, Summed):
        monkeypatch.setitem(registry.executors, executor.type, executor)


def calls(*, broken="", limit=1000):
    Post.calls = []
    Post.broken = broken.split()
    work(limit)
    return " ".join(Post.calls)


def fresh(run):
    return queries.get_run(run.id)


@pytest.mark.every_database
def test_only_the_parts_that_failed_run_again_at_any_depth_and_reduce_sees_all(clock):
    engine.define(executor="summed", settings={"nested": True})
    first = engine.run_now()
    calls(broken="b c2")
    clock.advance(days=1)
    prune_all(clock)
    before = list(Part.objects.order_by("id").values())
    second = again(first)
    assert sorted(calls().split()) == ["b", "b1", "b2", "c2", "reduce"]
    assert sorted(fresh(second).output) == ["a", "a1", "a2", "b", "b1", "b2", "c", "c1", "c2"]
    assert [tuple(level.values()) for level in fresh(second).levels] == [("tenant", 3, 3, 0), ("page", 6, 6, 0)]
    assert list(Part.objects.filter(run_id=first.id).order_by("id").values()) == before
    clock.advance(minutes=10)
    prune_all(clock)
    assert set(Part.objects.values_list("status", flat=True)) == {"failed"}
    assert again(second, everything=True).attempt == 3
    assert sorted(calls().split()) == sorted(Post.keys)


@pytest.mark.parametrize("is_swept", [False, True])
def test_a_cancelled_run_goes_on_with_its_unreleased_parts_and_its_bodys_output(clock, is_swept):
    engine.define(executor="post", parts={"concurrency": 1})
    first = engine.run_now()
    assert calls(limit=2) == "body a"
    operations.cancel(first.id, actor="test")
    reaping.reap()
    if is_swept:
        prune_all(clock)
    never_started = again(first)
    operations.cancel(never_started.id, actor="test")
    third = again(never_started)
    assert (calls(), fresh(third).status, fresh(third).output) == ("b c", "succeeded", "body")


def test_a_retry_repeats_every_part_unless_it_follows_again(clock):
    engine.define(executor="summed", retry={"attempts": 2, "delay": "0s"})
    engine.run_now()
    assert calls(broken="b c") == "body a b c reduce body a b c reduce"
    again(engine.runs()[-1])
    assert calls(broken="c") == "b c reduce c reduce"
    again(engine.runs()[-1])
    assert calls(broken="reduce") == "c reduce reduce"


def test_a_scheduled_run_repeats_only_the_shard_that_failed(clock):
    engine.define(schedule="@hourly", executor="post", shards=["eu", "us", "asia"])
    clock.set(engine.job().next_run_at.isoformat())
    [first] = engine.tick()
    calls(broken="us")
    second = again(first)
    assert (calls(), fresh(second).output) == ("us", ["eu", "us", "asia"])
    assert (second.scheduled_for, second.trigger) == (first.scheduled_for, "backfill")


def test_a_broadcast_goes_on_with_the_live_workers_where_it_has_not_succeeded(clock, monkeypatch):
    monkeypatch.setattr(nodes, "database_has_been_reachable", lambda now: True)
    engine.define(executor="post", broadcast=True)
    for name in ("done", "failed", "gone"):
        nodes.report_alive(Node(role=NodeKind.WORKER, name=name))
    first = engine.run_now()
    calls(broken="failed gone")
    Node.objects.filter(name="gone").update(name="new")
    second = again(first)
    assert calls() == "failed new"
    assert [each["worker"] for each in fresh(second).output] == ["done", "failed", "new"]


def test_a_mapped_step_repeats_its_failed_parts_unless_the_workflow_is_repeated_from_it(clock):
    engine.define(executor=None, steps={"post": {"executor": "summed"}})
    first = engine.run_now()
    calls(broken="b")
    second = again(first)
    assert calls(limit=1) == ""
    operations.cancel(second.id, actor="test")
    third = again(second)
    assert (calls(), fresh(third).output) == ("b reduce", {"post": ["a", "b", "c"]})
    again(third, from_step="post")
    assert calls() == "body a b c reduce"


def test_the_parts_outlast_pruning_while_another_attempt_needs_them(clock):
    engine.define(executor="post", keep_for="1h")
    first = engine.run_now()
    calls(broken="b")
    again(first)
    clock.advance(hours=2)
    prune_all(clock)
    assert calls() == "b"
    clock.advance(hours=2)
    prune_all(clock)
    assert not Run.objects.exists()
    assert not Part.objects.exists()

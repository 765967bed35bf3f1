"""Map and reduce, shards and broadcast."""

import os
import signal
from datetime import timedelta

import pytest

from steadybeat.ledger import operations
from steadybeat.ledger.models import Part
from tests.projects import bodies
from tests.support import engine
from tests.support.waiting import wait_for


def start(name, policy=None, executor="tree", **settings):
    engine.define(name, executor=executor, settings=settings, **policy or {})
    return operations.run_now(name, actor="test")


def counts(run):
    return {level["name"]: (level["total"], level["succeeded"], level["failed"]) for level in run.levels}


@pytest.mark.stacks("embedded", "redis", "rabbitmq", "mariadb")
def test_three_levels_finish_on_one_process(cluster):
    cluster.load(bodies)
    cluster.start(concurrency=1)
    retrying = {"parts": {"retry": {"attempts": 2, "delay": 0}}}
    runs = [
        start("whole", width=5),
        start("empty", width=0),
        start("partly", width=2, fail=[1, 0, 1]),
        start("retried", retrying, width=1, fail=[0, 0, 0], fail_attempts=1),
        start("aborted", width=3, fail_after_mapping=True),
        start("sharded", {"shards": ["eu", "us"]}, "whoami"),
        start("counted", {"shards": 3}, "whoami"),
    ]
    whole, empty, partly, retried, aborted, sharded, counted = map(cluster.wait_for_end, runs)

    assert (whole.status, whole.output) == ("succeeded", 20)
    assert counts(whole) == {"branches": (5, 5, 0), "twigs": (10, 10, 0), "leaves": (20, 20, 0)}
    assert len(cluster.witnessed("leaf", job="whole")) == 20
    assert (empty.status, empty.output, counts(empty)) == ("succeeded", 0, {"branches": (0, 0, 0)})
    assert (partly.status, partly.output) == ("failed", 7)
    assert partly.reason == "1 of 14 parts failed. Failed items: [1, 0, 1] (RuntimeError: a bad leaf)"
    assert counts(partly)["leaves"] == (8, 7, 1)
    assert "a bad leaf" in partly.error
    assert (retried.status, counts(retried)["leaves"]) == ("succeeded", (4, 4, 0))
    assert (aborted.status, Part.objects.filter(run_id=aborted.id).count()) == ("failed", 0)
    assert sorted(entry["job"] for entry in cluster.witnessed("reduce")) == ["empty", "partly", "retried", "whole"]
    assert sharded.output == [[0, 2, "eu"], [1, 2, "us"]]
    assert counted.output == [[0, 3, None], [1, 3, None], [2, 3, None]]

    engine.define("cycling", "delay 0.2s", "tree", settings={"width": 2})
    first, second, *_ = cluster.wait_for_runs("cycling", 2, status="succeeded")
    assert second.scheduled_for == first.finished_at + timedelta(seconds=0.2)
    assert first.finished_at >= Part.objects.filter(run_id=first.id).latest("finished_at").finished_at


@pytest.mark.stacks("redis")
def test_the_cap_leaves_room_for_others_and_cancel_timeout_and_kills_reach_the_parts(cluster):
    cluster.load(bodies)
    cluster.start(concurrency=3)
    capped = start("capped", {"parts": {"concurrency": 2}, "cancel_grace": 0}, width=10, hang="all")
    wait_for(lambda: len(cluster.witnessed("leaf")) == 2)
    assert cluster.wait_for_end(start("other", executor="noop")).status == "succeeded"
    # A slow branch's twigs queue up behind other leaves, so it is open how many leaves are known by now.
    begun = Part.objects.filter(run_id=capped.id, finished_at=None).exclude(stage="held")
    assert list(begun.values_list("level", "status")) == [("leaves", "running")] * 2
    [live] = engine.runs("capped")
    known = Part.objects.filter(run_id=capped.id, level="leaves").count()
    assert (live.status, counts(live)["leaves"], len(cluster.witnessed("leaf"))) == ("running", (known, 0, 0), 2)

    operations.cancel(capped.id, actor="operator")
    assert cluster.wait_for_end(capped).status == "cancelled"
    timed_out = cluster.wait_for_end(start("slow", {"timeout": "2s"}, width=10, hang="all"))
    assert (timed_out.status, timed_out.reason) == ("failed", "timed out after 2s")
    wait_for(lambda: not Part.objects.filter(status__in=["queued", "running"]).exists())
    assert not cluster.witnessed("reduce")

    part_killed = start("part_killed", width=5, hang=[2, 0, 0])
    os.kill(wait_for(lambda: cluster.witnessed("leaf", job="part_killed", item=[2, 0, 0]))[0]["pid"], signal.SIGKILL)
    part_killed = cluster.wait_for_end(part_killed)
    assert (part_killed.status, part_killed.output, counts(part_killed)["leaves"]) == ("failed", 19, (20, 19, 1))


@pytest.mark.stacks("embedded", "rabbitmq")
def test_a_broadcast_runs_once_on_every_worker_and_does_not_wait_for_a_dead_one(cluster):
    cluster.load(bodies)
    doomed = cluster.start_worker()
    _, survivor = cluster.start()
    both = cluster.wait_for_end(start("everywhere", {"broadcast": True}, "whoami"))
    assert [(entry["worker"], entry["status"]) for entry in both.output] == [
        (doomed.node_name, "succeeded"),
        (survivor.node_name, "succeeded"),
    ]
    assert sorted(entry["parent"] for entry in cluster.witnessed()) == sorted([doomed.pid, survivor.pid])

    under_way = start("gated", {"broadcast": True}, "whoami", gate="both")
    wait_for(lambda: len(cluster.witnessed(job="gated")) == 2)
    cluster.kill(doomed)
    after_kill = start("everywhere", {"broadcast": True}, "whoami")
    cluster.open_gate("both")
    assert [entry["status"] for entry in cluster.wait_for_end(under_way).output] == ["lost", "succeeded"]
    assert cluster.wait_for_end(after_kill).output[-1]["status"] == "succeeded"

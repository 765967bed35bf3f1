"""Plain Celery tasks as executors: they behave as before, and each attempt ends exactly once."""

import os
import signal
from datetime import timedelta

import pytest

from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import Origin, Run
from tests.projects import plain_bodies
from tests.support import engine
from tests.support.own_servers import OwnRedis
from tests.support.waiting import AMPLE_SECONDS, wait_for

REVOKE = """
import sys
from steadybeat.celery import app
app.control.revoke(sys.argv[1:], terminate=True)
"""
SHORT_VISIBILITY = """
from functools import partialmethod
from celery.signals import task_postrun
from kombu.transport.redis import QoS
from steadybeat.celery import app
from tests.support.executors import witness
task_postrun.connect(lambda state, **_: witness("delivery", state=state), weak=False)
app.conf.broker_transport_options |= dict(visibility_timeout=1, unacked_restore_interval=1, unacked_restore_throttle=1)
# Before 5.7, kombu has neither of the last two, and would look only every 100 s.
QoS.restore_visible = partialmethod(QoS.restore_visible, interval=1)
"""


def start(name, task=None, policy=None, **settings):
    engine.define(name, executor=f"celery:plain.{task or name}", origin=Origin.FILE, settings=settings, **policy or {})
    return operations.run_now(name, actor="test")


def endings(name):
    wait_for(lambda: not engine.job(name).unfinished)
    return [(run.status, run.reason) for run in engine.runs(name)]


@pytest.mark.stacks("embedded", "redis", "rabbitmq")
def test_tasks_keep_their_behaviour_and_are_recorded(cluster):
    cluster.load(plain_bodies)
    cluster.start(concurrency=3)
    audited = start("audited", args=["ab"], kwargs={"times": 2}, options={"headers": {"tenant": "t1"}})
    start("failing", policy={"retry": {"attempts": 2, "delay": 0}})
    start("at once", "retrying", args=[0])
    start("after a while", "retrying", args=[1])
    start("unroutable", "failing", options={"countdown": "soon"})

    assert endings("audited") == [("succeeded", "")]
    assert [len(cluster.witnessed(event, task="plain.audited")) for event in ("before_start", "on_success")] == [1, 1]
    assert cluster.witnessed(task="plain.audited", id=str(audited.id), tenant="t1")
    assert (engine.runs("audited")[0].output, queries.log_of(audited).get().text) == ("abab", "repeating ab")
    assert endings("failing") == [("failed", "KeyError: 'sku'")] * 2
    assert 'raise KeyError("sku")' in engine.runs("failing")[0].error
    for name, countdown in (("at once", 0), ("after a while", 1)):
        assert endings(name) == [*[("failed", "ConnectionError: not yet")] * 2, ("succeeded", "")]
        assert [(run.attempt, run.retried) for run in engine.runs(name)] == [(1, True), (2, True), (3, False)]
        executions = cluster.witnessed(countdown=countdown)
        assert [entry["carried"] for entry in executions] == [0, 1, 2]
        assert len({entry["id"] for entry in executions}) == 1
        assert engine.job(name).failure_streak == 0
    [(status, reason)] = endings("unroutable")
    assert (status, reason.split(":")[0]) == ("failed", "its message could not be sent")


def test_every_way_of_dying_ends_the_run_once_with_the_reason(cluster):
    cluster.load(plain_bodies)
    cluster.start(concurrency=4)
    terminated = start("terminated", "gated", {"locks": ["turn"]}, args=["never"])
    of_executor = operations.run_now(
        engine.define("executor", executor="probe", settings={"gate": "never"}).name, actor="test"
    )
    start("overrunning")
    start("dying")
    start("unknown")
    start("step dies", "replacing", args=["plain.dying"])
    start("step unknown", "replacing", args=["plain.unknown"])
    start("step expires", "replacing", args=["plain.failing"], kwargs={"expires": -1})
    start("expired", "gated", args=["expired"], options={"countdown": 1, "expires": 0.5})
    start("timed out", "gated", {"timeout": "0.5s"}, args=["timed out"])
    wait_for(lambda: cluster.witnessed(gate="never") and cluster.witnessed(job="executor"))
    revoked = start("revoked", "gated", {"locks": ["turn"]}, args=["revoked"])
    cluster.wait_for_runs("revoked", stage="blocked")
    assert cluster.spawn("-c", REVOKE, str(terminated.id), str(of_executor.id), str(revoked.id)).wait() == 0

    assert endings("terminated") == endings("executor") == [("cancelled", "revoked and terminated through Celery")]
    assert endings("overrunning") == [("failed", f"killed at Celery's hard time limit of {AMPLE_SECONDS} s")]
    assert endings("expired") == [("missed", "expired before a worker started it")]
    assert endings("timed out") == [("failed", "timed out after 0.5s")]
    assert endings("revoked") == [("cancelled", "revoked through Celery")]
    [(status, reason)] = endings("dying")
    assert (status, "signal 9" in reason) == ("lost", True)
    [(status, reason)] = endings("unknown")
    assert (status, reason.endswith('has no Celery task "plain.unknown"')) == ("failed", True)
    assert endings("step unknown") == [("failed", "plain.unknown: its worker has no such Celery task")]
    assert endings("step expires") == [("failed", "plain.failing: expired")]
    [(status, reason)] = endings("step dies")
    assert (status, reason.startswith("plain.dying"), "signal 9" in reason) == ("failed", True, True)
    assert engine.job("overrunning").total_failed == 1


@pytest.mark.stacks("rabbitmq")
def test_a_late_acknowledged_task_runs_again_as_a_new_attempt_and_a_rate_limit_is_no_loss(cluster):
    cluster.load(plain_bodies)
    cluster.start(concurrency=3)
    for _ in range(2):
        start("limited", policy={"overlap": "allow"})
    start("acks_late", args=["late"])
    os.kill(wait_for(lambda: cluster.witnessed(task="plain.acks_late"))[0]["pid"], signal.SIGKILL)
    cluster.open_gate("late")

    cluster.wait_for_runs("acks_late", status="succeeded")
    assert [(run.attempt, run.status) for run in engine.runs("acks_late")] == [(1, "lost"), (2, "succeeded")]
    assert "signal 9" in engine.runs("acks_late")[0].reason
    assert endings("limited") == [("succeeded", "")] * 2
    first, second = engine.runs("limited")
    assert abs(second.started_at - first.started_at) > timedelta(seconds=5)


@pytest.mark.stacks("redis")
def test_a_task_that_outlasts_the_visibility_timeout_of_redis_executes_once(cluster):
    with OwnRedis() as server:
        (cluster.folder / "impatient.py").write_text(SHORT_VISIBILITY)
        cluster.env["STEADYBEAT_MODULES"] += ",impatient"
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        cluster.load(plain_bodies)
        cluster.start()
        start("acks_late", args=["late"])
        wait_for(lambda: cluster.witnessed("delivery", state="IGNORED"))
        cluster.open_gate("late")
        assert endings("acks_late") == [("succeeded", "")]
        assert len(cluster.witnessed(task="plain.acks_late")) == 1


@pytest.mark.stacks("redis")
def test_a_task_for_another_worker_stays_sent_and_duplicates_execute_once(cluster):
    with OwnRedis() as server:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        cluster.start_beat()  # A beat that has a task's code expects a Steadybeat worker to execute it.
        cluster.load(plain_bodies)
        cluster.start_worker()
        run = start("audited", policy={"queue": "theirs"}, args=["a"], kwargs={"times": 1})
        assert cluster.wait_for_end(run).status == "sent"
        assert engine.job("audited").unfinished == 0

        client = server.client()
        [message] = client.lrange("theirs", 0, -1)
        client.lpush(cluster.queue, *[message] * 3)
        cluster.wait_for_runs("audited", status="succeeded")
        wait_for(lambda: not client.llen(cluster.queue))
        assert cluster.wait_for_end(start("failing")).status == "failed"
        assert len(cluster.witnessed(task="plain.audited")) == Run.objects.filter(job__name="audited").count() == 1

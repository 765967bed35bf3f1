"""Work that waits is neither stranded nor hurried by edits, repeated messages and workers that come and go."""

import json
import signal

import pytest
from celery import Celery

import steadybeat
from steadybeat.ledger.models import Node, Part, Run, Stage
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.tasks.broker.connection import BrokerLink
from steadybeat.tasks.broker.messages import PART_TASK, publish_work
from tests.projects import bodies, plain_bodies
from tests.support import engine
from tests.support.own_servers import OwnRedis
from tests.support.waiting import wait_for


@pytest.mark.stacks("embedded", "rabbitmq")
def test_waiting_runs_follow_a_corrected_queue(cluster):
    cluster.load(bodies)
    cluster.start()
    jobs = {"job": {"executor": "probe"}, "plain": {"executor": "celery:plain.add", "settings": {"args": [1, 2]}}}
    for name, fields in jobs.items():
        engine.define(name, "delay 1h", queue=cluster.other_queue("mistyped"), **fields)
    waiting = [cluster.wait_for_runs(name, stage=Stage.SENT)[0] for name in jobs]
    for name, fields in jobs.items():
        engine.define(name, "delay 1h", queue=cluster.queue, **fields)
    assert [cluster.wait_for_end(run).status for run in waiting] == ["succeeded"] * 2


def test_a_mapped_run_keeps_its_executor_when_its_job_becomes_a_celery_task(cluster):
    cluster.load(bodies)
    cluster.start()
    engine.define(executor="tree", settings={"width": 2, "hang": "all"}, parts={"concurrency": 1})
    run = engine.run_now()
    wait_for(lambda: cluster.witnessed("leaf"))
    engine.define(executor="celery:plain.add", settings={"args": [1, 2]})
    cluster.open_gate("job")
    assert cluster.wait_for_end(run).output == 8
    assert cluster.wait_for_end(engine.run_now()).output == 3


def test_a_plain_second_delay_task_waits_for_its_first_worker(cluster):
    cluster.load(plain_bodies)
    engine.define(schedule="delay 0.1s", executor="celery:plain.gated", settings={"args": ["cycle"]})
    engine.define("clock", "every 1s")
    cluster.start_beat()
    cluster.wait_for_runs("clock", 3)
    assert engine.statuses() == ["queued"]
    cluster.start_worker()
    wait_for(cluster.witnessed)
    assert engine.statuses() == ["running"]


@pytest.mark.stacks("redis")
def test_a_plain_task_that_a_killed_worker_had_reserved_is_sent_again(cluster):
    cluster.load(plain_bodies)
    _, doomed = cluster.start()
    # Celery holds the second one back for its rate limit.
    engine.define(executor="celery:plain.hourly", overlap="allow")
    cluster.wait_for_end(engine.run_now())
    run = engine.run_now()
    wait_for(lambda: Run.objects.filter(pk=run.pk, reserved_by__isnull=False).exists())
    cluster.kill(doomed)
    cluster.start_worker()
    assert cluster.wait_for_end(run).status == "succeeded"
    assert (engine.statuses(), len(cluster.witnessed())) == (["succeeded"] * 2, 2)


@pytest.mark.stacks("redis")
def test_a_broadcast_leaves_out_a_worker_that_is_shutting_down(cluster):
    cluster.load(bodies)
    _, stopping = cluster.start()
    engine.define("long", executor="probe", settings={"gate": "long"})
    long = engine.run_now("long")
    wait_for(cluster.witnessed)
    staying = cluster.start_worker()
    engine.define(executor="whoami", broadcast=True)
    stopping.send_signal(signal.SIGTERM)
    wait_for(lambda: Node.objects.filter(name=stopping.node_name, stopping_since__isnull=False).exists())

    ended = cluster.wait_for_end(engine.run_now())
    assert (ended.status, [entry["worker"] for entry in ended.output]) == ("succeeded", [staying.node_name])
    cluster.open_gate("long")
    assert cluster.wait_for_end(long).status == "succeeded"


@pytest.mark.stacks("redis")
def test_a_repeated_message_does_not_cut_a_parts_retry_delay_short(cluster):
    with OwnRedis() as server:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        client = server.client()
        engine.define(
            executor="probe", settings={"fail": True}, shards=1, parts={"retry": {"attempts": 3, "delay": "10m"}}
        )
        engine.define("after", executor="noop")
        cluster.start_beat()
        cluster.start_worker(concurrency=1)
        with client.monitor() as monitor:
            engine.run_now()
            sent = next(
                line["command"]
                for line in monitor.listen()
                if "LPUSH" in line["command"] and PART_TASK in line["command"]
            )
        wait_for(lambda: Part.objects.filter(attempt=2).exists())
        message = sent[sent.index("{") :]
        assert json.loads(message)["headers"]["id"] == str(Part.objects.get().id)
        client.lpush(cluster.queue, *[message] * 3)
        cluster.wait_for_end(engine.run_now("after"))
        assert (Part.objects.get().attempt, len(cluster.witnessed())) == (2, 1)


@pytest.mark.stacks("embedded", "redis", "rabbitmq")
def test_other_jobs_do_not_wait_for_a_backlog_to_drain(cluster):
    cluster.load(bodies)
    cluster.start_beat()
    engine.define("backlog", executor="probe", settings={"seconds": 0.5}, overlap="allow")
    engine.define(executor="whoami", shards=2)
    for _ in range(200):
        engine.run_now("backlog")
    wait_for(lambda: len(engine.runs("backlog", stage=Stage.SENT)) == 200)
    run = engine.run_now()
    engine.define("enqueued")
    steadybeat.enqueue("enqueued")
    cluster.start_worker()
    assert cluster.wait_for_end(run).status == "succeeded"
    cluster.wait_for_runs("enqueued", status="succeeded")
    assert engine.job("backlog").unfinished > 150


@pytest.mark.stacks("redis", "rabbitmq")
def test_other_jobs_do_not_wait_behind_the_messages_of_a_cancelled_backlog(cluster):
    engine.define("backlog")
    cancelled = engine.run_now("backlog")
    engine.retire("backlog")
    with Celery(broker=cluster.env["STEADYBEAT_BROKER_URL"], set_as_current=False) as app:
        link = BrokerLink(app)
        publish_work(app, link.producer, cluster.queue, [Outgoing(cancelled.job, cancelled)] * 10_000)
        engine.define(executor="probe")
        run = engine.run_now()
        cluster.start_beat()
        cluster.wait_for_runs(stage=Stage.SENT)
        cluster.start_worker()
        assert cluster.wait_for_end(run).status == "succeeded"
        assert link.depth(cluster.queue) > 100


@pytest.mark.stacks("redis")
def test_a_run_that_started_without_its_message_can_be_revoked_and_terminated(cluster):
    def revoke(run, **options):
        with Celery(broker=cluster.env["STEADYBEAT_BROKER_URL"], set_as_current=False) as app:
            app.control.revoke(str(run.id), **options)
        return cluster.wait_for_end(run).reason

    engine.define("holder", locks=["a"])
    engine.define("short", locks=["a"], overlap="allow")
    engine.define(executor="probe", settings={"gate": "never"}, locks=["a"], overlap="allow")
    holder = engine.claim(engine.run_now("holder"))
    *_, first, second = line = [engine.run_now(name) for name in ("short", "short", "short", "job", "job")]
    assert not any(map(engine.claim, line))
    engine.report(holder)
    cluster.start()
    wait_for(cluster.witnessed)
    assert revoke(second) == "revoked through Celery"
    assert revoke(first, terminate=True) == "revoked and terminated through Celery"
    assert (engine.statuses("short"), len(cluster.witnessed())) == (["succeeded"] * 3, 1)

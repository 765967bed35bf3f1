"""Brokers, databases and workers that go away."""

import os
import signal
import time
from contextlib import closing
from datetime import timedelta

import psutil
import pytest
from django.db import connection

from steadybeat.ledger import operations, queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, NodeKind, Run
from tests.projects import bodies
from tests.support import databases, engine
from tests.support.cluster import LEASE_SECONDS, Cluster
from tests.support.own_servers import OwnPostgres, OwnRedis
from tests.support.waiting import wait_for


def run_now(name="job"):
    return operations.run_now(name, actor="test")


@pytest.fixture
def own_redis(cluster):
    with OwnRedis() as server:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        yield server


@pytest.mark.stacks("redis")
def test_jobs_that_fall_due_while_the_broker_is_down_run_once_when_it_returns(cluster, own_redis):
    cluster.load(bodies)
    beat, _ = cluster.start()
    own_redis.kill()
    for number in range(9):
        engine.define(f"job{number}", "every 1h", "probe", initial_delay=0)
    engine.define("plain", "every 1h", "celery:plain.add", settings={"args": [1, 2]}, initial_delay=0)
    wait_for(lambda: Node.objects.filter(broker_down_since__lt=database.now() - timedelta(seconds=10)).exists())
    assert [run.status for run in Run.objects.all()] == ["queued"] * 10

    own_redis.start()
    wait_for(lambda: Run.objects.filter(status="succeeded").count() == 10)
    assert len(cluster.witnessed()) == Run.objects.count() == 10
    assert beat.poll() is None


@pytest.mark.stacks("redis")
def test_after_the_broker_is_emptied_executors_and_plain_tasks_run_once(cluster, own_redis):
    cluster.load(bodies)
    _, worker = cluster.start()
    cluster.kill(worker)
    engine.define(executor="probe")
    engine.define("plain", executor="celery:plain.add", settings={"args": [1, 2]})
    run, plain = run_now(), run_now("plain")
    wait_for(lambda: Run.objects.filter(stage="sent").count() == 2)
    own_redis.kill()
    own_redis.start()
    cluster.start_worker()

    assert cluster.wait_for_end(run).status == "succeeded"
    assert cluster.wait_for_end(plain).status == "succeeded"
    assert sorted(entry["job"] for entry in cluster.witnessed()) == ["add", "job"]


@pytest.mark.stacks("redis")
def test_a_run_that_outlasts_its_lease_and_is_delivered_again_executes_once(cluster, own_redis):
    cluster.start_beat()
    engine.define(executor="probe", settings={"gate": "long"})
    run = run_now()
    client = own_redis.client()
    message = wait_for(lambda: client.lindex(cluster.queue, 0))
    cluster.start_worker()
    [running] = cluster.wait_for_runs(status="running")

    client.lpush(cluster.queue, message)  # What Redis's visibility timeout does.
    two_leases_on = running.started_at + timedelta(seconds=2 * LEASE_SECONDS + 1)
    wait_for(lambda: not client.llen(cluster.queue) and engine.runs(due_at__gt=two_leases_on))
    cluster.open_gate("long")
    assert cluster.wait_for_end(run).status == "succeeded"
    assert len(cluster.witnessed()) == 1


@pytest.mark.stacks("embedded", "rabbitmq")
def test_the_run_of_a_killed_worker_is_lost_and_frees_its_job_and_lock(cluster):
    engine.define(schedule="delay 0.1s", executor="probe", settings={"gate": "job"}, locks=["shared"])
    _, worker = cluster.start()
    wait_for(cluster.witnessed)
    engine.define("waiter", executor="probe", locks=["shared"])
    waiter = run_now("waiter")
    cluster.wait_for_runs("waiter", stage="blocked")

    cluster.kill(worker)
    cluster.open_gate("job")
    cluster.start_worker()

    assert cluster.wait_for_end(waiter).status == "succeeded"
    cluster.wait_for_runs(status="succeeded")
    assert (engine.runs()[0].status, engine.runs()[0].reason) == (
        "lost",
        f"worker {worker.node_name} stopped reporting",
    )
    assert engine.job().total_failed == 1


@pytest.mark.stacks("redis")  # On SQLite, a process that is frozen while it writes holds up all others.
def test_killed_and_frozen_processes_lose_their_runs_and_their_bodies_stop(cluster):
    for name in ("killed", "frozen", "thawed"):
        engine.define(name, executor="probe", settings={"gate": "never"})
    cluster.start(concurrency=3)
    runs = {name: run_now(name) for name in ("killed", "frozen", "thawed")}
    pids = {name: wait_for(lambda name=name: cluster.witnessed(job=name))[0]["pid"] for name in runs}
    os.kill(pids["killed"], signal.SIGKILL)
    os.kill(pids["frozen"], signal.SIGSTOP)
    os.kill(pids["thawed"], signal.SIGSTOP)

    assert cluster.wait_for_end(runs["thawed"]).status == "lost"
    os.kill(pids["thawed"], signal.SIGCONT)
    wait_for(lambda: queries.log_of(runs["thawed"]).filter(text__contains="its lease was gone").exists())
    assert cluster.witnessed("end", job="thawed")
    assert "its process died" in cluster.wait_for_end(runs["killed"]).reason
    assert cluster.wait_for_end(runs["frozen"]).status == "lost"
    wait_for(lambda: not psutil.pid_exists(pids["frozen"]))


def test_a_run_that_ends_during_a_database_outage_is_recorded_afterwards(tmp_path):
    with OwnPostgres() as server, closing(Cluster(tmp_path, server.url, "redis")) as cluster:
        databases.migrate(server.url)
        engine.define(schedule="delay 0.1s", executor="probe", settings={"gate": "ending"})
        engine.define("long", executor="probe", settings={"gate": "long"})
        beat, worker = cluster.start()
        long_run = run_now("long")
        wait_for(lambda: len(cluster.witnessed()) == 2)

        server.stop()
        cluster.open_gate("ending")
        [ended] = wait_for(lambda: cluster.witnessed("end"))
        wait_for(lambda: time.time() > ended["at"] + LEASE_SECONDS + 1)
        server.start()
        connection.close()

        cluster.wait_for_runs(count=3, status="succeeded")
        assert engine.statuses()[0] == "succeeded"
        wait_for(lambda: Node.objects.filter(role=NodeKind.BEAT, steady_since__gt=long_run.created_at).exists())
        cluster.open_gate("long")
        assert cluster.wait_for_end(long_run).status == "succeeded"
        assert beat.poll() is worker.poll() is None

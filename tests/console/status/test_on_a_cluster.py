"""The verdict while real beats and workers stop and die."""

import signal

import pytest

from steadybeat.ledger import nodes
from steadybeat.ledger.models import Node
from tests.support import engine
from tests.support.cluster import LEASE_SECONDS
from tests.support.console import Page, client_for
from tests.support.receivers import HttpReceiver
from tests.support.waiting import wait_for

pytestmark = pytest.mark.stacks("redis")


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_LEASE_SECONDS", str(LEASE_SECONDS))
    nodes.lease.cache_clear()
    yield client_for("viewer")
    nodes.lease.cache_clear()


def kinds(client):
    return [problem["kind"] for problem in client.get("/api/v1/overview").json()["problems"]]


def start_long_run(cluster):
    engine.define(executor="probe", queue=cluster.queue, settings={"gate": "long"})
    run = engine.run_now()
    wait_for(cluster.witnessed)
    return run


def test_the_only_worker_is_told_to_stop_during_a_long_run(cluster, client):
    with HttpReceiver() as hook:
        cluster.env |= {"STEADYBEAT_ALERT_URLS": hook.url, "STEADYBEAT_ALERT_PLATFORM_SECONDS": "3"}
        cluster.env |= {"STEADYBEAT_ALERT_GATHER_SECONDS": "0", "STEADYBEAT_ALERT_RECOVER_AFTER": "1s"}
        worker = cluster.start_worker()
        cluster.start_beat()
        run = start_long_run(cluster)
        # On a busy machine, the beat may start late enough to raise an alert of its own.
        wait_for(lambda: cluster.command("status", check=False).stdout.startswith("All clear."))

        worker.send_signal(signal.SIGTERM)
        wait_for(lambda: "no-worker" in kinds(client))
        assert "Workers 1 stopping No capacity" in Page(client.get("/")).text
        wait_for(lambda: "[no-worker] workers" in hook.titles)
        assert Node.objects.get(name=worker.node_name).stopped_at is None

        cluster.start_worker()
        wait_for(lambda: "[recovered] workers" in hook.titles)
        wait_for(lambda: kinds(client) == [])
        cluster.open_gate("long")
        assert cluster.wait_for_end(run).status == "succeeded"


def test_a_queues_only_worker_dies_and_then_everything_does_during_a_run(cluster, client):
    other = cluster.start_worker("-Q", queue := cluster.other_queue("billing"), concurrency=1)
    beat, worker = cluster.start()
    engine.define("invoices", queue=queue)
    run = start_long_run(cluster)
    wait_for(lambda: kinds(client) == [])
    cluster.kill(other)
    wait_for(lambda: kinds(client) == ["unserved-queue"])
    assert f"{queue} 0 workers · 1 job No worker" in Page(client.get("/workers/")).text

    cluster.kill(beat)
    cluster.kill(worker)
    wait_for(lambda: kinds(client) == ["no-beat", "no-worker", "worker-gone"])
    assert "Its worker is gone." in Page(client.get(f"/runs/{run.id}/")).text
    cluster.start_beat()
    assert cluster.wait_for_end(run).status == "lost"
    assert "1 Failed 1 of them lost" in Page(client.get("/")).text

"""`per_process`, with real workers."""

import os
import signal

import pytest
from django.db import connection, transaction

import steadybeat
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.models import Origin, Run
from steadybeat.tasks.execution import subprocesses
from tests.support import async_bodies
from tests.support.engine import define, run_now, runs
from tests.support.waiting import wait_for

SCHEDULER = """
import asyncio, steadybeat
from steadybeat.ledger.models import Job
from tests.support.async_bodies import tenant

here = []

async def meet(run):
    here.append(run)
    while len(here) < 3:
        await asyncio.sleep(0.02)
    return tenant.get()

async def thank(run, output):
    run.note(f"thanks, {output}")

class Shop(steadybeat.Scheduler):
    name = "shop"

    def configure(self):
        task = self.task("meet").call(meet).manual().overlap("allow").per_process(3)
        task.before(lambda: tenant.set(Job.objects.get(name="shop.meet").name)).on_success(thank)
"""


@pytest.fixture(autouse=True)
def _bodies(cluster, monkeypatch):
    cluster.load(async_bodies)
    cluster.env["STEADYBEAT_SECRET_TOKEN"] = "hunter2-hunter2"
    monkeypatch.setattr("steadybeat.tasks.enqueuing.hints.hint", lambda job: None)  # Beat wakes the workers.


def shared(name="job", executor="concurrent", per_process=50, **policy):
    return define(name, executor=executor, overlap="allow", per_process=per_process, **policy)


def enqueue(do, name="job", **settings):
    return Run.objects.get(pk=steadybeat.enqueue(name, {"do": do, **settings}).id)


def log_of(run):
    return [line.text for line in run.log.order_by("id")]


def waiting(do, name="job", **settings):
    run = enqueue(do, name, **settings)
    wait_for(lambda: log_of(run) == ["waiting"])
    return run


@pytest.mark.stacks("embedded", "redis")
def test_runs_share_a_process_and_each_has_its_own_log_cancel_and_outcome(cluster):
    (cluster.folder / "shop.py").write_text(SCHEDULER)
    cluster.env["STEADYBEAT_MODULES"] += ",shop"
    shared(
        origin=Origin.FILE,
        settings={"token": "${secret:TOKEN}"},
        retry={"attempts": 2, "delay": "0s"},
        cancel_grace="0.5s",
    )
    steadybeat.enqueue_many("job", [{"do": "meet", "n": 40}] * 40)
    cluster.start(concurrency=1)
    for run in cluster.wait_for_runs(count=40, status="succeeded"):
        assert run.output == run.progress["message"] == str(run.id)
        assert log_of(run) == [f"printed {run.id}", f"logged {run.id} with ********"]

    # One slow run keeps no other from starting.
    slow = waiting("wait")
    quick = [enqueue("query", gate="query"), enqueue("spawn"), enqueue("exit", n=0), enqueue("fail_once")]
    queried, spawned, exited, failed = map(cluster.wait_for_end, quick)
    assert (queried.output, log_of(spawned), exited.status) == (1, ["its task ended"], "succeeded")
    assert (failed.status, failed.retried) == ("failed", True)
    assert "in fail_once" in failed.error
    assert cluster.wait_for_runs(attempt=2, status="succeeded")

    polite, deaf, parent = waiting("until_cancelled"), waiting("wait", gate="never"), enqueue("start_process")
    child = wait_for(lambda: cluster.witnessed("process"))[0]["child"]
    for run in (polite, deaf, parent):
        operations.cancel(run.id, actor="test")
    ended = [cluster.wait_for_end(run) for run in (polite, deaf, parent)]
    assert [(run.status, run.output) for run in ended] == [("cancelled", "gave up"), *[("cancelled", None)] * 2]
    assert subprocesses.is_gone(child)
    cluster.open_gate("open")
    assert cluster.wait_for_end(slow).output == queried.pid

    assert cluster.wait_for_end(enqueue("spread")).output == 12

    # The one process is given up for a message and for another job, although this job always has runs waiting.
    shared("endless", per_process=2, retry={"attempts": "unlimited", "delay": "0s"})
    define("noop")
    steadybeat.enqueue_many("endless", [{"do": "exit", "n": 1}] * 10)
    cluster.wait_for_runs("endless", attempt=2)
    run_now("noop")
    steadybeat.enqueue("noop")
    cluster.wait_for_runs("noop", 2, status="succeeded")
    operations.pause("endless", actor="test")

    shared("verdict", "own-verdict")
    steadybeat.enqueue_many("verdict", [{"n": 0}, {"n": 1}])
    cluster.wait_for_runs("verdict", 2, status="running")
    cluster.open_gate("verdicts")
    wait_for(lambda: [(run.output, run.reason) for run in runs("verdict")] == [("yes", ""), (None, "no")])

    steadybeat.enqueue_many("shop.meet", [{}] * 3)
    for run in cluster.wait_for_runs("shop.meet", 3, status="succeeded"):
        assert log_of(run) == ["thanks, shop.meet"]


def test_bodies_that_will_not_stop_are_stopped_and_their_neighbours_get_true_outcomes(cluster):
    cluster.env["STEADYBEAT_LEASE_SECONDS"] = "12"
    shared("blocks", timeout="1s")
    shared(cancel_grace="0s")
    blocker, neighbour = enqueue("block", "blocks"), enqueue("outlast_block", "blocks")
    cluster.start(concurrency=1)
    blocker, neighbour = map(cluster.wait_for_end, (blocker, neighbour))
    assert (blocker.cause, neighbour.status) == ("timeout", "succeeded")
    assert blocker.started_at < neighbour.finished_at
    assert "time.sleep(600)" in blocker.error

    neighbour, ignorer = waiting("wait"), waiting("ignore_cancellation")
    with_thread = waiting("block_a_thread")
    operations.cancel(ignorer.id, actor="test")
    assert cluster.wait_for_end(ignorer).status == "cancelled"
    assert "abandoned" in log_of(ignorer)[-1]
    operations.cancel(with_thread.id, actor="test")
    cluster.open_gate("open")
    assert cluster.wait_for_end(neighbour).status == "succeeded"
    with_thread = cluster.wait_for_end(with_thread)
    assert with_thread.status == "cancelled"
    assert subprocesses.is_gone(with_thread.pid)

    neighbour, blocker = waiting("wait", gate="never"), waiting("block_for_good")
    operations.cancel(blocker.id, actor="test")
    blocker, neighbour = map(cluster.wait_for_end, (blocker, neighbour))
    assert (blocker.status, neighbour.status) == ("cancelled", "lost")
    assert "in block_for_good" in blocker.error
    assert str(blocker.id) in neighbour.reason


def test_a_killed_process_loses_only_its_running_runs_and_a_warm_shutdown_waits_for_them(cluster):
    shared(per_process=210, retry={"attempts": 2, "delay": "1h"})
    steadybeat.enqueue_many("job", [{"do": "wait"}] * 213)
    _, worker = cluster.start(concurrency=1)
    first = cluster.wait_for_runs(count=210, status="running")
    wait_for(lambda: runs(status="running")[-1].due_at > first[-1].due_at)  # Their leases are renewed.
    os.kill(first[0].pid, signal.SIGKILL)
    lost = cluster.wait_for_runs(count=210, status="lost")
    assert [run.id for run in lost] == [run.id for run in first]
    assert all(run.retried and "its process died" in run.reason for run in lost)

    last = cluster.wait_for_runs(count=3, status="running")
    worker.terminate()
    wait_for(lambda: nodes.worker_named(worker.node_name).stopping_since)
    cluster.open_gate("open")
    worker.wait(60)
    assert [cluster.wait_for_end(run).status for run in last] == ["succeeded"] * 3


@pytest.mark.stacks("redis")
def test_outcomes_outlast_a_stalled_database_and_the_process_goes_on(cluster):
    shared()
    cluster.start(concurrency=1)
    run = waiting("wait")
    with transaction.atomic():
        Run.objects.select_for_update().get(pk=run.pk)
        cluster.open_gate("open")
        stalled = wait_for(lambda: backends_waiting_for_a_lock(seconds=1))
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) AS pid", [stalled])
    steadybeat.enqueue_many("job", [{"do": "nothing"}] * 120)
    assert {each.pid for each in cluster.wait_for_runs(count=121, status="succeeded")} == {runs()[0].pid}


def backends_waiting_for_a_lock(seconds):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pid FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            " AND waitstart < clock_timestamp() - make_interval(secs => %s)",
            [seconds],
        )
        return [pid for (pid,) in cursor.fetchall()]


def test_a_run_whose_task_is_cancelled_before_it_begins_fails(cluster):
    shared()
    _, rude, victim = [enqueue(do) for do in ("nothing", "cancel_others", "nothing")]
    cluster.start(concurrency=1)

    assert cluster.wait_for_runs(status="failed") == [victim]
    victim.refresh_from_db()
    assert "cancelled before it began" in victim.reason
    wait_for(lambda: rude in runs(status="succeeded"))

"""Runs that go to a pool process together are still Celery tasks of their own."""

import json
import os
import signal

import pytest
from celery import Celery

from steadybeat.ledger import operations
from steadybeat.ledger.models import Origin, Run
from steadybeat.tasks.compat import celery
from tests.projects import bodies, plain_bodies, receipts
from tests.support import engine
from tests.support.own_servers import OwnRedis
from tests.support.waiting import wait_for

pytestmark = pytest.mark.stacks("redis")
PLAIN = "celery:plain.add"
PREFETCH = ("--prefetch-multiplier", "10")


@pytest.fixture
def cluster(cluster):
    for module in (bodies, plain_bodies, receipts):
        cluster.load(module)
    cluster.env["STEADYBEAT_MODULES"] += ",tests.projects.batching"
    return cluster


def run(name, executor="noop", **settings):
    engine.define(name, executor=executor, origin=Origin.FILE, settings=settings)
    queued = operations.run_now(name, actor="test")
    wait_for(lambda: Run.objects.filter(pk=queued.pk).exclude(stage__in=["unsent", "sending"]).exists())
    return queued


def start_a_batch(cluster, *options, concurrency=1):
    """Returns the worker and the runs, once the third of five is waiting for the gate "end"."""
    cluster.start_beat(wait=False)
    worker = cluster.start_worker(*options, concurrency=concurrency)
    for number in range(concurrency):
        run(f"holder{number}", "probe", gate=f"hold{number}")
        wait_for(lambda number=number: cluster.witnessed(job=f"holder{number}"))
    runs = [run("plain", PLAIN, args=[1, 2]), run("short"), run("long", "probe", gate="end")]
    runs += [run("later", "probe"), run("later plain", PLAIN, args=[3, 4])]
    wait_for(lambda: all(cluster.witnessed("received", id=str(each.id)) for each in runs))
    cluster.open_gate("hold0")
    wait_for(lambda: cluster.witnessed(job="long"))
    return worker, runs


def hold_back(cluster, *calls, options=()):
    """Returns the worker and a plain task's run for each call. They make one batch when the gate "hold" opens."""
    cluster.start_beat(wait=False)
    worker = cluster.start_worker(*PREFETCH, *options, concurrency=1)
    run("holder", "probe", gate="hold")
    wait_for(lambda: cluster.witnessed(job="holder"))
    runs = [run(f"job{number}", f"celery:{task}", kwargs=kwargs) for number, (task, kwargs) in enumerate(calls)]
    wait_for(lambda: all(cluster.witnessed("received", id=str(each.id)) for each in runs))
    return worker, runs


def statuses(cluster, runs):
    return [cluster.wait_for_end(each).status for each in runs]


def revoke(cluster, worker, run, **options):
    with Celery(broker=cluster.env["STEADYBEAT_BROKER_URL"], set_as_current=False, fixups=[]) as app:
        celery.make_control_queues_exclusive(app)
        assert app.control.revoke(str(run.id), destination=[worker.node_name], reply=True, timeout=60, **options)


@pytest.mark.stacks("redis", "rabbitmq")
def test_each_run_has_its_own_signals_and_can_be_revoked_alone(cluster):
    worker, runs = start_a_batch(cluster, *PREFETCH)
    assert [entry["behind"] for entry in cluster.witnessed("prerun")] == [None, 4, 3, 2]
    assert [entry["id"] for entry in cluster.witnessed("postrun")[1:]] == [str(each.id) for each in runs[:2]]

    revoke(cluster, worker, runs[0], terminate=True)
    revoke(cluster, worker, runs[3])
    cluster.open_gate("end")
    assert statuses(cluster, runs) == ["succeeded", "succeeded", "succeeded", "cancelled", "succeeded"]


def test_a_worker_keeps_fetching_many_at_once_while_its_backlog_is_in_a_batch(cluster):
    cluster.start_beat(wait=False)
    cluster.start_worker(*PREFETCH, concurrency=1)
    run("holder", "probe", gate="hold")
    wait_for(lambda: cluster.witnessed(job="holder"))
    runs = [run("long", "probe", gate="end"), *(run(f"short{number}") for number in range(4))]
    wait_for(lambda: all(cluster.witnessed("received", id=str(each.id)) for each in runs))
    cluster.open_gate("hold")
    wait_for(lambda: cluster.witnessed(job="long"))
    fetches = len(cluster.witnessed("fetch"))
    runs.append(run("last"))
    wait_for(lambda: len(cluster.witnessed("fetch")) > fetches)
    cluster.open_gate("end")
    assert statuses(cluster, runs) == ["succeeded"] * 6


def test_plain_tasks_are_claimed_with_the_success_before_them_and_each_runs_once(cluster):
    _, runs = hold_back(cluster, *(("plain.audited", {"word": word, "times": 2}) for word in "abcd"))
    operations.cancel(runs[2].id, actor="test")
    cluster.open_gate("hold")
    assert [cluster.wait_for_end(each).output for each in runs] == ["aa", "bb", None, "dd"]
    assert [entry["is_reserved"] for entry in cluster.witnessed("prerun")[1:4]] == [False, True, True]
    assert len(cluster.witnessed(task="plain.audited")) == 3


def test_no_task_is_claimed_for_a_process_that_has_given_up_privileges(cluster):
    _, runs = hold_back(cluster, ("batching.nice", {"increment": 1}), ("batching.nice", {"increment": 0}))
    cluster.open_gate("hold")
    assert [cluster.wait_for_end(each).output for each in runs] == [os.nice(0) + 1, os.nice(0)]


def test_a_task_that_starts_late_in_its_batch_has_its_whole_time_limit(cluster):
    cluster.env |= {"STEADYBEAT_LEASE_SECONDS": "600", "BATCH_SECONDS": "3"}
    calls = ("batching.sleeping", {"seconds_after": 4}), ("batching.sleeping", {"seconds": 7})
    _, runs = hold_back(cluster, *calls, options=("--soft-time-limit", "10"))
    cluster.open_gate("hold")
    assert statuses(cluster, runs) == ["succeeded"] * 2
    assert cluster.witnessed("prerun")[-1]["is_reserved"]


def test_a_revoke_that_cannot_be_stored_harms_no_other_task_of_the_batch(cluster):
    short = "batching.sleeping", {}
    worker, runs = hold_back(cluster, short, ("batching.without_backend", {}), short)
    revoke(cluster, worker, runs[1])
    cluster.open_gate("hold")
    assert statuses(cluster, runs[::2]) == ["succeeded"] * 2


def start_a_projects_tasks(cluster):
    """Returns the worker and the runs, once the third of four is waiting for the gate "end"."""
    cluster.env["AS_IN_A_PROJECT"] = "1"
    short = "batching.sleeping", {}
    worker, runs = hold_back(cluster, short, short, ("plain.gated", {"gate": "end"}), short)
    cluster.open_gate("hold")
    wait_for(lambda: cluster.witnessed(task="plain.gated"))
    return worker, runs


def test_after_a_crash_redis_has_only_the_tasks_of_a_project_that_had_not_started(cluster):
    """A worker without Steadybeat would run the others again."""
    with OwnRedis() as server:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        worker, runs = start_a_projects_tasks(cluster)
        assert [entry["behind"] for entry in cluster.witnessed("prerun")] == [None, 3, 2, 1]
        broker = server.client()
        wait_for(lambda: broker.hlen("unacked") == 1)
        cluster.kill(worker)
        assert [json.loads(copy)[0]["headers"]["id"] for copy in broker.hvals("unacked")] == [str(runs[3].id)]


def test_a_batch_of_a_projects_tasks_ends_if_redis_does_not_take_an_acknowledgement(cluster):
    with OwnRedis() as server:
        cluster.env |= {"STEADYBEAT_BROKER_URL": server.url, "AS_IN_A_PROJECT": "1"}
        _, runs = hold_back(cluster, *[("batching.sleeping", {})] * 4)
        server.client().delete("unacked")
        cluster.open_gate("hold")
        assert set(statuses(cluster, runs)) == {"succeeded"}
        assert [entry["behind"] for entry in cluster.witnessed("prerun")] == [None, 3, 2, 1, 0]
        assert [entry["is_reserved"] for entry in cluster.witnessed("prerun")[1:]] == [False, True] * 2


@pytest.mark.stacks("rabbitmq")
def test_on_rabbitmq_a_projects_tasks_go_one_by_one(cluster):
    _, runs = start_a_projects_tasks(cluster)
    assert {entry["behind"] for entry in cluster.witnessed("prerun")} == {None}
    cluster.open_gate("end")
    assert set(statuses(cluster, runs)) == {"succeeded"}


@pytest.mark.parametrize(("how", "cause"), [("kill", "worker-lost"), ("terminate", "revoked"), ("limit", "timeout")])
def test_the_end_of_the_process_harms_only_the_run_that_it_had_reached(cluster, how, cause):
    # Only the worker can end the run within a long lease. A short one has to be renewed until the time limit.
    if how != "limit":
        cluster.env["STEADYBEAT_LEASE_SECONDS"] = "600"
    worker, runs = start_a_batch(cluster, *PREFETCH, *(["--time-limit", "10"] if how == "limit" else []))
    assert cluster.witnessed("prerun")[-1]["behind"] == 2
    if how == "kill":
        os.kill(cluster.witnessed(job="long")[0]["pid"], signal.SIGKILL)
    elif how == "terminate":
        revoke(cluster, worker, runs[2], terminate=True)
    assert cluster.wait_for_end(runs.pop(2)).cause == cause
    assert set(statuses(cluster, runs)) == {"succeeded"}
    assert len(cluster.witnessed(job="later")) == 1


def test_a_process_that_becomes_idle_takes_over_what_waits_behind_a_long_run(cluster):
    _, runs = start_a_batch(cluster, *PREFETCH, concurrency=2)
    assert cluster.witnessed("prerun")[-1]["behind"] == 2
    cluster.open_gate("hold1")
    assert statuses(cluster, runs[3:]) == ["succeeded"] * 2


@pytest.mark.stacks("redis", "rabbitmq")
def test_a_stopping_worker_returns_the_rest_of_a_batch_and_finishes_the_run_in_hand(cluster):
    worker, runs = start_a_batch(cluster, *PREFETCH)
    worker.terminate()
    cluster.start_worker(wait=False)
    assert statuses(cluster, runs[3:]) == ["succeeded"] * 2
    cluster.open_gate("end")
    assert (set(statuses(cluster, runs)), worker.wait(60)) == ({"succeeded"}, 0)


@pytest.mark.parametrize("options", [("--max-tasks-per-child", "100"), ("--soft-time-limit", "9")])
def test_limits_that_a_batch_would_bend_keep_runs_apart(cluster, options):
    start_a_batch(cluster, *PREFETCH, *options)
    assert {entry["behind"] for entry in cluster.witnessed("prerun")} == {None}


@pytest.mark.parametrize("may_fetch", [True, False])
def test_redis_gives_runs_beyond_the_prefetch_count_and_keeps_a_copy_of_each_plain_task(cluster, may_fetch):
    with OwnRedis() as server, Celery(broker=server.url, set_as_current=False, fixups=[]) as app:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        broker = server.client()
        cluster.start_beat()
        runs = [run("holder", "probe", gate="hold"), run("short")]
        runs += [run(f"plain{number}", PLAIN, args=[1, 2]) for number in range(3)]
        app.send_task("plain.add", [1, 2], queue=cluster.queue)
        runs.append(run("last"))
        if not may_fetch:
            broker.execute_command("ACL SETUSER default -lindex")
        worker = cluster.start_worker(concurrency=1)
        if may_fetch:
            wait_for(lambda: len(cluster.witnessed("received")) == 5)
            assert (broker.llen(cluster.queue), broker.hlen("unacked"), broker.zcard("unacked_index")) == (2, 3, 3)
            worker.terminate()
            wait_for(lambda: broker.llen(cluster.queue) == 6)
            cluster.start_worker(concurrency=1, wait=False)
        else:
            wait_for(lambda: len(cluster.witnessed("received")) == 2)
        cluster.open_gate("hold")
        assert set(statuses(cluster, runs)) == {"succeeded"}
        wait_for(lambda: not broker.exists("unacked", "unacked_index"))


def test_the_tasks_that_a_worker_held_when_redis_went_down_do_not_wait_for_the_visibility_timeout(cluster):
    with OwnRedis() as server:
        cluster.env |= {"STEADYBEAT_BROKER_URL": server.url, "STEADYBEAT_LEASE_SECONDS": "600"}
        worker, runs = hold_back(cluster, *[("batching.sleeping", {})] * 3)
        server.client().save()
        server.kill()
        wait_for(lambda: "Cannot connect" in worker.log_path.read_text())
        server.start()
        cluster.open_gate("hold")
        assert set(statuses(cluster, runs)) == {"succeeded"}

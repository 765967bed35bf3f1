"""Built-in executors, secrets, pools and the example that drains a table, on real workers."""

import os
import signal
import sqlite3
from contextlib import closing, suppress

import pytest
from django.apps import apps

from steadybeat import pools
from steadybeat.executors.builtin import Command, Http
from steadybeat.executors.loading import register_executors
from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import Origin
from tests.projects import pool_bodies
from tests.support import engine
from tests.support.cluster import ROOT
from tests.support.processes import is_gone
from tests.support.receivers import HttpReceiver
from tests.support.waiting import AMPLE_SECONDS, wait_for

# A grandchild that ignores TERM and lacks the task's mark, so that only a kill of the group reaches it.
FAMILY = """trap 'echo cleaning up' TERM
env -i sh -c 'trap "" TERM; sleep 600 & echo $0 $$ $!; wait' $$ &
while :; do wait || true; done"""


def start(name, executor="command", policy=None, **settings):
    register_executors([Command, Http])
    engine.define(name, executor=executor, settings=settings, origin=Origin.FILE, **policy or {})
    return operations.run_now(name, actor="test")


def log_of(run):
    return [line.text for line in queries.log_of(run)]


def start_family(name, **policy):
    run = start(name, policy=policy, shell=FAMILY)
    pids = [int(pid) for pid in wait_for(lambda: log_of(run))[0].split()]
    assert len(pids) == 3
    return queries.get_run(run.id), lambda: all(map(is_gone, pids))


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_timeout_cancel_and_the_workers_death_stop_a_commands_whole_group(cluster, pool):
    cluster.start_beat(wait=False)
    worker = cluster.start_worker("--pool", pool, concurrency=2)
    slow, has_ended = start_family("slow", timeout=AMPLE_SECONDS)
    cancelled, has_ended_too = start_family("cancelled", cancel_grace=AMPLE_SECONDS)
    operations.cancel(cancelled.id, actor="test")
    assert cluster.wait_for_end(slow).reason == f"timed out after {AMPLE_SECONDS}s"
    assert (cluster.wait_for_end(cancelled).status, log_of(cancelled)[1:]) == ("cancelled", ["cleaning up"])
    wait_for(lambda: has_ended() and has_ended_too())

    if pool == "prefork":
        orphaned, has_ended = start_family("orphaned")
        assert orphaned.pid != worker.pid
        os.kill(orphaned.pid, signal.SIGKILL)
        wait_for(has_ended)

    _, has_ended = start_family("bereaved")
    assert not has_ended()
    cluster.kill(worker)
    wait_for(has_ended)


def test_a_secret_reaches_its_destination_and_nothing_else(cluster):
    secret = "planted-swordfish"
    cluster.env |= {"STEADYBEAT_SECRET_API": secret, "STEADYBEAT_LOG_LEVEL": "debug"}

    def files_with(text):
        for path in cluster.folder.rglob("*"):
            with suppress(FileNotFoundError, IsADirectoryError):  # The broker moves its files.
                if text.encode() in path.read_bytes():
                    yield path

    with HttpReceiver() as receiver:
        receiver.answer = f'{{"echo": "{secret}"}}'.encode()
        url = f"http://127.0.0.1:{receiver.port}/${{secret:API}}"
        runs = [
            start("shell", shell='echo "${#KEY} $KEY ${secret:API}"; exit 1', env={"KEY": "${secret:API}"}),
            start("request", "http", url=url, method="POST", body="${secret:API}", success_field="echo"),
        ]
        # With no worker yet, the messages stay in the broker's folder.
        cluster.start_beat()
        wait_for(lambda: all(any(path.suffix != ".log" for path in files_with(str(run.id))) for run in runs))
        assert not list(files_with(secret))
        cluster.start_worker()
        shell, request = map(cluster.wait_for_end, runs)

    assert receiver.requests == [(f"/{secret}", secret.encode())]
    assert shell.reason == "exit code 1: 17 ******** ********"
    assert (request.status, request.output["body"]) == ("failed", {"echo": "********"})
    assert secret not in str([list(model.objects.values()) for model in apps.get_app_config("steadybeat").get_models()])
    wait_for(lambda: "request failed" in cluster.logs())
    assert not list(files_with(secret))


@pytest.mark.stacks("redis")
def test_pools_survive_the_fork_and_close_with_the_worker(cluster):
    cluster.load(pool_bodies)
    _, worker = cluster.start(concurrency=1)
    engine.define("other")
    engine.define(executor="pooled")
    output = pools.run_job("job").get(60)
    [run] = engine.runs()
    assert (output, log_of(run)) == ([run.pid, run.pid], ["from a coroutine"])
    cluster.wait_for_runs("other", status="succeeded")

    assert not cluster.witnessed("unwound")
    worker.terminate()
    assert worker.wait(60) == 0
    assert [entry["pid"] for entry in cluster.witnessed("unwound")] == [run.pid]


def test_the_example_drains_its_table_in_cycles(cluster):
    cluster.env["STEADYBEAT_MODULES"] = str(ROOT / "examples/drain.py")
    quicker = (ROOT / "examples/drain.yaml").read_text().replace("delay 2s", "delay 0.1s")
    (cluster.folder / "drain.yaml").write_text(quicker + "    settings: {sample_orders: 700, pages_per_shop: 2}\n")
    cluster.command("apply", "drain.yaml")
    cluster.start()
    runs = cluster.wait_for_runs("drain", 3, status="succeeded")[:3]
    assert [(run.output["billed"], run.output["left"]) for run in runs] == [(600, 100), (100, 0), (0, 0)]
    assert [(level["name"], level["succeeded"]) for level in runs[0].levels] == [("shops", 3), ("pages", 6)]
    with closing(sqlite3.connect(cluster.folder / "orders.sqlite3")) as db:
        assert db.execute("SELECT billed, count(*) FROM orders GROUP BY billed").fetchall() == [(1, 700)]

"""The run context, results and run policies in real workers."""

import json
import subprocess
import sys
from datetime import datetime, timedelta
from itertools import pairwise

import pytest
from django_celery_results.models import TaskResult

from steadybeat.ledger import operations, queries
from steadybeat.ledger.db import database
from steadybeat.ledger.runs import logs
from tests.projects import bodies
from tests.support import engine
from tests.support.processes import is_gone
from tests.support.waiting import AMPLE_SECONDS, wait_for

READ_RESULTS = """
import json, sys, django, celery
from steadybeat.celery import app
django.setup()
from tests.projects.bodies import add
for line in sys.stdin:
    if line.strip() == "chord":
        chord = celery.chord([add.s(1, 2), add.s(3, 4)], celery.signature("celery.accumulate"))
        print(json.dumps(chord().get(60)), flush=True)
    elif line.endswith("as my own id\\n"):
        print(add.apply_async([1, 2], task_id=line.split()[0], countdown=0.5).get(60), flush=True)
    else:
        result = app.AsyncResult(line.strip())
        print(json.dumps([result.state, result.result, result.traceback], default=repr), flush=True)
"""


def run_now(name="job"):
    return operations.run_now(name, actor="test")


@pytest.mark.stacks("embedded", "redis")
def test_notes_progress_and_results_are_readable_while_and_after_a_run(cluster):
    cluster.load(bodies)
    engine.define(executor="chatty")
    engine.define("failing", executor="rolls-back")
    command = [sys.executable, "-c", READ_RESULTS]
    with subprocess.Popen(command, env=cluster.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:

        def ask(question):
            print(question, file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        run = run_now()
        failing = run_now("failing")
        assert ask(run.id) == ["PENDING", None, None]
        cluster.start()
        wait_for(lambda: ask(run.id) == ["PROGRESS", {"done": 1, "total": 2, "message": ""}, None])
        assert [line.text for line in queries.log_of(run)] == ["from async code", "from logging"]

        cluster.open_gate("chatty")
        first = cluster.wait_for_end(run)
        assert ask(run.id) == ["SUCCESS", {"nul": "␀", "last_success_at": None}, None]
        assert queries.log_of(run).last().text == logs.CUT_MARK
        assert sum(len(line.text) for line in queries.log_of(run)) < logs.LOG_LIMIT
        assert datetime.fromisoformat(cluster.wait_for_end(run_now()).output["last_success_at"]) == first.finished_at

        cluster.wait_for_end(failing)
        state, error, traceback = ask(failing.id)
        assert (state, error) == ("FAILURE", "RunFailed('ValueError: rolled back')")
        assert 'raise ValueError("rolled back")' in traceback
        assert [line.text for line in queries.log_of(failing)] == ["inside the transaction"]
        assert TaskResult.objects.count() == 0
        assert ask("chord") == [[3, 7]]

        type(run).objects.filter(pk=failing.pk).delete()
        state, error, _ = ask(failing.id)
        assert (state, "has been pruned" in error) == ("FAILURE", True)
        assert ask(f"{failing.id} as my own id") == 3


def test_timeout_and_cancel_stop_any_body_and_its_subprocesses(cluster):
    cluster.load(bodies)
    cluster.start(concurrency=4)
    for manner in ("sleeps", "swallows", "holds the interpreter"):
        engine.define(manner, executor="stubborn", settings={"manner": manner}, timeout=AMPLE_SECONDS)
    engine.define("obliging", executor="stubborn", settings={"manner": "obliging"}, cancel_grace="1h")
    engine.define("deaf", executor="stubborn", settings={"manner": "sleeps"}, cancel_grace="0.5s")
    runs = {name: run_now(name) for name in ("obliging", "deaf", "sleeps", "swallows", "holds the interpreter")}
    for name in ("obliging", "deaf"):
        wait_for(lambda name=name: cluster.witnessed(job=name))
        operations.cancel(runs[name].id, actor="operator")

    ended = {name: cluster.wait_for_end(run) for name, run in runs.items()}
    timed_out = ("failed", f"timed out after {AMPLE_SECONDS}s")
    assert {name: (run.status, run.reason) for name, run in ended.items()} == {
        "obliging": ("cancelled", "cancelled by operator"),
        "deaf": ("cancelled", "cancelled by operator"),
        "sleeps": timed_out,
        "swallows": timed_out,
        "holds the interpreter": timed_out,
    }
    assert ended["obliging"].output == "stopped early"
    assert "time.sleep(300)" in ended["sleeps"].error
    wait_for(lambda: all(is_gone(entry["subprocess"]) for entry in cluster.witnessed()))


@pytest.mark.parametrize("pool", ["threads", "solo"])
def test_other_pools_record_runs_and_keep_timeouts(cluster, pool):
    engine.define(executor="probe", settings={"gate": "never"}, timeout="0.5s")
    engine.define("next", executor="probe")
    cluster.start_beat(wait=False)
    cluster.start_worker("--pool", pool)
    assert cluster.wait_for_end(run_now()).reason == "timed out after 0.5s"
    assert cluster.wait_for_end(run_now("next")).status == "succeeded"


@pytest.mark.stacks("redis")
def test_policies_hold_in_real_processes(cluster):
    def never_overlap(*names):
        events = sorted(
            (entry["at"], entry["event"])
            for name in names
            for event in ("start", "end")
            for entry in cluster.witnessed(event, job=name)
        )
        return len(events) > 2 and all(earlier[1] != later[1] for earlier, later in pairwise(events))

    slow = {"executor": "probe", "settings": {"seconds": 0.2}}
    engine.define("retrying", executor="probe", settings={"fail_attempts": 2}, retry={"attempts": 3, "delay": "1s"})
    engine.define("queueing", overlap="queue", **slow)
    engine.define("replacing", executor="probe", settings={"gate": "replacing"}, overlap="replace", cancel_grace=0)
    engine.define("elsewhere", executor="probe", queue=cluster.other_queue("special"))
    engine.define("expiring", executor="probe", queue=cluster.other_queue("unserved"), expires="1s")
    engine.define("catching up", "every 1s", misfire="all", **slow)
    for name in ("lock a", "lock b"):
        engine.define(name, overlap="allow", locks=["shared"], **slow)
    for name in ("retrying", "replacing", "elsewhere", "expiring", *["queueing", "lock a", "lock b"] * 3):
        run_now(name)
    wait_for(lambda: database.now() > engine.job("catching up").next_run_at + timedelta(seconds=3))
    beat, _ = cluster.start(concurrency=4)

    cluster.wait_for_runs("retrying", status="failed")
    beat.terminate()
    beat.wait()
    cluster.start_beat()
    wait_for(queries.log_of(engine.runs("replacing")[0]).exists)
    run_now("replacing")
    cluster.wait_for_runs("replacing", status="cancelled")
    cluster.open_gate("replacing")
    for name, count in (
        ("retrying", 1),
        ("queueing", 3),
        ("lock a", 3),
        ("lock b", 3),
        ("replacing", 1),
        ("catching up", 4),
    ):
        cluster.wait_for_runs(name, count, status="succeeded")
    assert engine.statuses("retrying") == ["failed", "failed", "succeeded"]
    assert never_overlap("queueing")
    assert never_overlap("replacing")
    assert never_overlap("lock a", "lock b")
    caught_up = [entry["slot"] for entry in cluster.witnessed(job="catching up")][:4]
    assert caught_up == sorted(run.scheduled_for.isoformat() for run in engine.runs("catching up"))[:4]
    assert cluster.wait_for_runs("expiring", status="missed")[0].reason == "expired before a worker started it"

    assert engine.statuses("elsewhere") == ["queued"]
    special = cluster.start_worker("--queues", cluster.other_queue("special"))
    assert cluster.wait_for_runs("elsewhere", status="succeeded")[0].worker == special.node_name

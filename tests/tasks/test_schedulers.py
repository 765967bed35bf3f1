"""Schedulers on real beats and workers."""

import pytest
from django.db.models import F

from steadybeat import Scheduler, schedulers
from steadybeat.alerts.models import Incident
from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import EVERYTHING, Change, Node, Run
from tests.support import engine
from tests.support.waiting import wait_for

MODULE = "tests.projects.declared"
BEGUN = ["before_any_task", "before"]
SUCCEEDED = ["on_success", "Scheduler.on_success", "on_any_success", "after", "after_any_task"]
FAILED = ["on_failure", "Scheduler.on_error", "on_any_error", "after", "after_any_task"]
OLD = {"RELEASE": "old"}
NEW = {"RELEASE": "new"}


def stop(process):
    process.terminate()
    process.wait(60)


def wait_for_first_tick(beat):
    """By then it has declared its jobs."""
    wait_for(Node.objects.filter(name__endswith=f":{beat.pid}", seen_at__gt=F("started_at")).exists)


def test_every_kind_of_call_runs_on_the_worker_with_its_callbacks_in_order(cluster):
    cluster.env["STEADYBEAT_MODULES"] += f",{MODULE}"
    beat, worker = cluster.start()
    wait_for(lambda: Run.objects.exclude(finished_at=None).count() == 10)

    def events(task):
        ends = [(run.status, run.output) for run in engine.runs(f"calls.{task}")]
        return ends, [entry["step"] for entry in cluster.witnessed("step", job=f"calls.{task}")]

    outputs = {"function": "once", "coroutine": "calls.coroutine", "celery": 3, "sharded": ["eu", "us"]}
    for task, output in outputs.items():
        assert events(task) == ([("succeeded", output)], BEGUN + SUCCEEDED)
    assert events("executor") == ([("failed", None), ("succeeded", {"attempt": 2})], BEGUN + FAILED + BEGUN + SUCCEEDED)
    assert events("slow") == ([("failed", None)], BEGUN + FAILED)
    assert events("barred") == ([("failed", None)], ["before_any_task", *FAILED])
    assert events("unwanted") == events("unwanted-celery") == ([("skipped", None)], [])
    assert "A callback failed" in queries.log_of(engine.runs("calls.function")[0]).get().text
    assert [engine.job(f"calls.{task}").state() for task in ("past", "off")] == ["finished", "disabled"]
    assert not cluster.witnessed("step", pid=beat.pid)

    stats = type("Calls", (Scheduler,), {"name": "calls"})().task("executor").stats()
    assert (stats.triggered, stats.succeeded, stats.failed, stats.last_status) == (2, 1, 1, "succeeded")

    stop(worker)
    life = ["on_startup", "scheduler_startup", "on_shutdown", "scheduler_shutdown"]
    assert [(entry["step"], entry["pid"]) for entry in cluster.witnessed("life")] == [(s, worker.pid) for s in life]


@pytest.mark.stacks("redis")
def test_rolling_deploy_with_old_and_new_code_side_by_side(cluster):
    cluster.env["STEADYBEAT_MODULES"] += f",{MODULE}"
    old_worker = cluster.start_worker(env=OLD, concurrency=1, wait=False)
    old_beat = cluster.start_beat(env=OLD)
    wait_for_first_tick(old_beat)
    operations.pause("rolling.paused", actor="test")
    assert cluster.wait_for_end(operations.run_now("rolling.only-old", actor="test")).output == "old"

    cluster.start_beat(env=NEW)
    wait_for(lambda: engine.job("rolling.kept").schedule == "0 2 * * *")
    handed_over = operations.run_now("rolling.only-new", actor="test")
    wait_for(lambda: Run.objects.get(pk=handed_over.pk).declined_at)
    cluster.start_worker(env=NEW, concurrency=1, wait=False)
    stop(old_beat)
    old_beat = cluster.start_beat(env=OLD)
    wait_for_first_tick(old_beat)
    assert engine.job("rolling.only-old").state() == "active"
    stop(old_beat)
    stop(old_worker)
    assert cluster.wait_for_end(handed_over).output == "new"

    wait_for(lambda: engine.job("rolling.only-old").state() == "retired")
    assert (engine.statuses("rolling.only-old"), engine.job("rolling.paused").state()) == (["succeeded"], "paused")
    assert Change.objects.filter(job_name="rolling.kept", action="updated").count() == 1

    schedulers.remove("rolling")
    wait_for(lambda: cluster.witnessed("shutdown", release="new"))
    assert not queries.jobs(EVERYTHING).filter(retired_at=None).exists()


def test_vanished_scheduler_alerts_until_an_operator_retires_it(cluster):
    cluster.env |= {"STEADYBEAT_ALERT_PLATFORM_SECONDS": "1", "STEADYBEAT_ALERT_PLATFORM_IGNORE": "no-worker"}
    with_scheduler = cluster.start_beat(env=OLD | {"STEADYBEAT_MODULES": MODULE}, wait=False)
    cluster.start_beat()
    wait_for_first_tick(with_scheduler)
    stop(with_scheduler)
    open_incidents = Incident.objects.filter(closed_at=None, subject="scheduler-gone:rolling")
    wait_for(open_incidents.exists)
    assert queries.jobs(EVERYTHING).filter(retired_at=None).count() == 3
    assert 'Retired 3 jobs of "rolling"' in cluster.command("retire-scheduler", "rolling").stdout
    assert not open_incidents.exists()


def test_task_that_would_drop_months_stops_the_start_up(cluster):
    beat = cluster.start_beat(env={"RELEASE": "faulty", "STEADYBEAT_MODULES": MODULE}, wait=False)
    assert beat.wait(60) != 0
    assert 'scheduler "never", task "close": only_on: this would skip whole months' in beat.log_path.read_text()
    assert (Node.objects.exists(), queries.jobs(EVERYTHING).exists()) == (False, False)


def test_beat_that_is_stopped_while_it_declares_exits(cluster):
    (cluster.folder / "stalling.py").write_text(
        "from steadybeat.tasks.schedulers import DeclarationWatch\n"
        "from tests.support.executors import pass_gate, witness\n"
        "DeclarationWatch.declare_schedulers = lambda _: witness('start') or pass_gate('never')\n"
    )
    beat = cluster.start_beat(env={"STEADYBEAT_MODULES": "stalling"})
    wait_for(cluster.witnessed)
    beat.terminate()
    wait_for(lambda: beat.poll() is not None or len(cluster.witnessed()) > 1)
    assert beat.poll() is not None

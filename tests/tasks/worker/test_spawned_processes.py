"""Pool processes that are spawned, as on macOS, behave as forked ones do."""

import psutil
import pytest

from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import Job, Origin, Run
from tests.projects import bodies, plain_bodies
from tests.support import engine
from tests.support.cluster import ROOT
from tests.support.processes import is_gone
from tests.support.up import descendants, start_up, survivors, wait_for_line
from tests.support.waiting import AMPLE_SECONDS, wait_for

HOST = "tests.projects.stock_host"
AS_ON_MACOS = """
from billiard import context
context._default_context._default_context = context._concrete_contexts["spawn"]
"""
MODULE = """
import logging
from django.db import connection
from steadybeat import Scheduler
from tests.support.executors import witness

def talk():
    print("printed by the body")
    logging.getLogger("shop").warning("logged by the body")
    was_open = connection.connection is not None
    connection.ensure_connection()
    return was_open

class Spawned(Scheduler):
    name = "spawned"

    def configure(self):
        self.task("talk").call(talk).manual().after(lambda: witness("after"))

    def on_startup(self):
        witness("life", step="on_startup")

    def on_shutdown(self):
        witness("life", step="on_shutdown")
"""


@pytest.fixture
def cluster(cluster):
    (cluster.folder / "sitecustomize.py").write_text(AS_ON_MACOS)
    (cluster.folder / "spawned_jobs.py").write_text(MODULE)
    cluster.load(bodies), cluster.load(plain_bodies)
    cluster.env["STEADYBEAT_MODULES"] += ",spawned_jobs"
    return cluster


def run(cluster, name, executor=None, **settings):
    if executor:
        engine.define(name, executor=executor, origin=Origin.FILE, settings=settings)
    return cluster.wait_for_end(operations.run_now(name, actor="test"))


def check_every_kind_of_run(cluster):
    wait_for(lambda: Job.objects.filter(name="spawned.talk").exists())
    talk = run(cluster, "spawned.talk")
    assert (talk.status, talk.output) == ("succeeded", False)
    assert "logged by the body" in "".join(line.text for line in queries.log_of(talk))
    assert "spawn_main" in " ".join(psutil.Process(talk.pid).cmdline())
    assert cluster.witnessed("after", pid=talk.pid)
    assert run(cluster, "tree", "tree", width=2).output == 8
    plain = run(cluster, "plain", "celery:plain.audited", args=["ab"], kwargs={"times": 2})
    assert (plain.status, plain.output) == ("succeeded", "abab")
    assert len(cluster.witnessed("before_start")) == 1


def test_up(cluster):
    up = start_up(cluster, ROOT / "examples/jobs.py", ROOT / "examples/jobs.yaml")
    check_every_kind_of_run(cluster)
    assert cluster.wait_for_runs("hello", status="succeeded")[0].output == {"greeted": "ops"}
    wait_for_line(up, r"info +spawned\.talk succeeded")
    assert "Traceback" not in cluster.logs()

    engine.define("late", executor="stubborn", settings={"manner": "swallows"}, timeout=AMPLE_SECONDS)
    engine.define("unwanted", executor="stubborn", settings={"manner": "sleeps"}, cancel_grace="0.1s")
    late, unwanted = (operations.run_now(name, actor="test") for name in ("late", "unwanted"))
    wait_for(lambda: cluster.witnessed(job="unwanted"))
    operations.cancel(unwanted.id, actor="operator")
    assert cluster.wait_for_end(unwanted).reason == "cancelled by operator"
    assert cluster.wait_for_end(late).reason == f"timed out after {AMPLE_SECONDS}s"
    assert all(is_gone(entry["subprocess"]) for job in ("late", "unwanted") for entry in cluster.witnessed(job=job))

    processes = descendants(up)
    up.terminate()
    assert up.wait(60) == 0
    wait_for(lambda: not survivors(processes))
    assert "Warning" not in cluster.logs()
    assert "SpawnPoolWorker-1]" not in cluster.logs()
    assert [entry["step"] for entry in cluster.witnessed("life")] == ["on_startup", "on_shutdown"]


@pytest.mark.stacks("redis")
@pytest.mark.parametrize("app", ["steadybeat", HOST])
def test_celery_worker(cluster, app):
    cluster.start_beat(app=app, wait=False)
    worker = cluster.start_worker(app=app, concurrency=1)
    check_every_kind_of_run(cluster)
    assert "printed by the body" in worker.log_path.read_text()
    assert run(cluster, "spawned.talk").output is False
    assert run(cluster, "dying", "celery:plain.dying").status == "lost"
    assert run(cluster, "spawned.talk").status == "succeeded"
    assert Run.objects.filter(job__name="spawned.talk").values("pid").distinct().count() == 2

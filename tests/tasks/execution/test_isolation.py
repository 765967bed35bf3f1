"""A body harms only its own run."""

import os
import signal

import pytest
from celery import Celery

from steadybeat.executors.builtin import Command
from steadybeat.executors.loading import register_executors
from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import Origin
from tests.projects import rude_bodies
from tests.support import engine
from tests.support.processes import is_gone
from tests.support.receivers import HttpReceiver
from tests.support.waiting import AMPLE_SECONDS, wait_for

SECRET = "sw0rdfish-sw0rdfish"
LAZY_LIBRARY = """
import logging, os, sys, warnings
sys.path.append("/vendored")
os.environ["LAZY"] = "set"
logging.getLogger(__name__).setLevel(40)
warnings.simplefilter("error", BytesWarning)
"""


@pytest.fixture
def rude(cluster):
    """Starts a run of a new job, whose body is the function of that name."""
    cluster.load(rude_bodies)
    register_executors([Command])
    cluster.env["STEADYBEAT_SECRET_KEY_OF_SHOP"] = SECRET

    def start(does, *, plain=False, **policies):
        name = f"job-{len(started)}"
        if plain:
            engine.define(name, executor="celery:rude", settings={"args": [does, name, "public"]}, **policies)
        else:
            settings = {"parts": does} if isinstance(does, list) else {"does": does, "key": "${secret:KEY_OF_SHOP}"}
            engine.define(name, executor="rude", settings=settings, origin=Origin.FILE, **policies)
        started.append(run := operations.run_now(name, actor="test"))
        run.name = name
        return run

    started = []
    return start


def log_of(run):
    return [line.text for line in queries.log_of(run)]


def started_pids(cluster, run):
    wait_for(lambda: cluster.witnessed("hanging", job=run.name))
    return [int(pid) for pid in (cluster.folder / f"pids-{run.name}").read_text().split()]


@pytest.mark.stacks("redis")
def test_nothing_of_a_stopped_run_is_alive_when_its_job_is_freed(cluster, rude):
    # After half a lease, the main process would kill a pool process before it had saved its traceback.
    cluster.env["STEADYBEAT_LEASE_SECONDS"] = "60"
    cluster.start(concurrency=9)
    bodies = ("hang_with_processes", "hang_with_threads", "hang_with_a_pool", "hang_and_swallow")
    cancelled = [rude(does, cancel_grace=0) for does in bodies]
    cancelled += [rude(["hang_with_threads"], cancel_grace=0), rude("hang_with_threads", plain=True, cancel_grace=0)]
    killed = rude("hang_with_processes")
    revoked = rude("hang_and_swallow", plain=True)
    timed_out = rude("hang_with_threads", timeout=2 * AMPLE_SECONDS)
    for run in cancelled:
        assert started_pids(cluster, run)
        operations.cancel(run.id, actor="operator")
    assert started_pids(cluster, killed)
    os.kill(cluster.witnessed("hanging", job=killed.name)[0]["pid"], signal.SIGKILL)
    assert started_pids(cluster, revoked)
    with Celery(broker=cluster.env["STEADYBEAT_BROKER_URL"], set_as_current=False) as app:
        app.control.revoke(str(engine.runs(revoked.name)[0].task_id), terminate=True)

    for run in (*cancelled, timed_out):
        ended = cluster.wait_for_end(run)
        assert ended.reason == (
            f"timed out after {2 * AMPLE_SECONDS}s" if run is timed_out else "cancelled by operator"
        )
        assert "time.sleep(300)" in (ended.error or ended.parts.get().error)
        assert log_of(run) == ["the last words"]
    assert [cluster.wait_for_end(run).status for run in (killed, revoked)] == ["lost", "cancelled"]
    assert {entry["job"]: entry["alive"] for entry in cluster.witnessed("freed")} == {
        run.name: [] for run in (*cancelled, timed_out, killed, revoked)
    }

    left = [rude(does, cancel_grace=0) for does in ("fail_with_threads", "fail_with_processes")]
    reported = rude("fail_and_report_it", cancel_grace="5m")
    assert {cluster.wait_for_end(run).reason for run in (*left, reported)} == {"ValueError: given up"}
    assert [log_of(run)[0].endswith("They were ended.") for run in left] == [True, True]
    assert log_of(reported) == ["reported"]
    script = "setsid sh -c 'echo $$ >pids-command; exec sleep 300' & until [ -s pids-command ]; do sleep 0.05; done"
    engine.define("command", executor="command", settings={"shell": script}, origin=Origin.FILE)
    assert cluster.wait_for_end(operations.run_now("command", actor="test")).status == "succeeded"
    assert [entry["alive"] for entry in cluster.witnessed("freed")][-4:] == [[]] * 4

    after = [rude("hang_with_a_pool") for _ in range(9)]
    assert all(started_pids(cluster, run) for run in after)
    assert "exitcode" not in cluster.logs()


@pytest.mark.parametrize("pool", ["solo", "threads"])
def test_other_pools_end_the_threads_that_python_can_end(cluster, rude, pool):
    cluster.start_beat(wait=False)
    cluster.start_worker("--pool", pool)
    run = rude("work_on_threads", cancel_grace=0)
    wait_for(lambda: cluster.witnessed("hanging"))
    operations.cancel(run.id, actor="operator")
    cluster.wait_for_end(run)
    engine.define("later", executor="probe", settings={"seconds": 1})
    assert cluster.wait_for_end(operations.run_now("later", actor="test")).status == "succeeded"
    assert max(entry["at"] for entry in cluster.witnessed("item")) < cluster.witnessed("freed")[0]["at"]
    assert cluster.wait_for_end(rude("use_process_pools")).output == [1, 2, 3]


@pytest.mark.parametrize(("pool", "kill"), [("prefork", os.kill), ("prefork", os.killpg), ("threads", os.kill)])
def test_bodies_and_their_subprocesses_end_with_a_worker_that_is_killed(cluster, rude, pool, kill):
    cluster.start_beat(wait=False)
    worker = cluster.start_worker("--pool", pool, concurrency=1)
    pids = started_pids(cluster, rude("hang_and_swallow"))
    kill(worker.pid, signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, pids)))


@pytest.mark.stacks("redis")
@pytest.mark.parametrize("project", ["standalone", "host"])
def test_a_body_leaves_nothing_for_later_runs(cluster, rude, project):
    def ended(does, **options):
        return cluster.wait_for_end(rude(does, **options))

    def look_around():
        run = ended("look_around")
        assert log_of(run) == ["logged", "printed"]
        return run.output

    (cluster.folder / "lazy_library.py").write_text(LAZY_LIBRARY)
    if project == "host":
        (cluster.folder / "host.py").write_text(
            "import os, celery\n"
            "from steadybeat.config.settings import *\n"
            "app = celery.Celery(broker=os.environ['STEADYBEAT_BROKER_URL'])\n"
            "app.conf.task_default_queue = os.environ['STEADYBEAT_QUEUE']\n"
        )
    cluster.start_beat(wait=False)
    if project == "host":
        cluster.start_worker(concurrency=1, app="host", env={"DJANGO_SETTINGS_MODULE": "host"})
    else:
        cluster.start_worker(concurrency=1)

    clean = look_around()
    assert ended("change_everything").status == "succeeded"
    assert look_around() == clean
    (first_key, _), (second_key, of_part) = ended(["change_everything", "look_around"]).output
    assert of_part == clean
    assert first_key != second_key
    assert ended("import_lazily").output == ended("import_lazily").output == [True, "set", 40, True]
    assert look_around() == clean

    for plain, key in ((False, "********"), (True, "public")):
        ways = ("given", "inherited", "raw", "bytes é", "error", "C")
        assert sorted(log_of(ended("print_in_every_way", plain=plain))) == sorted(f"{way} {key}" for way in ways)
        assert all(f"{way} {key}" in cluster.logs() for way in ways)
        forked = ended("fork", plain=plain)
        assert (forked.output, log_of(forked).count("from a fork")) == ([0, 7, 1, 0], 4)
        assert ended("use_process_pools", plain=plain).output == [1, 2, 3]
        assert ended("exit_well", plain=plain).status == "succeeded"
        assert ended("exit_badly", plain=plain).reason == "SystemExit: 3"

    assert log_of(ended("leave_things_running")) == ["pooled"]
    assert log_of(ended("meet_what_was_left")) == ["pooled ********"]
    wait_for(lambda: "outlived ********" in cluster.logs())
    assert cluster.logs().count("left behind ********") == 2
    assert SECRET not in cluster.logs()

    assert ended("change_everything", plain=True).status == "succeeded"
    assert look_around() == clean
    of_plain_task = ended("look_around", plain=True).output
    assert {name for name in clean if of_plain_task.get(name) == clean[name]} == {
        "pid",
        "transaction",
        "nice",
        "seeded",
    }

    for plain in (False, True):
        assert ended("lower_priority", plain=plain).status == "succeeded"
        assert (seen := look_around())["pid"] != clean["pid"]
        assert seen == (clean := clean | {"pid": seen["pid"]})


def test_a_secret_in_a_bytes_repr_reaches_no_record_log_or_alert(cluster, rude):
    cluster.env["STEADYBEAT_SECRET_KEY_OF_SHOP"] = "pässwörd-sw0rdfish"
    with HttpReceiver() as hook:
        cluster.env.update(STEADYBEAT_ALERT_URLS=hook.url, STEADYBEAT_ALERT_GATHER_SECONDS="0.2")
        cluster.start(concurrency=1)
        run = cluster.wait_for_end(rude("give_the_key_away"))
        alert = str(wait_for(lambda: hook.requests))
    assert run.reason == "ValueError: b'********'"
    assert log_of(run) == ["********"]
    for text in (run.error, alert, cluster.logs()):
        assert "********" in text
        assert "sw0rdfish" not in text

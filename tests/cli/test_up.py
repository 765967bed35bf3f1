"""`steadybeat up`: what it prints, what it restarts, and that it leaves nothing behind."""

import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from steadybeat.ledger import operations, queries
from tests.support import engine
from tests.support.cluster import ROOT
from tests.support.servers import free_port
from tests.support.up import descendants, start_up, survivors, wait_for_line
from tests.support.waiting import wait_for

MODULE = """
import logging, subprocess
from steadybeat import Executor
from tests.support.executors import pass_gate, witness

class Chatter(Executor):
    type = "chatter"

    def do_execute(self, run):
        print("printed by the body")
        logging.getLogger("shop").info("logged by the body")
        raise ValueError("red \\x1b[31m text")

class Spawner(Executor):
    type = "spawner"

    def do_execute(self, run):
        orphan = ["sh", "-c", "sleep 300 >/dev/null & echo $!"]
        pids = [
            subprocess.Popen(["sleep", "300"], start_new_session=True, env={}).pid,
            int(subprocess.check_output(orphan, start_new_session=True)),
            int(subprocess.check_output(orphan, env={})),
        ]
        witness("spawned", pids=pids)
        pass_gate("spawner")
"""


@pytest.fixture
def up(cluster):
    """Starts `up` with these jobs."""
    (cluster.folder / "jobs.py").write_text(MODULE)
    del cluster.env["C_FORCE_ROOT"]
    cluster.strays = []

    def start(*jobs, **env):
        (cluster.folder / "jobs.yaml").write_text(json.dumps({"jobs": jobs}))
        return start_up(cluster, "jobs.py", "jobs.yaml", env=env)

    yield start
    for process in cluster.strays:
        with suppress(psutil.Error):
            process.kill()


def job(executor, schedule="delay 0.3s", **fields):
    return {"name": executor, "executor": executor, "schedule": schedule, **fields}


def all_processes(cluster, process):
    """The processes of `up`, once a job has started subprocesses that try to escape the supervisor."""
    pids = wait_for(lambda: cluster.witnessed("spawned"))[-1]["pids"]
    found = [*descendants(process), *map(psutil.Process, pids)]
    cluster.strays += found
    return found


def test_examples_run_on_the_embedded_default_in_private_files(cluster):
    for name in ("DATABASE_URL", "BROKER_URL", "HOME", "QUEUE", "MODULES"):
        del cluster.env[f"STEADYBEAT_{name}"]
    for name in ("celery", "config", "tasks", "redis"):
        (cluster.folder / f"{name}.py").write_text("raise SystemExit('a file of the user was imported')")
    cluster.env["PYTHONPATH"] = str(ROOT)
    foreign = {"APP": "shop", "CELERY_BROKER_URL": "memory://"}
    process = start_up(cluster, *ROOT.glob("examples/jobs.*"), *ROOT.glob("examples/enqueuing/jobs.*"), env=foreign)

    wait_for_line(process, r"info +hello succeeded in \d")
    app = cluster.spawn(ROOT / "examples/enqueuing/app.py", env={"PYTHONPATH": f"{ROOT}/examples/enqueuing:{ROOT}"})
    assert app.wait(90) == 0, app.log_path.read_text()
    told = app.log_path.read_text()
    for line in ("user 7 is queued", "user 8 is cancelled", "acme is created", "20 edits made 1 run: Reindexed acme"):
        assert line in told
    listed = cluster.command("jobs").stdout
    assert "report:acme" in listed
    assert "report:initech" not in listed

    home = cluster.folder / ".steadybeat"
    names = set()
    for path in [home, *home.rglob("*")]:
        with suppress(FileNotFoundError):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
            names.add(path.name)
    assert {"ledger.sqlite3", "ledger.sqlite3-wal", "ledger.sqlite3-shm", "messages"} <= names
    output = process.log_path.read_text()
    assert "Broker: embedded" in output
    assert "5 created" in output
    assert "warning" not in output.lower()


@pytest.mark.stacks("redis", "rabbitmq")
def test_two_variables_move_it_to_servers_and_sigterm_lets_runs_finish(cluster, up):
    process = up(job("probe", settings={"gate": "go"}, queue=cluster.other_queue("billing")), job("chatter"))
    [running] = cluster.wait_for_runs("probe", status="running")
    wait_for_line(process, r"warning chatter failed in .*: ValueError: red \\x1b\[31m text")
    everything = descendants(process)

    process.terminate()
    wait_for_line(process, "Stopping")
    cluster.open_gate("go")

    assert process.wait(60) == 0
    assert survivors(everything) == []
    assert cluster.wait_for_end(running).status == "succeeded"
    notes = [line.text for line in queries.log_of(engine.runs("chatter", status="failed")[0])]
    assert notes == ["printed by the body", "logged by the body"]
    output = process.log_path.read_text()
    assert "Database: PostgreSQL" in output
    for noise in ("by the body", "\x1b", "received", "raised", "superuser", "celery@", "MainProcess", "guest:guest"):
        assert noise not in output


def test_dead_children_restart_and_a_second_ctrl_c_forces_the_stop(cluster, up):
    process = up(job("spawner", overlap="allow", schedule="manual"), job("noop"), STEADYBEAT_STOP_SECONDS="600")
    wait_for_line(process, "noop succeeded")
    operations.run_now("spawner", actor="test")
    # Not the first of the three: with its parents dead as well, nothing ties it to the worker any more.
    of_first_worker = all_processes(cluster, process)[-2:]

    for pid in wait_for_line(process, r"Started (?:beat|worker) \(pid (\d+)\)", 2):
        of_first_worker += psutil.Process(int(pid)).children()
        os.kill(int(pid), signal.SIGKILL)

    wait_for_line(process, "was killed by signal 9", 2)
    assert survivors(of_first_worker) == []
    wait_for_line(process, r"Worker \S+ is ready", 2)
    engine.define("later", "delay 1s", queue="named-after-the-start")
    cluster.wait_for_runs("later", status="succeeded")

    operations.run_now("spawner", actor="test")
    wait_for(lambda: len(cluster.witnessed("spawned")) == 2)
    everything = all_processes(cluster, process)
    cluster.signal_all(process, signal.SIGINT)
    wait_for_line(process, "Stopping")
    assert survivors(everything[-3:]) == everything[-3:]
    cluster.signal_all(process, signal.SIGINT)

    assert process.wait(60) == 0
    assert survivors(everything) == []
    assert engine.statuses("spawner")[-1] == "lost"
    assert engine.runs("spawner")[-1].reason.startswith("its process died while its worker was being stopped")
    assert "Traceback" not in process.log_path.read_text()


def test_nothing_outlives_its_own_sigkill(cluster, up):
    process = up(job("spawner"), STEADYBEAT_LOG_FORMAT="json")
    everything = all_processes(cluster, process)

    cluster.kill(process)

    wait_for(lambda: not survivors(everything))
    assert all(json.loads(line)["message"] for line in process.log_path.read_text().splitlines())


def test_nothing_outlives_its_terminal(cluster, up):
    (cluster.folder / "jobs.yaml").write_text(json.dumps({"jobs": [job("spawner")]}))
    window, terminal = os.openpty()
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "steadybeat", "up", f"--port={free_port()}", "jobs.py", "jobs.yaml"],
        env=cluster.env | {"STEADYBEAT_STOP_SECONDS": "0.2"},
        cwd=cluster.folder,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests may run under nohup.
    )
    cluster.strays.append(psutil.Process(process.pid))
    os.close(terminal)
    everything = all_processes(cluster, process)

    os.close(window)

    process.wait(60)
    assert survivors(everything) == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("broken.py", "import no_such_module", "cannot import broken.py: ModuleNotFoundError"),
        ("broken.yaml", "jobs: [{name: a, executor: nop, schedule: manual}]", 'did you mean "noop"'),
    ],
)
def test_faulty_source_ends_it_before_anything_starts(cluster, name, content, message):
    (cluster.folder / name).write_text(content)

    done = cluster.command("up", name, check=False)

    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert "Started" not in done.stdout


@pytest.mark.parametrize(("option", "value"), [("PROXY_COUNT", "many"), ("PROBE_PORT", "8001")])
def test_option_that_would_stop_a_child_ends_it_before_anything_starts(cluster, option, value):
    done = cluster.command("up", check=False, env={f"STEADYBEAT_{option}": value})

    assert done.returncode == 1
    assert f"STEADYBEAT_{option}" in done.stderr
    assert "Started" not in done.stdout

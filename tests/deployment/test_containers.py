"""The chart's own commands, variables, files and probes, run from the built wheel by a user who is not root."""

import json
import os
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
import redis

from steadybeat.access import accounts, roles
from tests.deployment import image
from tests.deployment.kubelet import Pod
from tests.deployment.rendering import TRIAL, Release, data_of, hook_events
from tests.support import databases, engine
from tests.support.waiting import wait_for

SLOW = """
import pathlib, tempfile, time
from steadybeat import Executor

class Slow(Executor):
    type = "slow"

    def do_execute(self, run):
        while not pathlib.Path(tempfile.gettempdir(), "go").exists():
            time.sleep(0.05)
        return {"user": __import__("os").getuid(), "package": __import__("steadybeat").__file__}
"""


@pytest.fixture
def node():
    """Gives a function that makes a pod. Not in tmp_path, which only its owner may enter."""
    pods = []
    previous_mask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="steadybeat-node-") as name:
        (folder := Path(name)).chmod(0o755)

        def pod(workload, existing, addresses=None):
            pods.append(Pod(workload, existing, folder / f"pod-{len(pods)}", variables, addresses))
            return pods[-1]

        try:
            variables = image.build(folder)
            yield pod
        finally:
            os.umask(previous_mask)
            for each in pods:
                each.kill()
                print(f"--- {each.name}\n{each.log() if (each.folder / 'log').exists() else ''}")


@pytest.fixture
def database_url(tmp_path):
    with databases.empty_database("postgres", tmp_path) as url:
        databases.connect_to(url)
        yield url


def lasting(release):
    return [found for found in release.all("Secret", "ConfigMap") if not hook_events(found)]


def set_up(node, release, event):
    hooks = release.hooks(event)
    (job,) = (found for found in hooks if found["kind"] == "Job")
    assert (pod := node(job, [found for found in hooks if found is not job])).run() == 0, pod.log()


def start_the_trials_redis(node):
    """Returns its URL."""
    trial = Release(TRIAL)
    pod = node(trial.get("Deployment", "redis"), lasting(trial))
    pod.start("--bind", "127.0.0.1", "--port", str(pod.port))
    wait_for(lambda: pod.passes("readiness"))
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(port=pod.port).ping()
    url = data_of(trial.get("Secret", "config"))["broker-url"]
    return url.replace("steadybeat-redis:6379", f"127.0.0.1:{pod.port}")


@pytest.mark.timeout(600)
def test_a_release_installs_runs_its_jobs_passes_its_probes_upgrades_and_stops_gently(database_url, node):
    values = TRIAL | {
        "trial": {"enabled": False},
        "database": {"url": database_url},
        "broker": {"url": start_the_trials_redis(node)},
        "secretKey": {"value": "k" * 32},
        "web": {"processes": 1},
        "ingress": {"enabled": True, "host": "jobs.example.com"},
        "modules": TRIAL["modules"] | {"slow.py": SLOW},
        "jobs": [*TRIAL["jobs"], {"name": "slow", "executor": "slow", "schedule": "delay 1h"}],
    }
    release = Release(values)
    set_up(node, release, "pre-install")
    pods = {
        name: node(release.get("Deployment", name), lasting(release)).start() for name in release.names("Deployment")
    }
    assert set(pods) == {"beat", "worker-default", "worker-reports", "web", "flower"}

    for pod in pods.values():
        for kind in ("startup", "readiness", "liveness"):
            wait_for(lambda pod=pod, kind=kind: pod.passes(kind), timeout=180, interval=0.2)
        assert psutil.Process(pod.process.pid).uids().real != 0
    (hello, *_) = wait_for(lambda: engine.runs("hello", status="succeeded"))
    assert hello.output == {"greeted": "Kubernetes"}
    wait_for(lambda: engine.runs("report", status="succeeded"))

    admin = ("admin", values["admin"]["password"])
    assert roles.role_of(accounts.find_user("admin")) is roles.Role.ADMIN
    assert pods["flower"].get("/flower/metrics").status_code == 401
    assert pods["flower"].get("/flower/metrics", auth=admin).status_code == 200
    for host in ("jobs.example.com", "steadybeat-web.jobs.svc"):
        assert pods["web"].get("/", headers={"Host": host}).status_code == 302

    service = {"steadybeat-web:80": f"127.0.0.1:{pods['web'].port}"}
    assert (check := node(release.get("Pod", "test"), lasting(release), service)).run() == 0, check.log()

    # The file with the job "report" is dropped.
    set_up(node, Release(values | {"jobFiles": {}}), "pre-upgrade")
    assert engine.job("report").retired_at
    assert not engine.job("hello").retired_at

    wait_for(lambda: engine.runs("slow", status="running"))
    for pod in pods.values():
        pod.process.send_signal(signal.SIGTERM)
    worker = pods["worker-default"]
    assert {pod.process.wait() for pod in pods.values() if pod is not worker} == {0}
    assert worker.process.poll() is None
    (worker.folder / "tmp" / "go").touch()
    assert worker.process.wait() == 0
    (slow,) = engine.runs("slow")
    assert slow.status == "succeeded"
    assert slow.output["user"] != 0
    assert Path(slow.output["package"]).is_relative_to(worker.folder.parent.resolve())

    lines = [json.loads(line) for pod in pods.values() for line in pod.log().splitlines()]
    assert any(line.get("job") == "hello" and line.get("run_id") == str(hello.id) for line in lines)
    assert not any(password in json.dumps(lines) for password in (admin[1], TRIAL["trial"]["password"]))
    assert (check := node(release.get("Pod", "test"), lasting(release), service)).run() == 1
    assert "no beat or no worker is alive" in check.log()

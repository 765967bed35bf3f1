"""The `steadybeat` command as a process."""

import json
import os
import socket
import subprocess
import sys

import pytest

from steadybeat.cli import main
from tests.support import engine

JOBS = """
jobs:
  - {name: flaky, executor: probe, schedule: manual, settings: {fail_attempts: 1}, retry: {attempts: 2, delay: 0}}
  - {name: daily, executor: noop, schedule: "@daily"}
"""
SETTINGS = """
from steadybeat.config.servers import database
DATABASES = {"default": database()}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "steadybeat"]
STEADYBEAT_TIMEZONE = "Asia/Tokyo"
"""


def test_apply_run_and_backfill_against_a_real_beat_and_worker(cluster):
    (cluster.folder / "jobs.yaml").write_text(JOBS)
    cluster.command("apply", "jobs.yaml")
    cluster.start(concurrency=1)

    done = cluster.command("run", "flaky", "--wait")
    cluster.command("backfill", "daily", "--from", "2020-01-01", "--to", "2020-01-03")

    assert done.stderr == ""
    assert done.stdout.count("started") == 2
    assert done.stdout.index("in do_execute") < done.stdout.index('"attempt": 2') < done.stdout.index("succeeded")
    assert engine.statuses("daily")[:3] == ["succeeded"] * 3


def test_help_and_preview_need_no_settings_and_create_nothing(cluster):
    bare = {"STEADYBEAT_DATABASE_URL": "", "STEADYBEAT_MODULES": "missing"}

    listed = cluster.command("--help", env=bare).stdout
    assert all(name in listed for name in main.list_commands(None))
    assert "hour 25" in cluster.command("preview", "0 25 * * *", env=bare, check=False).stderr
    assert not (cluster.folder / "home").exists()


@pytest.mark.stacks("redis")
def test_faults_of_the_set_up_get_a_message_each_without_the_password(cluster):
    (cluster.folder / "broken.py").write_text("1 / 0")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        server = f"ann:hunter2@127.0.0.1:{unanswered.getsockname()[1]}"
        env = {
            "STEADYBEAT_DATABASE_URL": f"postgres://{server}/jobs",
            "STEADYBEAT_BROKER_URL": f"redis://{server}/0",
            "STEADYBEAT_MODULES": "broken.py",
        }
        checked = cluster.command("check", env=env, check=False)
    misspelt = cluster.command("jobs", env={"STEADYBEAT_DATABASE_URL": f"postgress://{server}/jobs"}, check=False)

    assert checked.stderr == "steadybeat: these checks failed: modules, database, broker\n"
    assert "cannot import broken.py: ZeroDivisionError" in checked.stdout
    assert misspelt.stderr.startswith("steadybeat: STEADYBEAT_DATABASE_URL must start with")
    assert (checked.returncode, misspelt.returncode) == (1, 1)
    assert "hunter2" not in checked.stdout + misspelt.stderr


def test_a_closed_pipe_gives_no_traceback(cluster):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "steadybeat", "preview", "@daily"]
    done = subprocess.run(command, env=cluster.env, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=120)
    os.close(writer)

    assert done.returncode == 1
    assert done.stderr == "steadybeat: the output was cut short, because its reader closed the pipe\n"


def test_a_host_project_keeps_its_own_celery_app_and_options(cluster):
    (package := cluster.folder / "shop").mkdir()
    (package / "settings.py").write_text(SETTINGS)
    host = {"DJANGO_SETTINGS_MODULE": "shop.settings"}
    assert "has no Celery app" in cluster.command("jobs", env=host, check=False).stderr

    (package / "celery.py").write_text(
        "import atexit, sys\nfrom celery import Celery\napp = Celery('shop')\n"
        "@app.task(name='shop.bill')\ndef bill(): ...\n"
        "atexit.register(lambda: print('steadybeat.celery' in sys.modules))"
    )
    jobs = {"jobs": [{"name": "bill", "executor": "shop.bill", "schedule": "manual"}]}
    (cluster.folder / "jobs.yaml").write_text(json.dumps(jobs))
    manage = cluster.spawn("-m", "django", "steadybeat", "apply", "jobs.yaml", "--settings", "shop.settings")

    assert manage.wait(120) == 0
    assert manage.log_path.read_text().splitlines() == ["created    bill", "1 created", "False"]
    assert engine.job("bill").executor == "celery:shop.bill"
    assert "00:00:00+09:00" in cluster.command("preview", "@daily", env=host).stdout

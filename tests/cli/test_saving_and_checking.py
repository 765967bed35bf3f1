"""What `up`, `apply` and `check` learn from other processes."""

import re

import pytest

from steadybeat.ledger.jobs.channel_names import KnownChannels
from steadybeat.ledger.models import Node, NodeKind
from tests.support import engine
from tests.support.commands import job_file
from tests.support.servers import free_port
from tests.support.up import start_up, wait_for_line
from tests.support.waiting import wait_for

FOREIGN_APP = """
import os
from celery import Celery

app = Celery("foreign", broker=os.environ["STEADYBEAT_BROKER_URL"])
"""
TASK = """
from celery import shared_task

@shared_task(name="shop.task")
def task(): ...
"""


def test_up_retires_a_deleted_job_and_apply_knows_the_channels_of_its_beat(cluster):
    cluster.command("apply", job_file(cluster.folder / "other" / "jobs.yaml", "other"))
    cluster.command("apply", job_file(path := cluster.folder / "jobs.yaml", "kept", "deleted"))
    job_file(path, "kept")

    start_up(cluster, "jobs.yaml", env={"STEADYBEAT_ALERT_URLS": f"dba=json://127.0.0.1:{free_port()}"})
    wait_for(lambda: KnownChannels().names)

    assert [engine.job(name).state() for name in ("other", "kept", "deleted")] == ["active", "active", "retired"]
    refused = cluster.command("apply", job_file(path, "kept", alerts={"channels": ["dbaa"]}), check=False)
    assert 'no channel "dbaa"; did you mean "dba"?' in refused.stderr


@pytest.mark.stacks("redis")
def test_check_accepts_a_queue_that_a_worker_without_steadybeat_serves(cluster):
    (cluster.folder / "foreign.py").write_text(FOREIGN_APP)
    (cluster.folder / "shop.py").write_text(TASK)
    cluster.env["STEADYBEAT_MODULES"] += ",shop"
    queue = cluster.other_queue("x")
    foreign = cluster.start_worker("-Q", queue, concurrency=1, app="foreign", wait=False)
    cluster.start_worker(concurrency=1)
    engine.define("foreign", executor="celery:shop.task", queue=queue)
    engine.define("own")
    wait_for_line(foreign, "ready")
    wait_for(lambda: Node.objects.get(role=NodeKind.WORKER).queues)

    wait_for(lambda: re.search("(?m)^ok +queues +2 ", cluster.command("check", check=False).stdout))
    cluster.kill(foreign)
    checked = cluster.command("check", check=False)
    assert re.search(f'(?m)^failed +queues +.*"{queue}".*did you mean "{cluster.queue}"', checked.stdout)
    assert checked.returncode == 1

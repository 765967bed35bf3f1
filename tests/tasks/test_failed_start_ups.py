"""A beat or a worker that cannot do its duties stops, and says why."""

import pytest
from django.db import connection

from tests.support import databases, servers
from tests.support.cluster import Cluster

FAULTS = """
import os, sys
from celery.signals import worker_ready
from steadybeat.ledger import nodes
from steadybeat.tasks import probes

def fail(*_, **__):
    raise KeyError("the cause")

if os.environ["FAULT"] == "service":
    probes.start = fail  # A start-up step of both a beat and a worker.
else:
    beat = fail if os.environ["FAULT"] == "heartbeat" else lambda *_, **__: sys.exit("the cause")
    worker_ready.connect(lambda **_: setattr(nodes, "report_alive", beat), weak=False)
"""


def exit_output(process):
    assert process.wait(60) == 1
    return process.log_path.read_text()


def test_an_error_in_a_service_or_in_every_heartbeat_stops_the_process(cluster):
    (cluster.folder / "faults.py").write_text(FAULTS)
    cluster.env["STEADYBEAT_MODULES"] = "faults"
    starting = [
        cluster.start_beat(env={"FAULT": "service"}, wait=False),
        cluster.spawn("-m", "steadybeat", "worker", env={"FAULT": "service"}),
    ]
    running = [cluster.start_worker(concurrency=1, env={"FAULT": fault}, wait=False) for fault in ("heartbeat", "exit")]
    for process in starting:
        assert "steadybeat: cannot start: 'the cause'" in exit_output(process)
    for process in running:
        assert any("heartbeat fails" in line and "the cause" in line for line in exit_output(process).splitlines())


@pytest.mark.parametrize("vendor", ["sqlite", "postgres"])
def test_a_worker_refuses_a_database_that_is_not_migrated(vendor, tmp_path):
    with databases.empty_database(vendor, tmp_path) as url:
        cluster = Cluster(tmp_path, url)
        try:
            assert "the database is not migrated" in exit_output(cluster.start_worker(wait=False))
        finally:
            cluster.close()


def test_a_worker_stops_once_its_tables_are_gone(tmp_path):
    with databases.empty_database("sqlite", tmp_path) as url:
        databases.migrate(url)
        cluster = Cluster(tmp_path, url)
        try:
            worker = cluster.start_worker(concurrency=1)
            with connection.cursor() as cursor:
                cursor.execute("DELETE FROM django_migrations")
                cursor.execute("DROP TABLE steadybeat_node")
            assert "heartbeat fails: the database is not migrated" in exit_output(worker)
        finally:
            cluster.close()


def test_every_role_refuses_a_release_that_lacks_a_private_name(cluster):
    (cluster.folder / "sitecustomize.py").write_text("import billiard.common\ndel billiard.common._should_have_exited")
    commands = ["celery -A steadybeat worker", "celery -A steadybeat beat", "steadybeat check"]
    commands.append(f"steadybeat flower --port={servers.free_port()}")
    for process in [cluster.spawn("-m", *command.split()) for command in commands]:
        assert "has no billiard.common._should_have_exited, which Steadybeat needs" in exit_output(process)

"""No migration under a beat or a worker, and no process on the tables of a later version."""

import threading
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database, live_nodes, migrate
from steadybeat.ledger.models import Node, NodeKind, Run
from tests.support import databases, engine
from tests.support.cluster import Cluster
from tests.support.servers import free_port
from tests.support.waiting import wait_for
from tests.upgrade import installation

NEXT_MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = {dependencies}
    operations = [migrations.AddField("node", "later", models.IntegerField(null=True))]
"""
AS_THE_NEXT_VERSION = """
import runpy, sys, django.conf.global_settings as defaults
defaults.MIGRATION_MODULES = {"steadybeat": "next"}
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture
def installed(tmp_path):
    """A cluster on a database of its own, beside the code of a version with one more migration."""
    with databases.empty_database("sqlite", tmp_path) as url:
        databases.migrate(url)
        (tmp_path / "next").mkdir()
        (tmp_path / "next/__init__.py").write_text("import steadybeat.migrations as own; __path__ += own.__path__")
        latest = MigrationLoader(connection).graph.leaf_nodes("steadybeat")
        (tmp_path / "next/9999_next.py").write_text(NEXT_MIGRATION.format(dependencies=latest))
        cluster = Cluster(tmp_path, url)
        yield cluster
        cluster.close()
        print(cluster.logs()[-20_000:])


def next_version(cluster, *arguments):
    return cluster.spawn("-c", AS_THE_NEXT_VERSION, *arguments, label="next")


def refusal(process):
    status, output = process.wait(), process.log_path.read_text()
    assert status == 1, output
    assert "Traceback" not in output
    return output


def applied():
    return set(MigrationRecorder(connection).applied_migrations())


def test_every_way_to_migrate_refuses_until_the_last_process_has_ended(installed):
    beat, worker = installed.start(concurrency=1)
    before = applied()
    assert "up to date" in installed.command("migrate").stdout

    for process in [
        next_version(installed, "steadybeat", "migrate"),
        next_version(installed, "steadybeat", "up", f"--port={free_port()}"),
        next_version(installed, "django", "migrate", "--settings=steadybeat.config.settings"),
    ]:
        output = refusal(process)
        assert all(text in output for text in (f':{beat.pid}"', f'worker "{worker.node_name}"', "SIGTERM")), output

    engine.define(executor="probe", settings={"gate": "open"})
    operations.run_now("job", actor="test")
    wait_for(installed.witnessed)
    beat.terminate()
    worker.terminate()
    beat.wait()
    output = refusal(next_version(installed, "steadybeat", "migrate"))
    assert f'running: worker "{worker.node_name}". ' in output
    assert applied() == before

    installed.open_gate("open")
    worker.wait()
    assert next_version(installed, "steadybeat", "migrate").wait() == 0
    assert applied() - before == {("steadybeat", "9999_next")}

    for command in ["migrate", "beat", "worker"]:
        output = refusal(installed.spawn("-m", "steadybeat", command))
        assert "a later version of Steadybeat has migrated the database (9999_next)" in output


@contextmanager
def heartbeats_of_the_released_worker():
    stopping = threading.Event()

    def write():
        while not stopping.wait(0.1):
            with database.own_connection():
                Node.objects.filter(role=NodeKind.WORKER).update(seen_at=database.now())
        database.close_own_connection()

    (thread := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


@pytest.mark.every_database
def test_a_live_worker_is_found_in_the_tables_of_the_release(vendor, tmp_path):
    with installation.empty_installation(vendor, tmp_path):
        installation.restore(vendor)
        Node.objects.filter(role=NodeKind.BEAT).update(stopped_at=database.now())
        before = applied()
        with (
            heartbeats_of_the_released_worker(),
            pytest.raises(migrate.ProcessesAliveError, match='running: worker "worker0@'),
        ):
            migrate.migrate()
        assert applied() == before


@pytest.mark.parametrize(
    ("silent_for", "own_lease", "lease_of_its_run", "waits"),
    [(1, 20, 0, 19), (1, 2, 0, 19), (30, 100, 0, 70), (30, 20, 300, 270), (3600, 20, 0, 4)],
)
def test_a_silent_process_is_waited_for_until_its_lease_has_lapsed(
    clock, monkeypatch, silent_for, own_lease, lease_of_its_run, waits
):
    nodes.report_alive(Node(role=NodeKind.WORKER, name="worker"))
    engine.define()
    engine.claim(operations.run_now("job", actor="test"))
    Run.objects.update(due_at=clock.now + timedelta(seconds=lease_of_its_run))
    clock.advance(seconds=silent_for)
    monkeypatch.setattr(nodes, "lease", lambda: timedelta(seconds=own_lease))
    monkeypatch.setattr(live_nodes, "time", SimpleNamespace(sleep=lambda _: clock.advance(seconds=1)))

    began = clock.now
    assert live_nodes.find_alive(apps) == []
    assert clock.now - began == timedelta(seconds=waits)

"""`migrate`, `beat` and `worker`, each on its own."""

import json

import pytest

from steadybeat.ledger.models import Node, NodeKind
from tests.support import databases, engine, servers
from tests.support.up import wait_for_line

PASSWORD = "hunter2-secret"


@pytest.fixture
def unmigrated(cluster, vendor, db):
    with databases.empty_database(vendor, cluster.folder) as url:
        yield {"STEADYBEAT_DATABASE_URL": url}
    databases.connect_to(db)


def start(cluster, *arguments, env=None):
    return cluster.spawn("-m", "steadybeat", *arguments, label=arguments[0], env=env)


@pytest.mark.stacks("embedded", "redis", "mariadb")
def test_two_migrations_at_once_run_one_after_the_other(cluster, unmigrated):
    both = [start(cluster, "migrate", env=unmigrated) for _ in range(2)]

    assert [process.wait(120) for process in both] == [0, 0]
    first, second = sorted(process.log_path.read_text() for process in both)
    assert first.startswith("Applied ")
    assert second == "The database is up to date.\n"


@pytest.mark.parametrize(
    ("role", "option", "value", "message"),
    [
        ("beat", "BROKER_URL", "http://u:{password}@127.0.0.1:{port}", "STEADYBEAT_BROKER_URL must start with"),
        ("worker", "BROKER_URL", "redis://:{password}@127.0.0.1:{port}/0", "cannot reach the broker at redis://"),
        ("beat", "BROKER_URL", "amqp://u:{password}@127.0.0.1:{port}//", "cannot reach the broker at amqp://"),
        ("worker", "DATABASE_URL", "postgres://u:{password}@127.0.0.1:{port}/db", "cannot reach the database"),
        ("beat", "DATABASE_URL", "sqlite:///empty.sqlite3", 'empty.sqlite3); run "steadybeat migrate"'),
        ("worker", "MODULES", "no_such_module", "cannot import no_such_module"),
    ],
)
def test_mistake_in_the_set_up_gets_one_line(cluster, role, option, value, message):
    value = value.format(password=PASSWORD, port=servers.free_port())

    done = cluster.command(role, check=False, env={f"STEADYBEAT_{option}": value})

    assert done.returncode == 1
    [line] = (done.stdout + done.stderr).splitlines()
    assert message in line
    assert PASSWORD not in line


def test_beat_can_wait_for_migrations(cluster, unmigrated):
    beat = start(cluster, "beat", "--wait-for-servers", env=unmigrated)
    wait_for_line(beat, "Waiting: the database is not migrated")

    cluster.command("migrate", env=unmigrated)

    wait_for_line(beat, "Beat is ready")


def test_workers_have_distinct_names_take_options_and_log_json(cluster):
    engine.define("bad", "delay 1s", "probe", settings={"fail": True}, queue="billing")
    quiet = {"STEADYBEAT_LOG_FORMAT": "json", "STEADYBEAT_LOG_LEVEL": "warning"}
    worker = start(cluster, "worker", "--queues=billing", "--pool=threads", "--concurrency=3", env=quiet)
    other = start(cluster, "worker", "--pool", "solo", "-Q", "other", "-c", "1", "--without-mingle")
    start(cluster, "beat")

    wait_for_line(worker, "bad failed")
    wait_for_line(other, "is ready")

    entries = [json.loads(line) for line in wait_for_line(worker, "(.+)\n")]
    assert "info" not in {entry["level"] for entry in entries}
    entry = next(entry for entry in entries if "job" in entry)
    assert entry.items() >= {"job": "bad", "run_id": str(engine.runs("bad")[0].id), "status": "failed"}.items()
    workers = Node.objects.filter(role=NodeKind.WORKER)
    assert len({node.name for node in workers}) == 2
    assert sorted((node.queues, node.concurrency) for node in workers) == [(["billing"], 3), (["other"], 1)]


def test_up_in_a_host_project_keeps_its_app_and_its_logging(cluster, db):
    site = cluster.folder / "site" / "shop"
    site.mkdir(parents=True)
    (site / "__init__.py").touch()
    (site / "settings.py").write_text(
        "from steadybeat.config import servers\n"
        "DATABASES = {'default': servers.database()}\n"
        "INSTALLED_APPS = ['django.contrib.auth', 'django.contrib.contenttypes', 'steadybeat']\n"
    )
    (site / "celery.py").write_text(
        "from celery import Celery\n"
        "app = Celery('shop')\n"
        "app.conf.update(broker_transport='steadybeat.tasks.broker.file_transport:Transport', worker_concurrency=1)\n"
        "app.conf.worker_log_format = 'SHOP %(message)s'\n"
    )
    (site.parent / "manage.py").write_text(
        "import os, sys\n"
        "from django.core.management import execute_from_command_line\n"
        "sys.path.insert(0, os.path.dirname(__file__))\n"
        "os.environ['DJANGO_SETTINGS_MODULE'] = 'shop.settings'\n"
        "execute_from_command_line()\n"
    )
    engine.define("tick", "delay 1s")

    wait_for_line(cluster.spawn(site.parent / "manage.py", "steadybeat", "up"), "SHOP tick succeeded")

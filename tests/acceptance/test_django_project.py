"""The example project, moved from the stock scheduler to Steadybeat and back."""

from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest
from django.db import connection
from django_celery_beat.models import PeriodicTask

from steadybeat.alerts.models import Incident
from steadybeat.ledger import database, mirror_charge
from steadybeat.ledger.models import Job, Marker, Node, Run
from tests.support import databases, engine, periodic
from tests.support.cluster import ROOT, Cluster
from tests.support.own_servers import OwnRedis
from tests.support.waiting import wait_for

PROJECT = ROOT / "examples" / "django_project"

IN_THE_BROWSER = """
from django.contrib import admin
from django.test import Client
from billing.models import Employee
client = Client(SERVER_NAME="localhost")
client.force_login(Employee.objects.create_superuser("ops@example.com", "secret"))
assert not [model for model in admin.site._registry if model._meta.app_label == "steadybeat"]
assert client.get("/admin/django_celery_beat/periodictask/").status_code == 200
assert client.get("/jobs/", follow=True).status_code == 200
"""


@pytest.fixture
def redis():
    with OwnRedis() as server:
        yield server


@pytest.fixture
def shop(tmp_path, redis):
    with databases.empty_database("postgres", tmp_path) as url:
        databases.connect_to(url)
        cluster = Cluster(tmp_path, url)
        cluster.env = {key: value for key, value in cluster.env.items() if "STEADYBEAT" not in key or "LEASE" in key}
        cluster.env |= {"PYTHONPATH": f"{ROOT}:{PROJECT}", "DATABASE_URL": url, "BROKER_URL": redis.url, "DEBUG": "0"}
        yield cluster
        cluster.close()
        print(cluster.logs()[-20_000:])


def manage(shop, *arguments, status=0):
    process = shop.spawn(str(PROJECT / "manage.py"), *arguments, label="manage")
    assert process.wait() == status, process.log_path.read_text()
    return process.log_path.read_text()


def query(sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall()


def invoices(kind):
    """The task ids of the executions, oldest first."""
    return [task_id for (task_id,) in query("SELECT task_id FROM billing_invoice WHERE kind = %s ORDER BY id", kind)]


def wait_for_more(kind, count):
    wanted = len(invoices(kind)) + count
    wait_for(lambda: len(invoices(kind)) >= wanted)


def stop(process):
    process.terminate()
    process.wait()


def sends_of(stock_beat):
    lines = [line for line in stock_beat.log_path.read_text().splitlines() if "Sending due task" in line]
    return Counter(line.split("Sending due task ")[1].split()[0] for line in lines)


@pytest.mark.timeout(600)  # It starts a dozen processes, one after the other.
def test_switching_to_steadybeat_and_back_fires_nothing_twice(shop, redis):
    manage(shop, "migrate")
    manage(shop, "create_schedules")
    hourly = {"task": "billing.tasks.invoice", **periodic.every(1, "hours")}
    periodic.create("hourly", args='["hourly"]', last_run_at=database.now() - timedelta(hours=2), **hourly)
    worker = shop.start_worker(app="shop")
    stock = shop.start_beat("--scheduler", "django", "--max-interval", "1", app="shop", wait=False)
    wait_for(lambda: invoices("welcome") and invoices("hourly") and invoices("reminder"))
    assert '"sundays"' in manage(shop, "steadybeat", "check", status=1)

    # The new beats start while the old one still runs, as in a rolling deploy.
    beats = [shop.start_beat("--scheduler", "steadybeat", app="shop") for _ in range(2)]
    wait_for_more("usage", 2)
    assert not Run.objects.exists()
    stop(stock)
    shop.wait_for_runs("usage", 2, status="succeeded")
    assert engine.job("hourly").next_run_at == periodic.row("hourly").last_run_at + timedelta(hours=1)
    rows = set(PeriodicTask.objects.values_list("name", flat=True))
    assert set(Job.objects.values_list("name", flat=True)) == rows | {"billing.count"}
    assert {"reminders", "monthly", "celery.backend_cleanup"} <= rows

    manage(shop, "shell", "-c", IN_THE_BROWSER)

    on_duty = Node.objects.get(pk=Marker.objects.get(name="bridge.duty").value)
    beats.sort(key=lambda beat: on_duty.name.endswith(f":{beat.pid}"))
    shop.kill(beats.pop())
    periodic.update("daily", args='["edited"]')
    wait_for(lambda: engine.job("daily").settings["args"] == ["edited"])

    # The last beat dies with a run that its row has not been told of.
    with database.atomic():
        periodic.create("last", args='["last"]', start_time=database.now() + timedelta(seconds=2), **hourly)
    with database.atomic():
        PeriodicTask.objects.select_for_update().get(name="last")
        wait_for(lambda: invoices("last"))
        wait_for(lambda: not Run.objects.filter(stage="sending").exists() and shop.kill(beats[0]) is None)
    assert periodic.row("last").last_run_at is None
    stock_again = shop.start_beat("--scheduler", "django", "--max-interval", "1", app="shop", wait=False)
    wait_for(lambda: sends_of(stock_again)["usage"] >= 2)
    stop(stock_again)

    sent = sends_of(stock) + sends_of(stock_again)
    wait_for(lambda: not Run.objects.filter(finished_at=None).exists())
    recorded = engine.runs("usage", status="succeeded")
    wait_for(lambda: len(invoices("usage")) == sent["usage"] + len(recorded))
    assert len(set(invoices("usage"))) == len(invoices("usage"))
    assert [len(invoices(kind)) for kind in ("welcome", "hourly", "last", "sundays", "daily")] == [1, 1, 1, 0, 0]
    phase = engine.job("usage").anchor
    firsts = engine.runs("usage", attempt=1)
    slots = [(run.scheduled_for, run.last_slot or run.scheduled_for) for run in firsts]
    assert {later[0] - earlier[1] for earlier, later in pairwise([(phase, phase), *slots])} == {timedelta(seconds=2)}
    assert periodic.row("usage").total_run_count == sent["usage"] + sum(run.status != "missed" for run in firsts)
    results = query("SELECT status FROM django_celery_results_taskresult WHERE task_id = %s", str(recorded[0].task_id))
    assert results == [("SUCCESS",)]
    assert not Incident.objects.filter(job_id=engine.job("hourly").pk).exists()

    # Forward once more. The broker loses a row's message, and that shows.
    stop(worker)
    beat = shop.start_beat("--scheduler", "steadybeat", app="shop")
    wait_for(lambda: mirror_charge.current().is_settled)
    periodic.create("dropped", task="billing.tasks.invoice", args='["dropped"]', **periodic.clocked("2020-01-01"))
    shop.wait_for_runs("dropped", stage="sent")
    redis.kill()
    redis.start()
    shop.start_worker(app="shop")
    shop.wait_for_runs("dropped", status="lost")
    stop(beat)
    assert periodic.row("usage").last_run_at == engine.job("usage").last_run_at
    assert [len(invoices(kind)) for kind in ("welcome", "hourly", "last", "dropped")] == [1, 1, 1, 0]

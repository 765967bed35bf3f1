"""The example project, moved from the stock scheduler to Steadybeat and back."""

import signal
from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest
from django.db import connection
from django.db.models import F
from django_celery_beat.models import PeriodicTask

from steadybeat.alerts.models import Incident
from steadybeat.ledger.bridge import handover
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Node, Run
from tests.support import databases, engine, periodic, postgres
from tests.support.cluster import ROOT, Cluster
from tests.support.own_servers import OwnRedis
from tests.support.waiting import wait_for

PROJECT = ROOT / "examples" / "django_project"

SET_UP_AND_BROWSE = """
from django.contrib import admin
from django.core.management import call_command
from django.test import Client
from billing.models import Employee
call_command("migrate")
call_command("create_schedules")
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


def freeze_when(shop, process, condition):
    """Asked while the process is frozen, the condition still holds when the next signal arrives."""

    def is_caught():
        shop.signal_all(process, signal.SIGSTOP)
        if not (holds := condition()):
            shop.signal_all(process, signal.SIGCONT)
        return holds

    wait_for(is_caught)


def start_stock(shop):
    return shop.start_beat("--scheduler", "django", "--max-interval", "1", "-l", "debug", app="shop", wait=False)


def stop_stock(shop, beat):
    """It exits in mid-tick, and could have logged and counted a task that it has not sent."""
    freeze_when(shop, beat, lambda: "beat: Waking up" in beat.log_path.read_text().splitlines()[-1])
    beat.terminate()
    shop.signal_all(beat, signal.SIGCONT)
    beat.wait()


def sends_of(stock_beat):
    lines = [line for line in stock_beat.log_path.read_text().splitlines() if "Sending due task" in line]
    return Counter(line.split("Sending due task ")[1].split()[0] for line in lines)


@pytest.mark.timeout(600)  # It starts nine processes.
def test_switching_to_steadybeat_and_back_fires_nothing_twice(shop, redis):
    manage(shop, "shell", "-c", SET_UP_AND_BROWSE)
    hourly = {"task": "billing.tasks.invoice", **periodic.every(1, "hours")}
    periodic.create("hourly", args='["hourly"]', last_run_at=database.now() - timedelta(hours=2), **hourly)
    worker, stock = shop.start_worker(app="shop", concurrency=1, wait=False), start_stock(shop)
    assert '"sundays"' in manage(shop, "steadybeat", "check", status=1)
    wait_for(lambda: invoices("welcome") and invoices("hourly") and invoices("reminder"))

    # The new beats start while the old one still runs, as in a rolling deploy.
    beats = [shop.start_beat("--scheduler", "steadybeat", app="shop", wait=False) for _ in range(2)]
    wait_for(lambda: Node.objects.filter(role="beat", seen_at__gt=F("started_at")).count() == 2)
    wait_for_more("usage", 1)
    assert not engine.runs("usage")
    stop_stock(shop, stock)
    shop.wait_for_runs("usage", 2, status="succeeded")
    assert engine.job("hourly").next_run_at == periodic.row("hourly").last_run_at + timedelta(hours=1)
    rows = set(PeriodicTask.objects.values_list("name", flat=True))
    assert set(Job.objects.values_list("name", flat=True)) == rows | {"billing.count"}
    assert {"reminders", "monthly", "celery.backend_cleanup"} <= rows

    on_duty = Node.objects.get(pk=Marker.objects.get(name="bridge.duty").value)
    beats.sort(key=lambda beat: on_duty.name.endswith(f":{beat.pid}"))
    shop.kill(beats.pop())
    periodic.update("daily", args='["edited"]')
    wait_for(lambda: engine.job("daily").settings["args"] == ["edited"])

    # The last beat dies with a run that its row has not been told of.
    last = periodic.create("last", task="billing.tasks.invoice", args='["last"]', **periodic.clocked("2100-01-01"))
    with postgres.connect(shop.env["DATABASE_URL"]) as slow_request:
        slow_request.execute("SELECT 1 FROM django_celery_beat_periodictask WHERE id = %s FOR UPDATE", [last.pk])
        last.clocked.clocked_time = database.now()
        last.clocked.save()
        wait_for(lambda: invoices("last"))
        freeze_when(shop, beats[0], lambda: not Run.objects.filter(stage="sending").exists())
        shop.kill(beats[0])
    assert (periodic.row("last").enabled, periodic.row("last").last_run_at) == (True, None)
    stock_again = start_stock(shop)
    wait_for(lambda: sends_of(stock_again)["usage"] >= 2)
    stop_stock(shop, stock_again)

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
    wait_for(lambda: handover.current().is_settled)
    periodic.create("dropped", task="billing.tasks.invoice", args='["dropped"]', **periodic.clocked("2020-01-01"))
    shop.wait_for_runs("dropped", stage="sent")
    redis.kill()
    redis.start()
    shop.start_worker(app="shop", concurrency=1)
    shop.wait_for_runs("dropped", status="lost")
    stop(beat)
    assert periodic.row("usage").last_run_at == engine.job("usage").last_run_at
    assert [len(invoices(kind)) for kind in ("welcome", "hourly", "last", "dropped")] == [1, 1, 1, 0]

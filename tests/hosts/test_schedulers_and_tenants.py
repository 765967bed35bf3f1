"""Hosts whose schedules are not all in django-celery-beat's one table."""

import importlib.util
from datetime import timedelta

import pytest

from steadybeat.ledger import operations
from steadybeat.ledger.bridge import handover
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job
from tests.support import databases, engine, periodic, servers
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for

HOST = "tests.hosts.scheduler_host"
APP, OWN_SCHEDULER = f"{HOST}.celery", f"{HOST}.schedulers:ReportScheduler"

WITH_A_REPORT = f"""
from django.core.management import call_command
from {HOST}.models import Report
call_command("migrate", run_syncdb=True)
Report.objects.create(name="report")
"""
WITH_A_TENANT = f"""
from django.core.management import call_command
from django.db import connection, transaction
from django_celery_beat.models import IntervalSchedule, PeriodicTask
from django_tenants.utils import schema_context
from {HOST}.models import Domain, Tenant

def create(name):
    every = IntervalSchedule.objects.create(every=1, period="seconds")
    return PeriodicTask.objects.create(name=name, task="host.note", args=f'["{{name}}"]', interval=every)

call_command("migrate_schemas", "--shared", "--run-syncdb", verbosity=0, skip_checks=False)
Tenant.objects.create(schema_name="acme")
call_command("migrate", verbosity=0, skip_checks=False)
public = create("public")
with schema_context("acme"):
    assert create("theirs").pk == public.pk
    PeriodicTask.objects.get().delete()
    with transaction.atomic():
        row = create("theirs")
        row.delete()
        row.pk = public.pk
        row.save()
    row.interval.every = 9
    row.interval.save()
    call_command("check")
    assert connection.schema_name == "acme"
"""
SAVE_AS_THE_TENANT = """
from django_celery_beat.models import PeriodicTask
from django_tenants.utils import schema_context
with schema_context("acme"):
    row = PeriodicTask.objects.get()
    row.save()
    row.refresh_from_db()
    assert (row.last_run_at, row.total_run_count) == (None, 0)
    row.delete()
"""


@pytest.fixture
def host(tmp_path):
    with databases.empty_database("postgres", tmp_path) as url:
        databases.connect_to(url)
        cluster = Cluster(tmp_path, url, "redis")
        cluster.env |= {"DJANGO_SETTINGS_MODULE": f"{HOST}.settings", "STEADYBEAT_MODULES": ""}
        yield cluster
        cluster.close()
        print(cluster.logs()[-20_000:])


def shell(host, code):
    process = host.spawn("-c", f"import django; django.setup()\n{code}", label="shell")
    assert process.wait() == 0, process.log_path.read_text()
    assert "mirror it later" not in process.log_path.read_text()


def wait_for_more(host, count=2, **facts):
    wanted = len(host.witnessed("sent", **facts)) + count
    wait_for(lambda: len(host.witnessed("sent", **facts)) >= wanted)


def start_beat(host, scheduler, **options):
    return host.start_beat("--scheduler", scheduler, app=APP, **{"wait": scheduler == "steadybeat"} | options)


def stop(process):
    process.terminate()
    process.wait()


def test_scheduler_with_its_own_model_is_refused_and_then_runs_beside(host):
    host.env["SCHEDULER"] = OWN_SCHEDULER
    shell(host, WITH_A_REPORT)
    periodic.create("row", task="host.note", args='["row"]', **periodic.every(1, "seconds"))
    refused, checked = start_beat(host, "steadybeat", wait=False), host.command("check", check=False)
    assert refused.wait() == checked.returncode == 1
    for output in refused.log_path.read_text(), checked.stdout:
        assert f"{OWN_SCHEDULER}: the schedules that it reads from scheduler_host.Report would stop" in output

    host.env["SCHEDULER"] = "steadybeat"
    start_beat(host, OWN_SCHEDULER)
    wait_for_more(host, label="entry", by="other")
    ours = start_beat(host, "steadybeat")
    wait_for_more(host, label="entry", by="steadybeat")
    before = host.witnessed("sent", label="entry", by="other")
    wait_for_more(host, label="report", by="other")
    wait_for_more(host, label="row", by="steadybeat")
    assert host.witnessed("sent", label="entry", by="other") == before
    stop(ours)
    wait_for_more(host, label="entry", by="other")
    assert not host.witnessed("sent", label="row", by="other")


def test_rows_of_a_tenant_never_touch_a_public_job_through_a_switch_and_back(host):
    if not importlib.util.find_spec("django_tenants"):
        servers.missing("django-tenants")
    host.env["TENANTS"] = "1"
    shell(host, WITH_A_TENANT)
    assert [(job.name, job.schedule, job.version) for job in Job.objects.all()] == [("public", "every 1s", 1)]
    beat, checked = start_beat(host, "steadybeat"), host.command("check", check=False)
    assert checked.returncode == 1
    assert 'the schema "acme": "theirs"' in checked.stdout
    wait_for(lambda: periodic.row("public").total_run_count)
    shell(host, SAVE_AS_THE_TENANT)
    wait_for_more(host, label="public")
    assert {each["label"] for each in host.witnessed("sent")} == {"public", "entry"}

    # Back, with a paused job.
    operations.pause("public", actor="me")
    stop(beat)
    stock = start_beat(host, "django")
    wait_for(lambda: not handover.current().since and engine.runs("public", status="skipped"))
    wait_for_more(host, label="entry", by="other")
    assert not host.witnessed("sent", label="public", by="other")

    # Forward, after a clean stop: a slot in the gap is not in doubt.
    stop(stock)
    last_run_at = database.now() - timedelta(hours=1, seconds=1)
    periodic.create("gap", task="host.note", args='["gap"]', last_run_at=last_run_at, **periodic.every(1, "hours"))
    start_beat(host, "steadybeat")
    wait_for(lambda: host.witnessed("sent", label="gap"))

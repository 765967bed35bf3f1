"""Every console page and API list, with 100,000 jobs and a million runs: the median of five requests each."""

import statistics
import time
from urllib.request import Request, urlopen

from django.conf import settings
from django.test import Client

from benchmarks.bulk_data import NTH_ID, NTH_TIME, add_enqueued_runs, add_past_runs, catch_up_on_history, copy_rows
from benchmarks.report import Figure
from benchmarks.rig import execute, rig
from steadybeat.access import accounts, roles
from steadybeat.alerts.models import Alert, Delivery, Incident
from steadybeat.config import web
from steadybeat.ledger import operations
from steadybeat.ledger.models import Change, Job, LogLine, Part, Run, Stage, Status
from tests.support import engine, servers
from tests.support.waiting import wait_for

JOBS = 100_000
BUSY_JOB_RUNS = 200_000
CROWD = 200_000
"""One more job has this many enqueued runs of each kind: finished, waiting and delayed."""
PARTS = 100_000
LIMIT_MS = 200
_REQUESTS = 5


def console_pages():
    with rig() as cluster:
        paths = _paths(*_fill())
        cookie = session_of(accounts.create_user("admin", "only for measuring", roles.Role.ADMIN))
        address = start_web(cluster)
        times = {label: median_milliseconds(f"{address}/{path}", cookie) for label, path in paths.items()}
    yield Figure(f"Console and API: median of {len(times)} addresses", statistics.median(times.values()), "ms")
    for rank, label in enumerate(sorted(times, key=times.get, reverse=True)):
        if not rank or times[label] > LIMIT_MS:
            yield Figure(f"Console and API: slowest, `/{label}`", times[label], "ms", at_most=LIMIT_MS)


def session_of(user):
    """The headers of that user's requests."""
    client = Client(headers={"Host": "localhost"})
    client.force_login(user)
    return {"Cookie": client.cookies[settings.SESSION_COOKIE_NAME].OutputString(attrs=())}


def start_web(cluster):
    """Returns its address."""
    port = servers.free_port()
    cluster.spawn("-m", "steadybeat", "web", f"--port={port}", env={"STEADYBEAT_SECRET_KEY": web.secret_key()})
    wait_for(lambda: servers.is_listening(port))
    return f"http://127.0.0.1:{port}"


def median_milliseconds(url, headers):
    return statistics.median(map(_milliseconds, [Request(url, headers=headers)] * _REQUESTS))


def _paths(busy, old, quiet, crowded, run, incident):
    lists = ["?status=" + status for status in ("succeeded", "failed", "lost", "running", "cancelled", "queued")]
    searches = ["?q=job-7", "?q=nothing", "?origin=code", "?executor=probe"]
    job_tabs = [
        "",
        "logs/",
        "logs/?before=" + "0" * 32,
        "logs/?status=failed",
        "logs/?status=lost",
        "history/",
        "alerts/",
        "changes/",
        "edit/",
    ]
    patterns = [
        *["", "incidents/", "incidents/?state=open", "incidents/{incident}/", "alerts/"],
        *["workers/", "executors/", "activity/", "jobs/new/"],
        *(f"jobs/{query}" for query in ["", "?after=job-f", "?q=busy", "?q=old", "?q=crowded", *searches]),
        *(f"jobs/?state={state}" for state in ("failing", "running", "paused", "retired")),
        *(f"jobs/{{{job}}}/{tab}" for job in ("busy", "old", "quiet", "crowded") for tab in job_tabs),
        *(f"runs/{query}" for query in ["", *lists]),
        *(f"runs/{{run}}/{rest}" for rest in ("", "?status=failed", "?status=lost", "log/0/")),
        *(f"api/v1/{name}" for name in ("overview", "workers", "beats", "executors", "mutes")),
        *(f"api/v1/jobs{query}" for query in ("", "?search=nothing", "?state=paused", "?last_status=lost", "/busy")),
        *(f"api/v1/runs{query}" for query in ["", "?job=busy", "?job=old", "?job=old&status=failed", *lists]),
        *(f"api/v1/runs/{{run}}/{name}" for name in ("log", "attempts", "parts", "parts?status=lost")),
        *(f"api/v1/{name}{query}" for name in ("incidents", "alerts", "changes") for query in ("", "?job=old")),
    ]
    ids = {"busy": busy, "old": old, "quiet": quiet, "crowded": crowded, "run": run, "incident": incident}
    return {each: each.format(**ids) for each in patterns}


def _fill():
    """Two jobs have a long history, one of them long ago. The other jobs are stored in random name order."""
    busy, old = (engine.define(name, "* * * * *", keep_runs="all") for name in ("busy", "old"))
    operations.run_now("busy", actor="benchmark")
    [run] = engine.tick_and_execute(Status.FAILED)[:1]
    copy_rows(
        Job,
        JOBS - 2,
        name="'job-' || md5(n::text)",
        schedule="mod(n, 60) || ' ' || mod(n, 24) || ' * * *'",
        next_run_at="now() + (3600 + n) * interval '1 second'",
        failure_streak="(mod(n, 5000) = 0)::int",
        paused="mod(n, 3000) = 0",
    )
    any_job = f"{old.pk} + 1 + mod(n::bigint * 7919, {JOBS - 2})"
    status = "CASE WHEN mod(n, 20011) = 0 THEN 'lost' WHEN mod(n, 53) = 0 THEN 'failed' ELSE 'succeeded' END"
    owner = f"CASE WHEN n < {BUSY_JOB_RUNS} THEN {old.pk} WHEN mod(n, 4) = 0 THEN {busy.pk} ELSE {any_job} END"
    add_past_runs(job_id=owner, status=status)
    execute("UPDATE steadybeat_run SET status = 'running', stage = 'running' WHERE due_at > now() - interval '200s'")
    level = {"name": "item", "total": PARTS, "succeeded": PARTS, "failed": 0}
    Run.objects.filter(pk=run.pk).update(levels=[level], status=Status.FAILED, stage=Stage.DONE)
    Part(id=run.id, task_id=run.id, run=run, level="item", stage=Stage.DONE, due_at=run.due_at).save()
    LogLine(run=run, at=run.due_at, level=20, text="A line of an ordinary length, with a number in it: 12345").save()
    copy_rows(Part, PARTS, id=NTH_ID, status=status)
    copy_rows(LogLine, 10_000)
    copy_rows(Change, 2 * JOBS, job_name="CASE WHEN n < 20000 THEN 'old' ELSE 'job-' || md5((n / 2)::text) END")
    incident = Incident.objects.get()
    copy_rows(
        Incident,
        50_000,
        id=NTH_ID,
        open_key="NULL",
        job_id=any_job,
        closed_at=f"CASE WHEN mod(n, 500) > 0 THEN {NTH_TIME} END",
    )
    copy_rows(Alert, 100_000, job_id=any_job, incident_id=NTH_ID)
    Delivery(alert=Alert.objects.earliest("id"), channel="ops", state="sent", created_at=run.due_at).save()
    copy_rows(Delivery, 100_000, alert_id="alert_id + n")
    crowded = add_enqueued_runs("crowded", finished=CROWD, pending=CROWD, delayed=CROWD)
    catch_up_on_history()
    return busy.pk, old.pk, old.pk + 1, crowded.pk, run.id, incident.id


def _milliseconds(request):
    started = time.perf_counter()
    with urlopen(request) as response:
        response.read()
    assert response.url == request.full_url, "the session was not accepted"
    return 1000 * (time.perf_counter() - started)

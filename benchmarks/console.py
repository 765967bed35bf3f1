"""Every console page and API list, with 100,000 jobs and a million runs: the median of five requests each."""

import json
import statistics
import time
from urllib.parse import quote
from urllib.request import Request, urlopen

from django.conf import settings
from django.test import Client

from benchmarks.bulk_data import (
    NTH_ID,
    NTH_TIME,
    RUNS,
    add_enqueued_runs,
    add_past_runs,
    catch_up_on_history,
    copy_rows,
)
from benchmarks.report import Figure
from benchmarks.rig import execute, rig, vacuum
from steadybeat import enqueue_many
from steadybeat.access import accounts, roles
from steadybeat.alerts.models import Alert, Delivery, Incident
from steadybeat.config import web
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.holds import holding
from steadybeat.ledger.models import Change, Job, LogLine, Node, NodeKind, Part, Run, Stage, Status
from tests.support import engine, servers
from tests.support.waiting import wait_for

JOBS = 100_000
BUSY_JOB_RUNS = 200_000
CROWD = 200_000
"""One more job has this many enqueued runs of each kind: finished, waiting and delayed."""
PARTS = 100_000
LINES_A_RUN = 3
WORKERS = 20
LIMIT_MS = 200
SEARCH_LIMIT_MS = 2000
_REQUESTS = 5
_RARE = "4711-B"
"""Only one of the oldest runs has logged it."""
_SEARCHES = [
    *(f"runs/search/?q={phrase}" for phrase in (_RARE, "nowhere", "shipped")),
    *(f"api/v1/logs?grep={phrase}" for phrase in (quote("нигде"), "nowhere&status=failed,lost&since=7d")),
]
_UPCOMING = ["upcoming/", "upcoming/?from=01:00&to=03:00", "upcoming/?to=7d", "api/v1/upcoming"]
_OF_PLATFORM = ["", "workers/", "holds/", *(f"api/v1/{name}" for name in ("overview", "queues", "holds"))]


def console_pages(scale=1):
    with rig() as cluster:
        paths = _paths(*_fill(scale))
        cookie = session_of(accounts.create_user("admin", "only for measuring", roles.Role.ADMIN))
        address = start_web(cluster)

        def measure(path, requests=_REQUESTS):
            return median_milliseconds(f"{address}/{path}", cookie, requests)

        yield from _figures("Console and API", {label: measure(path) for label, path in paths.items()}, LIMIT_MS)
        yield from _figures("Log search", {path: measure(path, 3) for path in _SEARCHES}, SEARCH_LIMIT_MS)
        yield Figure("Log search: requests to reach the oldest runs", _requests_to_find_rare_line(address, cookie), "")
        started = time.perf_counter()
        holding.hold(actor="benchmark")
        yield Figure("Holding every job", time.perf_counter() - started, "s")
        vacuum()
        during = [*_OF_PLATFORM, "upcoming/", "jobs/", "jobs/?state=held", "runs/"]
        yield from _figures("During that hold", {path: measure(path) for path in during}, LIMIT_MS)


def _figures(subject, times, limit):
    yield Figure(f"{subject}: median of {len(times)} addresses", statistics.median(times.values()), "ms")
    for rank, label in enumerate(sorted(times, key=times.get, reverse=True)):
        if not rank or times[label] > limit:
            yield Figure(f"{subject}: slowest, `/{label}`", times[label], "ms", at_most=limit)


def _requests_to_find_rare_line(address, headers):
    """A search answers in time by stopping early, so its time alone says little."""
    cursor, requests = "", 0
    while cursor is not None:
        requests += 1
        with urlopen(Request(f"{address}/api/v1/logs?grep={_RARE}&cursor={quote(cursor)}", headers=headers)) as answer:
            found = json.load(answer)
        if found["items"]:
            return requests
        cursor = found["next_cursor"]
    raise AssertionError("the search missed the line")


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


def median_milliseconds(url, headers, requests=_REQUESTS):
    return statistics.median(map(_milliseconds, [Request(url, headers=headers)] * requests))


def _paths(busy, old, quiet, crowded, run, incident):
    lists = ["?status=" + status for status in ("succeeded", "failed", "lost", "running", "cancelled", "queued")]
    searches = ["?q=job-7", "?q=nothing", "?origin=code", "?executor=probe"]
    searches += [f"?q={quote(words)}" for words in ("отчёт", "école", "нигде")]
    lists += ["?status=failed,lost", "?status=failed,lost&since=7d", "?since=7d&until=6d", "?key=a", "?cause=timeout"]
    lists += ["?team=support", "?tag=nightly&status=succeeded", "?tag=nightly&status=failed,lost&since=7d"]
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
        "cancel/",
    ]
    patterns = [
        *_OF_PLATFORM,
        *_UPCOMING,
        *(f"runs/again/?status=failed,lost&since={since}" for since in ("1d", "7d")),
        *["incidents/", "incidents/?state=open", "incidents/{incident}/", "alerts/"],
        *["executors/", "activity/", "jobs/new/"],
        *(f"jobs/{query}" for query in ["", "?after=job-f", "?q=busy", "?q=old", "?q=crowded", *searches]),
        *(f"jobs/?state={state}" for state in ("failing", "running", "paused", "retired")),
        *(f"jobs/{{{job}}}/{tab}" for job in ("busy", "old", "quiet", "crowded") for tab in job_tabs),
        *(f"runs/{query}" for query in ["", *lists]),
        *(f"runs/{{run}}/{rest}" for rest in ("", "?status=failed", "?status=lost", "log/0/")),
        *(f"api/v1/{name}" for name in ("workers", "beats", "executors", "mutes")),
        *(f"api/v1/jobs{query}" for query in ("", "?search=nothing", "?state=paused", "?last_status=lost", "/busy")),
        *(f"api/v1/runs{query}" for query in ["", "?job=busy", "?job=old", "?job=old&status=failed", *lists]),
        *(f"api/v1/runs/{{run}}/{name}" for name in ("log", "attempts", "parts", "parts?status=lost")),
        *(f"api/v1/{name}{query}" for name in ("incidents", "alerts", "changes") for query in ("", "?job=old")),
    ]
    ids = {"busy": busy, "old": old, "quiet": quiet, "crowded": crowded, "run": run, "incident": incident}
    return {each: each.format(**ids) for each in patterns}


def _fill(scale):
    """Two jobs have a long history, one of them long ago. The other jobs are stored in random name order."""
    jobs, runs, parts, crowd, old_runs = (round(size * scale) for size in (JOBS, RUNS, PARTS, CROWD, BUSY_JOB_RUNS))
    busy, old = (engine.define(name, "* * * * *", keep_runs="all") for name in ("busy", "old"))
    operations.run_now("busy", actor="benchmark")
    [run] = engine.tick_and_execute(Status.FAILED)[:1]
    copy_rows(
        Job,
        jobs - 2,
        name="'job-' || md5(n::text)",
        schedule="mod(n, 60) || ' ' || mod(n, 24) || ' * * *'",
        next_run_at="now() + (3600 + n) * interval '1 second'",
        failure_streak="(mod(n, 5000) = 0)::int",
        paused="mod(n, 3000) = 0",
        description="CASE mod(n, 997) WHEN 0 THEN 'ОТЧЁТ' WHEN 1 THEN 'ÉCOLE' ELSE 'Sends a report' END || ' ' || n",
        team="CASE WHEN mod(n, 100) = 0 THEN 'support' ELSE '' END",
        tags="""CASE WHEN mod(n, 3) = 0 THEN '["nightly"]' END""",
    )
    any_job = f"{old.pk} + 1 + mod(n::bigint * 7919, {jobs - 2})"
    status = "CASE WHEN mod(n, 20011) = 0 THEN 'lost' WHEN mod(n, 53) = 0 THEN 'failed' ELSE 'succeeded' END"
    owner = f"CASE WHEN n < {old_runs} THEN {old.pk} WHEN mod(n, 4) = 0 THEN {busy.pk} ELSE {any_job} END"
    add_past_runs(runs, job_id=owner, status=status)
    execute("UPDATE steadybeat_run SET status = 'running', stage = 'running' WHERE due_at > now() - interval '200s'")
    level = {"name": "item", "total": parts, "succeeded": parts, "failed": 0}
    Run.objects.filter(pk=run.pk).update(levels=[level], status=Status.FAILED, stage=Stage.DONE)
    Part(id=run.id, task_id=run.id, run=run, level="item", stage=Stage.DONE, due_at=run.due_at).save()
    LogLine(run=run, at=run.due_at, level=20, text="A line of an ordinary length, with a number in it: 12345").save()
    copy_rows(Part, parts, id=NTH_ID, status=status)
    copy_rows(LogLine, 10_000)
    _add_logs()
    copy_rows(Change, 2 * jobs, job_name="CASE WHEN n < 20000 THEN 'old' ELSE 'job-' || md5((n / 2)::text) END")
    incident = Incident.objects.get()
    copy_rows(
        Incident,
        jobs // 2,
        id=NTH_ID,
        open_key="NULL",
        job_id=any_job,
        closed_at=f"CASE WHEN mod(n, 500) > 0 THEN {NTH_TIME} END",
    )
    copy_rows(Alert, jobs, job_id=any_job, incident_id=NTH_ID)
    Delivery(alert=Alert.objects.earliest("id"), channel="ops", state="sent", created_at=run.due_at).save()
    copy_rows(Delivery, jobs, alert_id="alert_id + n")
    crowded = add_enqueued_runs("crowded", finished=crowd, pending=crowd, delayed=crowd)
    enqueue_many("crowded", [{"n": 1}] * (crowd // 10))  # These are newer than every run that has ended.
    _add_nodes()
    catch_up_on_history()
    return busy.pk, old.pk, old.pk + 1, crowded.pk, run.id, incident.id


def _add_logs():
    execute(
        "INSERT INTO steadybeat_logline (run_id, at, level, text) "
        "SELECT id, due_at, 20, 'Order ' || right(id::text, 8) || ' was shipped to the customer, in parcel ' || n "
        f"FROM (SELECT id, due_at FROM steadybeat_run ORDER BY id) run, generate_series(1, {LINES_A_RUN}) n"
    )
    oldest = Run.objects.earliest("id")
    LogLine(run=oldest, at=oldest.due_at, level=30, text=f"Order {_RARE} was refused").save()


def _add_nodes():
    """They count as alive throughout, but do nothing."""
    nodes.report_alive(Node(role=NodeKind.BEAT, name="beat", queue_depths={"default": 0}))
    offers = {"queues": ["default"], "executors": ["noop"], "concurrency": 8}
    for number in range(WORKERS):
        nodes.report_alive(Node(role=NodeKind.WORKER, name=f"worker-{number}", **offers))
    execute("UPDATE steadybeat_node SET seen_at = now() + interval '1 hour'")


def _milliseconds(request):
    started = time.perf_counter()
    with urlopen(request) as response:
        response.read()
    assert response.url == request.full_url, "the session was not accepted"
    return 1000 * (time.perf_counter() - started)

"""Fills a database and dumps it. `make_fixtures.py` runs this inside the release, whose modules it imports.

A real beat and worker do what they can, and are then killed. Stages that last only a moment are reached by making
their ledger calls one at a time.
"""

import gzip
import json
import os
import shlex
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

from django.db import connection
from django.db.models import F
from django.test import Client
from steadybeat.ledger.spreading import NewPart

from steadybeat.alerts import followup, mutes
from steadybeat.alerts.models import Delivery, Incident
from steadybeat.console import access, tokens
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import registry
from steadybeat.ledger import database, history, operations, outbox, parts, resending, spreading
from steadybeat.ledger.models import Job, LogLine, Origin, Part, Run, Stage
from tests.support import engine, periodic
from tests.support.receivers import HttpReceiver
from tests.support.waiting import wait_for
from tests.upgrade import installation, project, showing

ACTOR = "cli:jürgen"


def make(vendor, destination):
    with (
        tempfile.TemporaryDirectory() as folder,
        installation.empty_installation(vendor, Path(folder)) as cluster,
        HttpReceiver() as channel,
    ):
        cluster.env |= {"STEADYBEAT_ALERT_URLS": f"ops={channel.url}", "STEADYBEAT_LEASE_SECONDS": "20"}
        cluster.load(project)
        assert "step" in registry.executors
        cluster.command("migrate")
        token = _add_access()
        _define_jobs(cluster, token)
        beat, worker = cluster.start(concurrency=9)
        _make_history(cluster, token)
        _start_runs(cluster, channel)
        cluster.kill(beat)
        cluster.kill(worker)
        _reach_brief_stages()
        _api(token, "delete", "/jobs/deleted")
        assert set(Run.objects.values_list("stage", flat=True)) == set(Stage)
        assert set(Part.objects.values_list("stage", flat=True)) == set(Stage) - {Stage.SENDING, Stage.SPREAD}
        assert set(Job.objects.values_list("origin", flat=True)) == set(Origin)
        assert {job.state() for job in Job.objects.all()} >= {"active", "paused", "disabled", "retired", "invalid"}

        killed_at, dump = database.now(), _dump(vendor, cluster.env["STEADYBEAT_DATABASE_URL"])
        shown = showing.ask(cluster, _requests(), token)
        assert not (refused := {key: answer for key, answer in shown.items() if isinstance(answer, str)}), refused
        record = {"killed_at": killed_at.isoformat(), "token": token, "shown": shown}
        texts = dump, json.dumps(record, indent=1, ensure_ascii=False)
        for path, text in zip(installation.fixture_paths(vendor, Path(destination)), texts, strict=True):
            path.write_bytes(gzip.compress(_without_local_paths(text, folder).encode(), mtime=0))


def _add_access():
    for name, role in (("jürgen", access.Role.ADMIN), ("olga", access.Role.OPERATOR), ("vera", access.Role.VIEWER)):
        access.create_user(name, showing.PASSWORD, role, actor=ACTOR)
    tokens.create("Überwachung", access.Role.VIEWER, actor=ACTOR, lifetime=timedelta(days=90))
    return tokens.create("deploy", access.Role.ADMIN, actor=ACTOR)


def _api(token, method, path, body=None):
    send = getattr(Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {token}"}), method)
    response = send(f"/api/v1{path}", body or "", content_type="application/json")
    assert response.status_code < 300, response.content


def _define_jobs(cluster, token):
    file = cluster.folder / "jobs.yaml"
    kept = file.read_text()
    file.write_text(kept + "  - {name: retired, executor: step, schedule: every 1h}\n")
    cluster.command("apply", "jobs.yaml")
    engine.execute(_run("retired"), output="früher")
    file.write_text(kept)
    cluster.command("apply", "--prune", "jobs.yaml")

    for name, fields in {
        "Konsole ✓": {"description": project.TEXT, "settings": {"password": "geheim-geheim"}},
        "paused": {},
        "disabled": {"enabled": False},
        "flagged": {},
        "deleted": {"settings": {"waits": True}},
    }.items():
        _api(token, "post", "/jobs", {"name": name, "executor": "step", "schedule": "every 1h", **fields})
    _api(token, "post", "/jobs/paused/pause")
    Job.objects.filter(name="flagged").update(schedule="0 25 * * *", next_run_at=database.now())

    task = {"task": "shop.echo", "args": '["Zeile"]'}
    periodic.create("Zeile ①", **task, **periodic.every(1, "hours"))
    periodic.create("row-cron", **task, **periodic.cron("0 4 1 1 *", "Asia/Tokyo"))
    periodic.create("row-disabled", enabled=False, **task, **periodic.every(2, "hours"))


def _run(name):
    return operations.run_now(name, actor=ACTOR)


def _make_history(cluster, token):
    wait_for(lambda: Job.objects.filter(name="Zeile ①", enabled=True).exists())
    [in_code] = Job.objects.filter(name__endswith="stündlich").values_list("name", flat=True)
    cluster.command("policy", "Zeile ①", "timeout=5m")
    ending = [in_code, "Zeile ①", "Konsole ✓", "請求書/täglich", "paused", "failing", "mapped-done", "expired"]
    for run in [_run(name) for name in (*ending, "plain-done", "plain-elsewhere")]:
        cluster.wait_for_end(run)
    operations.skip_next("Konsole ✓", actor=ACTOR)
    operations.cancel(_run("expired").id, actor=ACTOR)
    wait_for(lambda: Delivery.objects.filter(state="sent").exists())
    followup.resolve(wait_for(Incident.objects.filter(subject="expired").first).id, actor=ACTOR)
    _api(token, "post", "/jobs/failing/mute", {"duration": "30d", "reason": project.TEXT})
    assert mutes.active(database.now())


def _start_runs(cluster, channel):
    cluster.command("backfill", "backfilled", "--from=2020-01-01", "--to=2022-01-01", "--no-wait")
    for name in ("interrupted", "lock-holder", "turns", "plain-running", "deleted"):
        _run(name)
    for name in ("interrupted", "lock-holder", "turns", "deleted", "cycling", "backfilled"):
        [run] = cluster.wait_for_runs(name, stage=Stage.RUNNING, progress__isnull=False)
        wait_for(LogLine.objects.filter(run=run).exists)
    cluster.wait_for_runs("plain-running", stage=Stage.RUNNING)
    for name in ("lock-first", "lock-second"):
        _run(name)
        cluster.wait_for_runs(name, stage=Stage.BLOCKED)
    for name in ("turns", "turns", "interrupted", "plain-retrying"):
        _run(name)
    cluster.wait_for_runs("plain-retrying", attempt=2, stage=Stage.SENT)

    # An alert that its channel has yet to take.
    channel.status = 503
    engine.define("undelivered", executor="step", settings={"fails": True})
    _run("undelivered")
    wait_for(Delivery.objects.filter(alert__subject="undelivered", attempts__gt=0, state="pending").exists)


def _reach_brief_stages():
    _run("suspect")
    run = _spread("mapped", ["done", "suspect", "sent", "unsent", "parent", "retried", "held"])
    suspects = Run.objects.filter(job__name="suspect"), Part.objects.filter(run=run, item="suspect")
    _send(*(rows.get() for rows in suspects))
    for rows in suspects:
        resending._suspect(rows, rows.get().due_at)
        assert rows.update(due_at=F("sent_at"))
    _end_part(run, "done")
    _send(_run("sent"), _run("plain-sent"), Part.objects.get(run=run, item="sent"))
    outbox.begin_sending([_reserved(_run("plain-sending"))])
    parent = parts.claim_part(Part.objects.get(run=run, item="parent").id, engine.claimant())
    spreading.stage_parts(parent, 0, [NewPart("pages", 2, "staged by a lost attempt")])
    _end_part(run, "retried", Status.FAILED)

    _end_part(_spread("mapped-tomorrow", ["retried"]), "retried", Status.FAILED)
    _end_part(_spread("mapped-reducing", ["done"]), "done")
    for name in ("retry-due", "retry-tomorrow"):
        engine.execute(_run(name), Status.FAILED, reason=project.TEXT)
    _run("unsent")
    _run("plain-unsent")


def _reserved(work):
    work.queue, work.sent_at = "shop", database.now()
    type(work).objects.filter(pk=work.pk).update(sent_at=work.sent_at)
    return work


def _send(*works):
    outbox.mark_sent([_reserved(work) for work in works])


def _spread(name, items):
    claim = engine.claim(_run(name))
    spreading.stage_parts(claim, 0, [NewPart("pages", 1, item) for item in items])
    spreading.spread(claim, Outcome(Status.SUCCEEDED), [], {"pages": len(items)})
    return claim.run


def _end_part(run, item, status=Status.SUCCEEDED):
    claim = parts.claim_part(Part.objects.get(run=run, item=item).id, engine.claimant())
    outcome = Outcome(status, item) if status is Status.SUCCEEDED else Outcome.of_error(project.TEXT)
    parts.report_part(claim, outcome, [], {}, None)


def _requests():
    yield from (f"steadybeat {listing} --json" for listing in ("token list", "user list", "jobs --all", "alerts"))
    yield "steadybeat export"
    yield from (f"login {name}" for name in ("jürgen", "olga", "vera"))
    yield from (f"GET /{path}?limit=200" for path in ("jobs", "runs", "incidents", "alerts", "mutes", "changes"))
    yield "GET /me"
    for job in history.jobs():
        yield f"GET /jobs/{quote(job.name, safe='')}"
        yield f"steadybeat runs {shlex.quote(job.name)} --limit=50 --json"
        for run in history.runs_of(job):
            if run.log_size:
                yield from (f"steadybeat logs {run.id} --json", f"GET /runs/{run.id}/log")
            if run.levels:
                yield f"GET /runs/{run.id}/parts"
            if run.retried:
                yield f"GET /runs/{run.id}/attempts"
    yield from (f"GET /incidents/{incident.id}" for incident in Incident.objects.all())


def _dump(vendor, url):
    if vendor == "sqlite":
        return "PRAGMA foreign_keys = OFF;\n" + "\n".join(connection.connection.iterdump())
    if vendor == "postgres":
        command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
        lines = subprocess.check_output(command, text=True).split("\n")
        return "\n".join(line for line in lines if not line.startswith(("--", "\\restrict", "\\unrestrict")))
    server = connection.settings_dict
    login = [f"--{key.lower()}={server[key]}" for key in ("HOST", "PORT", "USER", "PASSWORD") if server[key]]
    command = ["mariadb-dump", "--compact", "--default-character-set=utf8mb4", *login, server["NAME"]]
    lines = subprocess.check_output(command, text=True).split("\n")
    return "\n".join(["SET foreign_key_checks = 0;", *(line for line in lines if not line.startswith("/*"))])


def _without_local_paths(text, folder):
    """Tracebacks name them."""
    for path, stand_in in (
        (folder, "/srv/shop"),
        (os.environ["PYTHONPATH"], "/srv/release"),
        (sys.prefix, "/srv/venv"),
    ):
        text = text.replace(path, stand_in)
    return text

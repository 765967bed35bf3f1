"""What must hold on every page: who gets in, that text stays text, and that cost does not grow."""

import logging
import re
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth import get_user_model
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import URLPattern
from django.utils.translation import trans_real

from steadybeat.access import accounts, tokens
from steadybeat.access.models import Token
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes
from steadybeat.alerts.models import Alert, Delivery, Incident
from steadybeat.console import urls
from steadybeat.console.executors import load_executors
from steadybeat.executors.registry import registry
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Change, Node, NodeKind, Part, Run, Stage, Status
from steadybeat.ledger.runs import logs
from tests.support import engine
from tests.support.console import Page, account, client_for

ROLES = [None, "viewer", "operator", "admin"]
OPEN = {"login/", "logout/", "logged-out/", "htmx.js", "healthz", "readyz", "metrics", "ping/<path:path>"}
FOR_ADMINS = re.compile(r"/(people|groups|tokens|new|edit|delete|channels|ping-url)/")
FOR_OPERATORS = re.compile(r"/(act|run|skip|backfill|mute|unmute|begin|release|cancel|again|retry|resolve|mark)/")
MARKUP = "<img src=x>\"'"


def populate(name, text="it broke"):
    """A job with one of everything that a page can show."""
    team = name.replace('"', "")
    job = engine.define(name, "0 * * * *", "probe", description=text, settings={"gate": text})
    engine.define(name, "0 * * * *", "probe", description=text, settings={"gate": text}, locks=[name], team=team)
    operations.run_now(name, actor=text)
    [run] = engine.tick()
    claim = engine.claim(run)
    now = database.now()
    logs.write_notes(run.id, [logs.Line(now, logging.WARNING, text)], {"done": 1, "total": 2, "message": text})
    engine.report(claim, Status.FAILED, {text: text}, text)
    levels = [{"name": text, "total": 1, "succeeded": 0, "failed": 1}]
    Run.objects.filter(pk=run.id).update(levels=levels, error=f"Traceback: {text}", worker=text)
    Part(id=run.id, task_id=run.id, run_id=run.id, level=text, item=text, stage=Stage.DONE, due_at=now).save()
    operations.run_now(name, actor=text)
    engine.claim(*engine.tick())
    mutes.mute(name, now + timedelta(hours=1), actor=text, reason=text)
    Delivery(alert=Alert.objects.latest("id"), channel=text, last_error=text, created_at=now).save()
    nodes.report_alive(Node(role=NodeKind.WORKER, name=name, queues=[text], concurrency=2))
    nodes.report_alive(Node(role=NodeKind.BEAT, name=name, queue_depths={text: 1}))
    member = get_user_model().objects.create(username=f"{name}+")
    accounts.add_to_group(member.username, name, actor=text)
    tokens.create(name, Role.VIEWER, actor=text, jobs=[name], groups=[name])
    ids = {"user_id": member.pk, "group_id": member.groups.get().pk, "token_id": Token.objects.get(name=name).pk}
    return SimpleNamespace(**ids, pk=job.pk, run_id=run.id, incident_id=Incident.objects.get(job=job).id, after=0)


def paths(sample):
    routes = [str(each.pattern) for each in urls.urlpatterns if isinstance(each, URLPattern)]
    filled = (
        re.sub(r"<\w+:(\w+)>", lambda key: str(getattr(sample, key[1])), route) for route in routes if route not in OPEN
    )
    return [f"/{path}" for path in [*filled, "password/"]]


def shown_pages(client, sample):
    responses = {path: client.get(path, {"q": "img"} if "search" in path else {}) for path in paths(sample)}
    return {path: each for path, each in responses.items() if each.status_code not in (302, 405) and each.content}


@pytest.mark.parametrize("role", ROLES)
def test_each_role_gets_exactly_its_pages_and_actions(db, role):
    sample = populate("job")
    client = client_for(role, user=None if role else account("staff"))
    # The job is deleted last, so that no path passes only because it answers 404.
    for path in sorted(paths(sample), key=lambda path: "delete" in path):
        needed = "admin" if FOR_ADMINS.search(path) else "operator" if FOR_OPERATORS.search(path) else "viewer"
        changes = Change.objects.count()
        statuses = {client.get(path).status_code, client.post(path).status_code} - {405}
        if ROLES.index(role) >= ROLES.index(needed):
            assert statuses, path
            assert statuses <= {200, 302, 400, 409}, path
        else:
            assert (statuses, Change.objects.count()) == ({403}, changes), path


def test_an_anonymous_user_is_sent_to_the_login(db):
    client = client_for()
    for path in paths(populate("job")):
        answers = [answer for answer in (client.get(path), client.post(path)) if answer.status_code != 405]
        assert {answer["Location"].partition("?")[0] for answer in answers} == {"/login/"}, path
    assert client.get("/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_no_change_is_taken_without_the_csrf_token(db):
    sample = populate("job")
    client = client_for("admin", enforce_csrf_checks=True)
    changes = Change.objects.count()
    assert {client.post(path).status_code for path in [*paths(sample), "/login/", "/logout/"]} == {403, 405}
    assert Change.objects.count() == changes


def test_viewer_is_offered_no_action(db):
    for path, response in shown_pages(client_for("viewer"), populate("job")).items():
        links = re.findall(r'(?:href|formaction)="([^"]*)"', response.content.decode())
        assert not [link for link in links if FOR_ADMINS.search(link) or FOR_OPERATORS.search(link)], path


@pytest.mark.every_database
def test_text_stays_text_under_a_strict_policy(db):
    sample = populate(MARKUP, MARKUP)
    for path, response in shown_pages(client_for("admin"), sample).items():
        assert response["Content-Security-Policy"].startswith(
            "default-src 'none'; script-src 'self'; style-src 'self';"
        )
        if path.endswith("/log/"):
            assert response["Content-Type"].startswith("text/plain")
            continue
        page = Page(response)
        assert MARKUP in page.text or re.search("new|executors|password|alerts/mute|approvals|teams|holds", path), path
        for tag, attributes in page.tags:
            assert tag not in ("img", "style"), path
            assert tag != "script" or attributes["src"].startswith("/"), path
            assert not [name for name in attributes if re.match("style|on(?!ce)|[\"']", name)], path


def test_number_of_queries_does_not_grow_with_the_data(db):
    sample = populate("first")
    client = client_for("admin")

    def counts():
        found = {}
        for path in paths(sample):
            with CaptureQueriesContext(connection) as queries:
                client.get(path)
            found[path] = len(queries)
        return found

    few = counts()
    for number in range(8):
        populate(f"job {number}")
        operations.run_now("first", actor="test")
    assert counts() == few
    # The overview and a job's summary also look for every reason why not all is clear.
    overview, summary, *others = sorted(few.values(), reverse=True)
    assert (few["/"], overview <= 45, summary <= 32, max(others) <= 25) == (overview, True, True, True), few


def test_malformed_addresses_are_not_server_errors(db):
    sample = populate("job")
    client = client_for("viewer")
    lists = ["/jobs/", "/runs/", "/runs/search/", "/incidents/", "/alerts/", "/activity/", f"/runs/{sample.run_id}/"]
    for path in lists:
        for name in ("after", "before", "status", "state", "q", "since", "key", "cause"):
            for value in ("\0", "9" * 40):
                assert client.get(path, {name: value}).status_code in (200, 404), (path, name)
    assert "no such job" in Page(client.get(f"/jobs/{'9' * 40}/"), 404).text


def test_all_of_the_consoles_own_text_is_marked_for_translation(db, monkeypatch):
    sample = populate("000", "000")
    client = client_for(user=account("000", "admin"))
    load_executors()
    monkeypatch.setattr(registry, "executors", {"probe": registry.executors["probe"]})
    monkeypatch.setattr(registry.executors["probe"], "__doc__", "")
    monkeypatch.setattr(registry, "celery_tasks", lambda: ())
    monkeypatch.setattr(trans_real.DjangoTranslation, "gettext", lambda _, text: f"«{text.rpartition(chr(4))[2]}»")
    monkeypatch.setattr(trans_real.DjangoTranslation, "ngettext", lambda _, one, many, count: f"«{many}»")
    monkeypatch.setattr("django.utils.formats.get_format", lambda *_, **__: ".")
    unmarked = set()
    for path, response in shown_pages(client, sample).items():
        if not path.endswith("/log/"):
            text = re.sub(r"(?s)<(pre|code)\b.*?</\1>|<[^>]*>|&\w+;", " ", response.content.decode())
            while (shorter := re.sub(r"«[^«»]*»", " ", text)) != text:
                text = shorter
            unmarked |= set(re.findall(r"[A-Za-z]{2,}", text))
    names = {"Steadybeat", "UTC", "WARNING", "probe", "default", "steadybeat", "test", "worker"}
    schedule_in_words = set(re.findall(r"\w+", engine.job("000").timetable.describe()))
    settings = {"Gate", "Seconds", "Fail", "attempts"}
    assert not " ".join(unmarked - names - schedule_in_words - settings)

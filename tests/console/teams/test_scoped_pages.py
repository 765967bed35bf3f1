"""What the pages and the API show to the members of a team, and what they offer them."""

from datetime import timedelta

import pytest
from django.test import Client

from steadybeat import enqueue
from steadybeat.access import accounts, tokens
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes, platform
from steadybeat.console.ui import filters
from steadybeat.executors.registry import registry
from steadybeat.executors.secrets import MASK
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.models import Job, Node, NodeKind, Origin, Run, Status
from tests.support import engine
from tests.support.console import Page, account, client_for

LISTS = ["/jobs/", "/runs/", "/incidents/", "/alerts/", "/activity/"]


def member(name="sam", everywhere=None, **roles):
    user = account(name, everywhere)
    for team, role in roles.items():
        accounts.set_role(name, Role[role.upper()], actor="test", team=team)
    return client_for(user=user)


def token(role=Role.VIEWER, **held_to):
    secret = tokens.create("ci", role, actor="test", **held_to)
    return Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {secret}"})


def read(client, path, **query):
    return Page(client.get(path, query))


def api(client, path, **query):
    response = client.get(f"/api/v1{path}", query)
    assert response.status_code == 200, response.content
    return response.json()


def ran(name, status=Status.FAILED, **fields):
    job = engine.define(name, **fields)
    engine.run_now(name)
    engine.tick_and_execute(status)
    return job


def start_platform(**worker):
    nodes.report_alive(Node(role=NodeKind.BEAT, name="beat", queue_depths={"help": 7, "vault": 9}))
    nodes.report_alive(Node(role=NodeKind.WORKER, name="worker", concurrency=4, **engine.offers() | worker))


@pytest.mark.every_database
def test_lists_keep_to_the_scope_and_filter_by_team_and_tag(clock):
    ran("tickets", team="support", tags=["daily"])
    ran("digest", team="support")
    ran("ledger", team="finance", tags=["daily"])
    ran("teamless")
    sam = member(support="viewer")
    viewer = client_for("viewer")
    for client, query, expected in [
        (sam, {}, {"tickets", "digest"}),
        (sam, {"tag": "daily"}, {"tickets"}),
        (sam, {"team": "finance"}, set()),
        (viewer, {"tag": "daily"}, {"tickets", "ledger"}),
        (viewer, {"team": "finance"}, {"ledger"}),
        (viewer, {"team": "\0 no label"}, set()),
    ]:
        for path in LISTS:
            words = set(read(client, path, **query).text.split())
            assert words & {"tickets", "digest", "ledger", "teamless"} == expected, (path, query)
        for path in ("/runs", "/incidents", "/alerts", "/changes"):
            assert {item["job"] for item in api(client, path, **query)["items"]} == expected, (path, query)
    assert "Incidents 2 Holds" in read(sam, "/jobs/").text
    for path in ("/runs", "/incidents", "/alerts"):
        assert sam.get(f"/api/v1{path}", {"job": "teamless"}).json()["detail"] == 'no job named "teamless"'
        assert api(sam, path, job="digest", tag="daily")["items"] == []


def test_a_filter_is_kept_across_tabs_and_pages(clock, monkeypatch):
    job = engine.define("tickets", team="support", tags=["daily"], overlap="allow")
    for _ in range(51):
        enqueue("tickets")
    viewer = client_for("viewer")
    page = read(viewer, "/runs/", team="support", tag="daily", status="queued")
    assert page.link(rel="next").startswith("?team=support&tag=daily&status=queued&after=")
    assert page.link(href="?team=support&tag=daily&status=failed")
    assert page.form.items() >= {"team": "support", "tag": "daily", "status": "queued"}.items()
    assert read(viewer, "/incidents/", tag="daily").link(href="/alerts/?tag=daily")
    assert read(viewer, f"/jobs/{job.pk}/").link(title="Team") == "/jobs/?team=support"
    assert read(viewer, "/jobs/", team="support").link(title="Tag") == "/jobs/?team=support&tag=daily"
    monkeypatch.setattr(filters, "TEAMS_OFFERED", 0)
    assert 'list="teams"' in read(viewer, "/jobs/").html


def test_without_teams_and_tags_no_list_offers_those_filters(clock):
    ran("job")
    viewer = client_for("viewer")
    assert not [path for path in LISTS if {"team", "tag"} & read(viewer, path).form.keys()]


@pytest.mark.parametrize("query", ["jobs/?state", "jobs/?origin", "runs/?status", "incidents/?state"])
def test_an_unknown_filter_is_named(db, query):
    text = Page(client_for("viewer").get(f"/{query}=bogus"), 404).text
    assert f"The filter “{query.partition('?')[2]}=bogus” is unknown; choose from" in text


def test_a_teams_overview_is_about_its_own_jobs_and_the_platforms_health(clock):
    ran("tickets", Status.SUCCEEDED, team="support")
    ran("ledger", team="finance", schedule="@daily")
    sam = member(support="viewer")
    assert "Jobs cannot run" in read(sam, "/").text
    start_platform()
    text = read(sam, "/").text
    assert "All clear. None of your jobs is failing" in text
    assert "1 Succeeded 0 Failed" in text
    assert "Jobs 1 0 failing" in text
    assert "ledger" not in text
    assert "messages waiting" not in text

    platform.set_condition("invalid:books", active=True, rule="invalid", summary="ledger is invalid")
    assert "All clear" in read(sam, "/").text
    Job.objects.filter(name="tickets").update(origin=Origin.CODE, owner="books")
    platform.set_condition("beat", active=True, rule="no-beat", summary="nothing starts ledger")
    for path in ("/", "/incidents/"):
        text = read(sam, path).text
        assert "The platform has an open incident: Invalid; No beat." in text
        assert "All clear" not in text
        assert "ledger" not in text
    assert api(sam, "/overview")["platform"]["problems"] == ["invalid", "no-beat"]


def test_a_token_for_named_jobs_gets_their_overview_without_the_hours(clock):
    ran("tickets", team="support")
    ran("digest", team="support")
    client = token(jobs=["tickets"])
    overview = api(client, "/overview")
    assert (overview["hours"], [each["job"] for each in overview["open_incidents"]]) == (None, ["tickets"])
    assert api(client, "/me") == {"actor": "token:ci", "role": None, "teams": {}, "jobs": {"tickets": "viewer"}}


@pytest.mark.every_database
def test_a_team_sees_the_global_mute_but_neither_its_reason_nor_others_mutes(clock):
    job = engine.define("tickets", team="support")
    engine.define("ledger", team="finance")
    for name in (None, "ledger"):
        mutes.mute(name, clock.now + timedelta(hours=1), actor="ann", reason="moving the ledger")
    sam = member(support="admin")
    for path in ("/", "/incidents/", f"/jobs/{job.pk}/"):
        text = read(sam, path).text
        assert "All alerts are muted until" in text
        assert not [word for word in ("ledger", "Unmute", "Mute everything") if word in text], path
    assert [(each["job"], each["reason"]) for each in api(sam, "/mutes")["items"]] == [(None, None)]
    assert api(sam, "/jobs/tickets")["mute"]["reason"] is None
    assert "moving the ledger Unmute" in read(client_for("operator"), "/incidents/", team="support").text


@pytest.mark.every_database
def test_workers_show_a_team_only_its_own_queues_and_runs(clock):
    for name, team, queue in [("tickets", "support", "help"), ("ledger", "finance", "vault")]:
        engine.define(name, team=team, queue=queue)
        engine.run_now(name)
        engine.claim(*engine.tick())
    start_platform(queues=["help", "vault"], executors=["noop", "books.close"])
    sam = member(support="viewer")
    text = read(sam, "/workers/").text
    assert "worker help 1 / 4" in text
    assert not [word for word in ("vault", "waiting") if word in text]
    [worker] = api(sam, "/workers")["items"]
    assert (worker["queues"], worker["executors"]) == (["help"], ["noop"])
    assert api(sam, "/overview")["platform"]["queue_depths"] == {}
    assert "worker help vault 2 / 4" in read(client_for("viewer"), "/workers/").text


def test_buttons_and_bulk_actions_follow_the_role_on_each_job(clock, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_FLOWER_URL", "http://localhost/flower")
    own, watched, hidden = (engine.define(team, team=team) for team in ("support", "finance", "legal"))
    sam = member(support="operator", finance="viewer")
    page = read(sam, "/jobs/")
    assert {attrs["value"] for _, attrs in page.tags if attrs.get("name") in ("job", "run") and "value" in attrs} == {
        str(own.pk)
    }
    assert "2 teams · UTC Viewer in finance Operator in support" in page.text
    assert "Flower" not in page.text
    assert ["Run now" in read(sam, f"/jobs/{job.pk}/").text for job in (own, watched)] == [True, False]
    text = Page(sam.post("/jobs/act/", {"pause": "", "job": [own.pk, watched.pk, hidden.pk]}, follow=True)).text
    assert "needs the role operator for “finance”, and yours is viewer" in text
    assert "legal" not in text
    assert list(Job.objects.filter(paused=True)) == [own]
    assert api(sam, "/me")["teams"] == {"finance": "viewer", "support": "operator"}

    kim = member("kim", "viewer", legal="admin")
    assert ["Edit" in read(kim, f"/jobs/{job.pk}/").text for job in (own, hidden)] == [False, True]
    assert "Flower" in (text := read(kim, "/incidents/").text)
    assert "Mute everything" not in text


def test_activity_does_not_link_a_deleted_job_to_its_namesake(clock):
    engine.define("export", team="support")
    operations.delete("export", actor="test")
    namesake = engine.define("export", team="finance")
    page = read(member(support="viewer"), "/activity/")
    assert page.text.count("export") == 2
    assert not page.link(href=f"/jobs/{namesake.pk}/")


def test_a_run_does_not_lead_to_the_hidden_run_that_it_follows(clock):
    ran("ledger", Status.SUCCEEDED, team="finance")
    ran("tickets", Status.SUCCEEDED, team="support")
    [leader], [run] = engine.runs("ledger"), engine.runs("tickets")
    Run.objects.filter(pk=run.pk).update(follows={"job": "ledger", "run": str(leader.id), "output": None})
    html = read(member(support="viewer"), f"/runs/{run.id}/").html
    assert not [text for text in ("ledger", str(leader.id)) if text in html]
    assert read(member("kim", support="viewer", finance="viewer"), f"/runs/{run.id}/").link(href=f"/runs/{leader.id}/")


@pytest.mark.every_database
def test_a_team_is_shown_only_the_approvals_of_its_workflows(clock):
    for team in ("support", "finance"):
        engine.define(f"{team}-close", executor=None, team=team, steps={"sign": {"approval": "board", "timeout": "1h"}})
        engine.start_workflow(engine.run_now(f"{team}-close"))
    sam = member(support="viewer")
    for path in ("/", "/approvals/"):
        assert "support-close/sign" in (text := read(sam, path).text)
        assert "finance" not in text


def test_only_operators_of_a_job_see_its_tasks_positional_arguments(clock, monkeypatch):
    monkeypatch.setattr(registry, "has_celery_task", lambda name: True)
    call = {"executor": "celery:shop.charge", "settings": {"args": ["first-card"], "kwargs": {"rush": "by-noon"}}}
    job = engine.define("charge", team="shop", **call)
    workflow = engine.define("checkout", executor=None, team="shop", steps={"pay": call})
    [step] = engine.steps(engine.start_workflow(engine.run_now("checkout"))).values()
    earlier = engine.run_now("charge")
    operations.cancel(earlier.id, actor="test")
    Run.objects.filter(pk=earlier.pk).update(job_version=job.version)
    call["settings"]["args"] = ["second-card"]
    engine.define("charge", team="shop", **call)
    given = operations.run_now("charge", actor="test", settings={"args": ["third-card"]})
    paths = [f"/jobs/{job.pk}/", f"/jobs/{workflow.pk}/", "/api/v1/jobs/charge", "/api/v1/jobs/checkout"]
    paths += [path for run in (earlier, given, step) for path in (f"/runs/{run.id}/", f"/api/v1/runs/{run.id}")]
    viewer = member("val", "viewer", other="admin")
    operator = member(shop="operator")
    for path in paths:
        hidden, shown = (client.get(path).content.decode() for client in (viewer, operator))
        assert ["-card" in hidden.replace("log-card", ""), MASK in hidden, "by-noon" in hidden] == [False, True, True]
        assert "-card" in shown.replace("log-card", ""), path
    assert "-card" not in str([api(viewer, "/changes"), api(viewer, "/runs")])

    as_viewed = api(viewer, "/jobs/charge")
    body = as_viewed["definition"] | {"version": as_viewed["version"]}
    client_for("admin").put("/api/v1/jobs/charge", body, content_type="application/json")
    assert engine.job("charge").settings["args"] == ["second-card"]

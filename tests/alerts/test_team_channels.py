"""A team's default channels get the alerts of its jobs."""

import json
from datetime import timedelta

import pytest
from django.test import Client

from steadybeat.access import accounts, tokens
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes, teams
from steadybeat.alerts.delivery import channels, routing
from steadybeat.alerts.models import Delivery
from steadybeat.cli.checks import jobs as checks
from steadybeat.ledger.models import Change, Status
from tests.support import engine
from tests.support.alerting import Sender, fail, raised, succeed
from tests.support.api import Api, as_a_host
from tests.support.commands import steadybeat
from tests.support.console import Page, account, client_for

NAMES = ("ops", "money", "help")


@pytest.fixture(autouse=True)
def _channels(clock, hook, options):
    options(ALERT_URLS=" ".join(f"{name}={hook.url}" for name in NAMES), ALERT_CHANNELS="ops")
    teams.set_channels("finance", ["money"], actor="test")


def routed():
    raised()
    routing.route(channels.configured())
    return list(Delivery.objects.order_by("id").values_list("alert__subject", "alert__rule", "channel"))


@pytest.mark.every_database
def test_a_jobs_own_channels_come_first_then_its_teams_then_the_projects():
    engine.define("own", team="finance", alerts={"channels": ["help"]})
    engine.define("close", team="finance")
    engine.define("other", team="Finance")
    engine.define("plain")
    for name in ("own", "close", "other", "plain"):
        fail(name)
    assert {name: to for name, _, to in routed()} == {"own": "help", "close": "money", "other": "ops", "plain": "ops"}


def test_reminders_recoveries_steps_and_approvals_go_to_the_team(clock):
    engine.define(team="finance")
    fail()
    steps = {"load": {"executor": "noop"}, "ok": {"approval": "finance", "timeout": "9d"}}
    engine.define("flow", executor=None, team="finance", steps=steps)
    engine.run_now("flow")
    workflow = engine.start_workflow(*engine.tick())
    engine.tick()
    engine.execute(engine.steps(workflow)["load"], Status.FAILED, reason="boom")
    routed()
    clock.advance(hours=25)
    routed()
    succeed()
    clock.advance(minutes=2)
    found = routed()
    assert {channel for *_, channel in found} == {"money"}
    wanted = {("job", "reminder"), ("job", "recovered"), ("flow", "approval"), ("flow", "failed")}
    assert {(name, rule) for name, rule, _ in found} >= wanted


def test_a_muted_alert_follows_its_job_to_another_team(clock):
    teams.set_channels("support", ["help"], actor="test")
    engine.define(team="finance")
    mutes.mute("job", clock.now + timedelta(hours=1), actor="test")
    fail()
    assert routed() == []
    engine.define(team="support")
    mutes.unmute("job", actor="test")
    assert routed() == [("job", "failed", "help")]


def test_the_next_default_stands_in_for_a_channel_that_is_gone(hook, options, caplog):
    teams.set_channels("support", ["help"], actor="test")
    engine.define("close", team="finance", alerts={"channels": ["help"]})
    engine.define("mail", team="support")
    options(ALERT_URLS=f"ops={hook.url} money={hook.url}")
    fail("close"), fail("mail")
    assert routed() == [("close", "failed", "money"), ("mail", "failed", "ops")]
    assert 'A team asks for the channel "help"' in caplog.text
    assert any(verdict == "failed" and text.startswith('team "support": ') for verdict, text in checks.channels())
    assert "Not configured: help" in Page(client_for("viewer").get("/teams/")).text


def test_a_digest_holds_only_what_was_routed_to_its_channel(clock, hook):
    for number in range(4):
        engine.define(f"close-{number}", team="finance")
        fail(f"close-{number}")
    engine.define("mail", team="support")
    fail("mail")
    Sender(clock).work()
    digest, single = sorted(hook.payloads, key=lambda payload: payload["title"])
    assert (digest["title"], "mail" in digest["message"]) == ("[digest] 4 alerts: 4 failed", False)
    assert single["message"].splitlines()[:2] == ["Job: mail", "Team: support"]


def as_json(*arguments):
    return json.loads(steadybeat(*arguments, "--json").stdout)


@pytest.mark.every_database
def test_the_commands_set_list_and_audit_channels():
    engine.define(team="support")
    assert (
        'no channel "halp"; did you mean "help"?'
        in steadybeat("team", "set-channels", "support", "halp", status=1).stderr
    )
    assert "hunter2" not in steadybeat("team", "set-channels", "support", "json://hunter2", status=1).stderr
    assert "must not hold commas" in steadybeat("team", "set-channels", "a,b", "help", status=1).stderr
    assert 'did you mean "support"?' in steadybeat("team", "set-channels", "suport", "").stderr
    for _ in range(2):
        assert steadybeat("team", "set-channels", "support", "help, ops,help").stdout.endswith("go to help, ops.\n")
    assert Change.objects.get(team="support", job_id=None).detail["differences"] == {
        "channels": [None, ["help", "ops"]]
    }
    assert as_json("team", "list") == [
        {"name": "finance", "jobs": 0, "channels": ["money"]},
        {"name": "support", "jobs": 1, "channels": ["help", "ops"]},
    ]
    steadybeat("team", "set-channels", "finance", "")
    assert steadybeat("team", "list").stdout.split() == ["TEAM", "JOBS", "CHANNELS", "support", "1", "help,", "ops"]


def test_the_commands_filter_by_team_and_tag():
    engine.define("plain")
    assert "TEAM" not in steadybeat("jobs").stdout
    engine.define("close", team="finance", tags=["eu", "daily"])
    engine.define("mail", team="support", tags=["eu"])
    fail("close"), fail("mail")
    assert [(job["name"], job["team"], job["tags"]) for job in as_json("jobs", "--tag", "eu", "--tag", "daily")] == [
        ("close", "finance", ["daily", "eu"])
    ]
    rows = [line.split()[:2] for line in steadybeat("jobs").stdout.splitlines()[:4]]
    assert rows == [["JOB", "TEAM"], ["close", "finance"], ["mail", "support"], ["plain", "-"]]
    assert steadybeat("jobs", "--team", "nobody").stdout == "No job matches.\n"
    assert "1 to 64 characters" in steadybeat("export", "--team", "", status=2).stderr
    assert steadybeat("export", "--team", "support").stdout.count("- name:") == 1
    found = as_json("alerts", "--team", "support")
    assert ([each["job"] for each in found["incidents"]], [each["team"] for each in found["alerts"]]) == (
        ["mail"],
        ["support"],
    )
    assert [each["team"] for each in found["incidents"]] == ["support"]
    assert steadybeat("alerts", "--tag", "daily").stdout.splitlines()[1].split()[:2] == ["close", "finance"]


def api_for(name, role, **limits):
    api = Api()
    api.client = Client(headers={"Authorization": f"Bearer {tokens.create(name, role, actor='test', **limits)}"})
    return api


@pytest.mark.every_database
def test_the_api_lists_a_callers_teams_and_lets_only_their_admins_set_channels():
    for name, team in {"close": "finance", "tax": "finance", "mail": "help/desk", "log": "Zürich"}.items():
        engine.define(name, team=team)
    with as_a_host():
        everyone = Api("viewer").everything("/teams", limit=1)
        assert [(team["name"], team["jobs"]) for team in everyone] == [("Zürich", 1), ("finance", 2), ("help/desk", 1)]
        desk = api_for("desk", Role.ADMIN, teams=["help/desk"])
        body = {"channels": ["help"]}
        changed = desk.call("PUT", "/teams/help%2Fdesk/channels", body)
        assert changed == {"name": "help/desk", "jobs": 1, "warnings": []} | body
        assert desk.everything("/teams") == [{"name": "help/desk", "jobs": 1} | body]
        refusal = desk.call("PUT", "/teams/help%2Fdesk/channels", {"channels": ["mony"]}, expect=422)
        assert refusal["detail"].endswith('has no channel "mony"')
        hidden, unknown = (desk.call("PUT", f"/teams/{team}/channels", body, expect=403) for team in ("finance", "x"))
        assert hidden == unknown
        one_job = api_for("one", Role.ADMIN, jobs=["close"])
        assert one_job.everything("/teams") == [{"name": "finance", "jobs": 1, "channels": ["money"]}]
        one_job.call("PUT", "/teams/finance/channels", body, expect=403)


def test_the_page_lets_a_teams_admin_set_its_channels():
    for team in ("finance", "R&D", "secret"):
        engine.define(f"of {team}", team=team)
    sam = account("sam")
    accounts.set_role("sam", Role.ADMIN, actor="test", team="R&D")
    accounts.set_role("sam", Role.VIEWER, actor="test", team="finance")
    client = client_for(user=sam)
    listed = Page(client.get("/teams/"))
    assert ("secret" in listed.html, listed.text.count("Set channels")) == (False, 1)
    assert listed.link(**{"class": "name"}) == "/jobs/?team=R%26D"
    form = listed.link(**{"class": "button small"})
    assert Page(client.post(form, {"channels": "halp"}), 400).marked_fields() == {"channels"}
    assert "Alerts go to help, ops" in Page(client.post(form, {"channels": "help, ops"}, follow=True)).text
    assert client.post("/teams/channels/?team=finance", {"channels": "help"}).status_code == 403
    assert teams.channels_by_team() == {"finance": ["money"], "R&D": ["help", "ops"]}

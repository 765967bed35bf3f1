"""What someone is told who mistypes a name, changes nothing, or lacks a global role."""

import pytest

from steadybeat.access import accounts, group_roles
from steadybeat.access.roles import Role
from steadybeat.ledger.models import Change
from tests.support import engine
from tests.support.alerting import fail
from tests.support.commands import steadybeat
from tests.support.console import Page, account, client_for
from tests.support.walk.walkers import Walker

JSON = "application/json"


@pytest.fixture(autouse=True)
def jobs(clock):
    engine.define("mail", team="support", tags=["SMTP"])


def test_a_member_whose_teams_have_no_jobs_is_not_told_all_clear():
    text = Page(Walker.user("sam", suport=Role.OPERATOR).client.get("/")).text
    assert "Your teams have no jobs. You have a role in: suport." in text
    assert ("All clear" in text, "support" in text) == (False, False)
    assert "have no jobs" not in Page(Walker.user("ann", support=Role.VIEWER).client.get("/")).text


@pytest.mark.parametrize("command", ["jobs", "runs", "status", "alerts", "upcoming", "hold"])
def test_commands_suggest_the_nearest_team_and_tag(command):
    status = int(command in ("hold", "status", "upcoming"))
    for option, typed, meant in ("--team", "suport", "support"), ("--tag", "smpt", "SMTP"):
        assert f'did you mean "{meant}"?' in steadybeat(command, option, typed, status=status).stderr
    assert not steadybeat("jobs", "--team", "support", "--tag", "SMTP").stderr


def test_channels_that_are_not_set_up_are_warned_of_and_not_said_to_get_alerts():
    warning = 'alert reaches "helpdsk"'
    assert warning in steadybeat("team", "set-channels", "support", "helpdsk").stderr
    script = Walker.token("ci", Role.ADMIN).client
    channel, team = script.put("/api/v1/teams/suport/channels", {"channels": ["helpdsk"]}, JSON).json()["warnings"]
    assert (warning in channel, team) == (True, 'no job has the team "suport" yet; did you mean "support"?')
    text = Page(client_for("admin").post("/teams/channels/?team=support", {"channels": "helpdsk"}, follow=True)).text
    assert (warning in text, "Not configured: helpdsk." in text, "Alerts go to" in text) == (True, True, False)


def test_joining_a_group_that_is_new_says_so():
    sam = account("sam")
    group_roles.set_role("Support leads", Role.ADMIN, actor="test", team="support")
    warning = 'is new, and has no role; did you mean "Support leads"?'
    assert not steadybeat("user", "add-to-group", "sam", "Support leads").stderr
    assert warning in steadybeat("user", "add-to-group", "sam", "Suport leads").stderr
    script = Walker.token("ci", Role.ADMIN).client
    answer = script.post("/api/v1/users/sam/add-to-group", {"group": "Support lead"}, JSON).json()
    assert answer["warnings"] == [f'the group "Support lead" {warning}']
    page = client_for("admin").post(f"/people/{sam.pk}/", {"act": "join", "group": "support leads"}, follow=True)
    assert warning in Page(page).text
    assert "did you mean" in steadybeat("group", "set-role", "Support laeds", "viewer").stderr


def test_a_role_that_stays_the_same_is_not_audited():
    sam = account("sam")
    accounts.set_role("sam", Role.OPERATOR, actor="test", team="support")
    accounts.add_to_group("sam", "leads", actor="test")
    admin = client_for("admin")
    records = Change.objects.count()
    assert steadybeat("user", "set-role", "sam", "none").stdout == (
        'Nothing changed: the global role of "sam" was none already.\nTheir roles in teams stay: operator in support.\n'
    )
    assert "stay: operator in support" in steadybeat("user", "set-role", "sam", "none", "--team", "suport").stdout
    assert "Nothing changed" in steadybeat("group", "set-role", "leads", "none").stdout
    steadybeat("user", "add-to-group", "sam", "leads")
    text = Page(admin.post(f"/people/{sam.pk}/", {"act": "role", "role": "none"}, follow=True)).text
    assert ("Nothing changed." in text, "Their roles in teams stay: operator in support." in text) == (True, True)
    assert Change.objects.count() == records


@pytest.mark.parametrize("role", [Role.OPERATOR, Role.ADMIN])
def test_a_refusal_says_where_the_role_is_needed_and_where_ones_own_holds(role):
    said = f"needs the role admin for the whole installation; your role {role.word} holds only"
    for name, global_role in ("sam", None), ("ann", Role.VIEWER):
        member = Walker.user(name, global_role, support=role).client
        assert f"{said} in your teams" in Page(member.get("/people/"), 403).text
        assert member.get("/api/v1/users").json()["detail"] == f"this {said} in your teams"
    script = Walker.token("ci", role, jobs=["mail"]).client
    assert script.get("/api/v1/users").json()["detail"] == f"this {said} for some jobs"


def test_an_incident_names_the_team_of_its_job():
    engine.define("plain")
    fail("mail"), fail("plain")
    script = Walker.token("ci", Role.VIEWER).client
    listed = script.get("/api/v1/incidents").json()["items"]
    assert {each["job"]: each["team"] for each in listed} == {"mail": "support", "plain": None}
    assert {script.get(f"/api/v1/incidents/{each['id']}").json()["team"] for each in listed} == {"support", None}


@pytest.mark.parametrize(("field", "typed", "meant"), [("team", "suport", "support"), ("tag", "smpt", "SMTP")])
def test_upcoming_refuses_an_unknown_label_and_suggests_no_hidden_one(field, typed, meant):
    def refusal(client, name):
        [fault] = client.get("/api/v1/upcoming", {field: name}).json()["errors"]
        message = fault["message"].removeprefix(f"{field}: ")
        assert fault["field"] == field
        assert message[1:] in Page(client.get("/upcoming/", {field: name}), 400).text
        return message

    assert refusal(client_for("viewer"), typed) in steadybeat("upcoming", f"--{field}", typed, status=1).stderr
    engine.define("pay", team="finance")
    outsider = Walker.user("sam", finance=Role.VIEWER).client
    for name in typed, meant, "100%s":
        assert refusal(outsider, name) == f'no job has the {field} "{name}"'

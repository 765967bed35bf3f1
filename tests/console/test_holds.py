"""Holds in the pages, the API and the commands."""

import json
from datetime import timedelta

import pytest

from steadybeat.access import tokens
from steadybeat.access.roles import Role
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger.authoring import editing
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.bridge import handover
from steadybeat.ledger.holds import finding, holding
from steadybeat.ledger.models import Change, Scope
from tests.support import engine, periodic
from tests.support.api import Api, as_a_host
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for
from tests.support.walk.walkers import Walker


@pytest.fixture(autouse=True)
def jobs(clock):
    engine.define("pay", "30 * * * *", team="finance", tags=["bank"])
    engine.define("mail", "30 * * * *", team="support", tags=["smtp"])


def targets():
    return [(hold.team, hold.tag) for hold in finding.in_force()]


def test_every_page_says_who_holds_why_and_until_when(clock):
    operator = client_for("operator")
    form = Page(operator.get("/holds/begin/")).form | {"length": "2h", "reason": "<b>upgrade</b>"}
    assert "2 jobs 0 running" in Page(operator.post("/holds/begin/", form, follow=True)).text
    clock.set("01:00")
    viewer = client_for("viewer")
    job = f"/jobs/{engine.job('pay').pk}/"
    for path in "/", "/jobs/", job, "/runs/", "/workers/", "/activity/", "/jobs/999/":
        text = Page(viewer.get(path), 404 if "999" in path else 200).text
        assert "On hold: everything. Nothing new starts until Mon, Jun 1, 02:00:00 ." in text
        assert "By console:operator. <b>upgrade</b>" in text
        assert not [words for words in ("Release", "All clear", "Overdue") if words in text], path
    assert "Held" in Page(viewer.get(job)).text
    clock.set("02:01")
    assert "waits for a beat to end it" in Page(viewer.get("/")).text
    for notice in "The hold has ended.", "That hold had ended already.":
        text = Page(operator.post("/holds/release/", {"team": "", "tag": ""}, follow=True)).text
        assert (notice in text, "Nothing is on hold" in text) == (True, True)
    trail = Change.objects.filter(actor="console:operator").order_by("id")
    assert list(trail.values_list("action", flat=True)) == ["held", "released"]


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("team", "finanse", 'no job has the team "finanse", so nothing was held; did you mean "finance"?'),
        ("tag", "bnak", 'no job has the tag "bnak", so nothing was held; did you mean "bank"?'),
        ("tag", "a,b", "the tag must not hold commas"),
        ("length", "0s", "longer than 0s"),
        ("length", "400d", "at most a year"),
        ("length", "soon", "duration"),
        ("reason", "x" * 1001, "at most 1,000 characters"),
    ],
)
def test_bad_input_holds_nothing_and_is_named(field, value, error):
    page = Page(client_for("operator").post("/holds/begin/", {field: value}), 400)
    assert (error in page.text.lower(), page.marked_fields(), page.form[field]) == (True, {field}, value)
    assert error in steadybeat("hold", "--for" if field == "length" else f"--{field}", value, status=1).output
    with as_a_host():
        key = "duration" if field == "length" else field
        [fault] = Api("operator").post("/holds", {key: value}, expect=422)["errors"]
    assert (fault["field"], error in fault["message"], targets()) == (key, True, [])


def test_a_team_holds_only_itself_and_sees_only_what_concerns_it():
    holding.hold(actor="ann", tag="smtp")
    holding.hold(actor="ann", team="support", reason="secret plans")
    member = Walker.user("sam", finance=Role.OPERATOR).client
    assert "On hold" not in Page(member.get("/holds/")).text
    for target in {}, {"tag": "bank"}, {"team": "support"}:
        assert [member.post(f"/holds/{verb}/", target).status_code for verb in ("begin", "release")] == [403, 403]
    member.post("/holds/begin/", Page(member.get("/holds/begin/")).form)
    holding.hold(actor="ann", tag="bank")
    text = Page(member.get("/jobs/")).text
    assert (text.count("On hold:"), text.count("Release"), "secret" in text) == (2, 1, False)
    assert ("finance", "") in targets()


def test_a_hold_placed_with_a_global_role_needs_one_to_end_or_change():
    member = Walker.user("sam", Role.VIEWER, finance=Role.ADMIN).client
    script = Walker.token("ci", Role.OPERATOR, teams=["finance"]).client
    target = {"team": "finance"}
    member.post("/holds/begin/", target)
    assert script.post("/api/v1/holds/release", target, "application/json").json()["released"]
    member.post("/holds/begin/", target)
    client_for("operator").post("/holds/begin/", target | {"length": ""})
    for verb in "begin", "release":
        assert (
            "placed with a global role, by console:operator" in Page(member.post(f"/holds/{verb}/", target), 403).text
        )
    for path, body in ("/holds", target | {"duration": "1s"}), ("/holds/release", target):
        assert script.post(f"/api/v1{path}", body, "application/json").status_code == 403
    assert [(hold.actor, hold.until) for hold in finding.in_force()] == [("console:operator", None)]
    page = Page(member.get("/"))
    assert ("/holds/release/" in page.html, "Releasing it needs a global role." in page.text) == (False, True)
    assert member.post("/holds/begin/", target | {"tag": "bank"}).status_code == 302


def test_whoever_holds_is_told_who_reads_the_reason():
    for text in Page(client_for("operator").get("/holds/begin/")).text, steadybeat("hold", "--help").output:
        assert "Everyone whose jobs are held reads" in " ".join(text.split())


def test_a_held_job_lists_no_next_times(clock):
    holding.hold(actor="ann")
    clock.set("03:00")
    text = Page(client_for("viewer").get(f"/jobs/{engine.job('pay').pk}/")).text
    assert "Next times UTC Held" in text


def test_the_api_begins_lists_and_ends_holds():
    with as_a_host():
        api = Api("operator")
        engine.claim(engine.run_now("pay"))
        begun = api.post("/holds", {"team": "finance", "duration": "1h", "reason": "audit"})
        assert begun == {
            "team": "finance",
            "tag": None,
            "actor": "token:operator",
            "by_global_role": True,
            "reason": "audit",
            "since": "2026-06-01T00:00:00+00:00",
            "until": "2026-06-01T01:00:00+00:00",
            "running": 1,
            "left_to_stock": 0,
        }
        assert api.get("/holds")["items"] == [begun]
        assert [job["name"] for job in api.everything("/jobs", state="held")] == ["pay"]
        metrics = api.client.get("/ops/jobs/metrics").content.decode()
        assert ("steadybeat_holds 1.0" in metrics, "steadybeat_held_jobs 1.0" in metrics) == (True, True)
        api.post("/holds", {"team": ""}, expect=422)
        of_job = {"Authorization": f"Bearer {tokens.create('one', Role.OPERATOR, actor='test', jobs=['pay'])}"}
        api.post("/holds/release", {"team": "finance"}, headers=of_job, expect=403)
        assert api.post("/holds/release", {}) == {"released": False, "in_force": [begun]}
        assert api.post("/holds/release", {"team": "finance"}) == {"released": True, "in_force": []}


def test_release_ends_the_hold_that_is_meant_and_names_the_rest():
    for options in ("--team", "finance"), ("--tag", "smtp"), ("--for", "1h", "--reason", "upgrade"):
        last = steadybeat("hold", *options).output
    assert last.startswith("On hold: everything, until 2026-06-01 01:00:00 UTC, by cli:")
    assert 'On hold: the team "finance", until `steadybeat release --team finance`' in steadybeat("jobs").output
    assert {job["state"] for job in json.loads(steadybeat("jobs", "--json").output)} == {"held"}
    assert "replaces an earlier hold" in steadybeat("hold").output
    assert steadybeat("release").output.count("On hold:") == 2
    assert "steadybeat release --tag smtp" in steadybeat("release", status=1).output
    steadybeat("release", "--team", "", status=1)
    steadybeat("hold", "--tag", "bank", "--tag", "smtp", status=2)
    steadybeat("release", "--tag", "smtp")
    assert steadybeat("release").output == 'The hold on the team "finance" has ended.\n'
    assert steadybeat("release", "--all").output == "Nothing is on hold.\n"


def test_rows_that_the_stock_scheduler_fires_are_never_called_held():
    periodic.create("row", **periodic.every(1))
    periodic.switch()
    handover.hand_back(stock_is_alive=True)
    assert "not held: 1 job that the stock scheduler fires" in steadybeat("hold").output
    assert {job["name"]: job["state"] for job in json.loads(steadybeat("jobs", "--json").output)}["row"] == "stock"
    assert "still fires 1 job, which is not held" in Page(client_for("viewer").get("/")).text
    holding.hold(actor="ann", team="finance", length=timedelta(hours=1))
    assert Page(client_for("operator").get("/")).text.count("not held") == 1


@pytest.mark.parametrize(
    ("target", "edit"), [({"tag": "bank"}, {"tags": ()}), ({"team": "finance"}, {"team": "support"})]
)
def test_a_teams_admin_cannot_edit_a_job_out_of_a_global_hold(target, edit):
    teams = Scope(frozenset(["finance", "support"]))

    def save(changes):
        job = engine.job("pay")
        editing.replace(Author("sam", teams, teams), job.spec.model_copy(update=changes), version=job.version)

    holding.hold(actor="ann", **target)
    with pytest.raises(InvalidJobError, match="would free the job from the hold on the"):
        save(edit)
    save({"description": "Pays"})
    assert engine.job("pay").on_hold
    holding.release(actor="ann", **target)
    holding.hold(actor="sam", team="finance", tag="bank", operated=teams)
    save(edit)
    assert not engine.job("pay").on_hold


@pytest.mark.parametrize("target", [{"tag": "bank"}, {"team": "finance"}])
def test_a_teams_admin_cannot_delete_a_job_out_of_a_global_hold(target):
    member = Walker.user("sam", finance=Role.ADMIN).client
    script = Walker.token("ci", Role.ADMIN, teams=["finance"]).client
    holding.hold(actor="ann", **target)
    refusal = "would free it from the hold on the"
    assert refusal in Page(member.post(f"/jobs/{engine.job('pay').pk}/delete/", follow=True)).text
    assert refusal in script.delete("/api/v1/jobs/pay").content.decode()
    assert engine.job("pay").on_hold
    holding.release(actor="ann", **target)
    holding.hold(actor="ann")
    member.post("/holds/begin/", {"team": "finance", "tag": "bank"})
    assert script.delete("/api/v1/jobs/pay").status_code == 204


@pytest.mark.parametrize("executor", ["noop", "http"])
def test_a_teams_admin_cannot_bring_a_retired_job_back_without_its_held_tag(executor):
    finance = Scope(frozenset(["finance"]))
    author = Author("sam", finance, finance)
    holding.hold(actor="ann", tag="bank")
    engine.retire("pay")
    retired = engine.job("pay")
    untagged = retired.spec.model_copy(update={"tags": (), "executor": executor})
    with pytest.raises(InvalidJobError, match="would free the job"):
        editing.create(author, untagged)
    with pytest.raises(InvalidJobError, match="would free the job"):
        editing.replace(author, untagged, version=retired.version)
    editing.create(author, retired.spec)
    assert engine.job("pay").state() == "held"

"""What runs tonight, on the page, in the API and at the command line."""

import json
from datetime import timedelta

import pytest

from steadybeat.ledger import nodes
from steadybeat.ledger.models import Node, NodeKind, Run
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for

TONIGHT = {"from": "01:00", "to": "03:00"}


@pytest.fixture
def night(clock):
    clock.set("12:00")
    for name, schedule in (("backup", "0 2 * * *"), ("report", "10 2 * * *"), ("noon", "30 12 * * *")):
        engine.define(name, schedule, team=name)
        engine.execute(engine.run_now(name))
    Run.objects.update(started_at=clock.now - timedelta(minutes=20))
    engine.define("pulse", "every 1s", tags=["fast"])
    nodes.report_alive(Node(role=NodeKind.WORKER, name="worker", concurrency=2))
    nodes.report_alive(Node(role=NodeKind.WORKER, name="stopping", concurrency=8, stopping_since=clock.now))


def test_the_page_shows_a_pile_up_and_leads_to_it(night):
    client = client_for("viewer")
    page = Page(client.get("/upcoming/", TONIGHT))
    assert "Runs to start 7,203 of 3 jobs Most at once 3 at 02:10, more than the workers take" in page.text
    assert "Workers' capacity 2" in page.text
    assert "pulse 7,201 runs, 01:00 to 03:00" in page.text
    assert "backup 02:00 Usually takes 20m report 02:10" in page.text
    assert "No beat is alive" in page.text
    closer = Page(client.get("/upcoming/" + page.link(**{"class": "sub cover"})))
    assert "backup Still running until about 02:20" in closer.text


def test_the_page_reads_times_in_the_viewers_zone_and_names_a_bad_one(night):
    client = client_for("viewer")
    client.cookies["steadybeat_zone"] = "Asia/Tokyo"
    assert "noon 21:30" in Page(client.get("/upcoming/", {"from": "21:00", "to": "22:00"})).text
    refused = Page(client.get("/upcoming/", {"to": "25:00"}), 400)
    assert ("Hour 25 is outside 0-23." in refused.text, refused.marked_fields()) == (True, {"to"})


def test_the_page_says_what_it_leaves_out(night, monkeypatch):
    monkeypatch.setattr("steadybeat.console.upcoming.page.JOB_LIMIT", 3)
    monkeypatch.setattr("steadybeat.console.upcoming.page.SAMPLE", 2)
    text = Page(client_for("viewer").get("/upcoming/")).text
    assert "This is not everything. 2 more jobs may run in this window, and were not looked at." in text


def test_the_api_and_the_command_give_the_same_data(night):
    printed = json.loads(steadybeat("upcoming", "--from", "01:00", "--to", "03:00", "--json").stdout)
    with as_a_host():
        api = Api("viewer")
        assert api.get("/upcoming", **TONIGHT) == printed
        assert [each["job"] for each in api.get("/upcoming", tag="fast")["jobs"]] == ["pulse"]
        for field, value in (("from", "soon"), ("to", "40d"), ("timezone", "Mars")):
            assert api.get("/upcoming", expect=422, **{field: value})["errors"][0]["field"] == field
    assert [(each["job"], each["count"], each["starts"], each["usual_seconds"]) for each in printed["jobs"]] == [
        ("pulse", 7201, None, None),
        ("backup", 1, ["2026-06-02T02:00:00+00:00"], 1200),
        ("report", 1, ["2026-06-02T02:10:00+00:00"], 1200),
    ]
    assert (printed["peak"]["runs"], printed["capacity"], printed["is_complete"]) == (3, 2, True)


def test_the_command_gives_a_frequent_job_one_line(night):
    lines = steadybeat("upcoming", "--from", "01:00", "--to", "03:00").stdout.splitlines()
    assert lines[2:8] == [
        "JOB     STARTS                   USUALLY",
        "pulse   2026-06-02 01:00:00 UTC  -        every 1s; 7,201 runs, the last at 2026-06-02 03:00:00 UTC",
        "backup  2026-06-02 02:00:00 UTC  20m      0 2 * * *",
        "report  2026-06-02 02:10:00 UTC  20m      10 2 * * *",
        "",
        "7,203 runs of 3 jobs.",
    ]
    assert lines[8] == "Most at once: 3, at 2026-06-02 02:10:00 UTC. The workers take 2."
    assert "Nothing is expected to run." in steadybeat("upcoming", "--team", "noon", "--to", "10m").stdout
    assert '--to "3": write a time of day' in steadybeat("upcoming", "--to", "3", status=1).stderr


def test_a_running_run_has_its_true_start_and_no_made_up_end_until_its_worker_is_gone(clock):
    engine.define()
    engine.claim(engine.run_now())
    clock.advance(seconds=7)
    [line] = [line for line in steadybeat("upcoming", "--to", "30s").stdout.splitlines() if "running" in line]
    assert ("00:00:00" in line, line.endswith("still running")) == (True, True)
    found = json.loads(steadybeat("upcoming", "--json").stdout)["still_running"]
    assert found == [{"job": "job", "since": "2026-06-01T00:00:00+00:00", "until": None}]
    text = Page(client_for("viewer").get("/upcoming/")).text
    assert ("job Still running" in text, "until about" in text) == (True, False)
    clock.advance(minutes=10)
    assert "running" not in steadybeat("upcoming", "--to", "30s").stdout

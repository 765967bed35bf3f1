"""What the release's users, tokens and audit records are worth after an upgrade to roles in teams."""

from collections import Counter

import pytest
from django.test import Client

from steadybeat.access import accounts
from steadybeat.access.models import Token
from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.ledger.models import EVERYTHING, Job
from tests.support import databases, engine
from tests.support.console import Page, account, client_for
from tests.upgrade import installation


@pytest.fixture
def record(vendor, tmp_path):
    with databases.empty_database(vendor, tmp_path) as url:
        databases.connect_to(url)
        record = installation.restore(vendor)
        databases.migrate(url)
        yield record


@pytest.mark.every_database
def test_an_upgrade_keeps_everyones_rights_and_each_jobs_changes(record):
    clients = {name: client_for(user=accounts.find_user(name)) for name in ("vera", "olga", "jürgen")}
    clients["deploy"] = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {record['token']}"})
    old_changes = record["shown"]["GET /changes?limit=200"]["items"]
    shows_each_job_its_changes(clients["vera"], old_changes)
    gives_the_same_rights(clients)
    shows_old_changes_only_to_the_team_that_gets_their_job(old_changes)


def shows_each_job_its_changes(client, old_changes):
    counts = Counter(change["job"] for change in old_changes)
    jobs = Job.objects.filter(deleted=False)
    assert counts["Konsole ✓"] == 3
    for job in jobs:
        page = Page(client.get(f"/jobs/{job.pk}/changes/"))
        rows = page.html.partition("<tbody")[2].count("<tr")
        assert rows == counts[job.name], job.name
    assert counts["deleted"]
    successor = engine.define("deleted")
    assert "token:deploy" not in Page(client.get(f"/jobs/{successor.pk}/changes/")).text


def gives_the_same_rights(clients):
    def rights(client):
        changes = client.get("/api/v1/changes?limit=200").json()["items"]
        return {
            "see": client.get("/api/v1/jobs/failing").status_code == 200,
            "pause": client.post("/api/v1/jobs/failing/pause", content_type="application/json").status_code == 200,
            "unmute all": client.post("/api/v1/unmute", content_type="application/json").status_code == 204,
            "delete": client.delete("/api/v1/jobs/failing").status_code == 409,  # Its job file keeps it.
            "audit users": any(change["action"] == "user created" for change in changes),
        }

    held = {name: [right for right, has in rights(client).items() if has] for name, client in clients.items()}
    every_right = ["see", "pause", "unmute all", "delete", "audit users"]
    assert held == {"vera": every_right[:1], "olga": every_right[:3], "jürgen": every_right, "deploy": every_right}

    # The release did not keep this token's secret.
    monitoring = Principal.for_token(Token.objects.get(name="Überwachung"))
    assert (monitoring.role, monitoring.scope) == (Role.VIEWER, EVERYTHING)
    assert clients["deploy"].get("/metrics").status_code == 200


def shows_old_changes_only_to_the_team_that_gets_their_job(old_changes):
    member = client_for(user=account("sam"))
    accounts.set_role("sam", Role.VIEWER, team="support", actor="test")
    assert member.get("/api/v1/changes").json()["items"] == []
    engine.define("Konsole ✓", team="support")
    [moved, *earlier] = member.get("/api/v1/changes").json()["items"]
    assert moved["action"] == "updated"
    assert [each["id"] for each in earlier] == [each["id"] for each in old_changes if each["job"] == "Konsole ✓"]

"""A run's page shows its items whole, and says so when the run is no longer kept."""

import uuid

import pytest

from steadybeat.executors.outcome import SUCCESS
from steadybeat.ledger import operations
from steadybeat.ledger.models import Change, Run
from steadybeat.ledger.runs import parts
from tests.support import alerting, engine
from tests.support.api import Api
from tests.support.console import Page, client_for


def test_an_item_is_shown_whole_but_for_its_secrets(db):
    engine.define()
    claimed = engine.claim(engine.run_now())
    item = {"password": "hunter2", "text": "<b>" * 200 + "the end"}
    parts.store_new_parts(claimed, 0, [parts.NewPart("tenant", 1, item)])
    parts.spread(claimed, SUCCESS, [], {"tenant": 1})
    page = Page(client_for("viewer").get(f"/ops/jobs/runs/{claimed.run.id}/"))
    assert (item["text"] in page.text, "hunter2" in page.html) == (True, False)
    [part] = Api("viewer").everything(f"/runs/{claimed.run.id}/parts")
    assert part["item"] == item | {"password": "********"}


@pytest.mark.every_database
def test_a_link_to_a_pruned_run_tells_its_time_and_leads_to_its_job(clock):
    job = engine.define()
    unmentioned, alerted = alerting.succeed(), alerting.fail()
    Change.objects.all().delete()
    requested = alerting.succeed()
    Run.objects.all().delete()
    clock.advance(days=3)
    client = client_for("viewer")
    for run, link in (
        (alerted, f"/ops/jobs/jobs/{job.pk}/"),
        (requested, f"/ops/jobs/jobs/{job.pk}/"),
        (unmentioned, None),
    ):
        page = Page(client.get(f"/ops/jobs/runs/{run.id}/"), 404)
        assert ("This run has been pruned It was from" if link else "link may be wrong. The id is from") in page.text
        assert ("has been pruned" in page.text) == bool(link)
        assert "3d ago" in page.text
        assert page.link(id="its-job") == link
    operations.delete("job", actor="ann")
    assert "deleted with its job" in Page(client.get(f"/ops/jobs/runs/{alerted.id}/"), 404).text
    for impossible in uuid.uuid4(), "0fffffff-0000-7000-8000-000000000000":
        text = Page(client.get(f"/ops/jobs/runs/{impossible}/"), 404).text
        assert ("check the id" in text, "pruned" in text, "It was from" in text) == (True, False, False)

"""What the pages and the API say and allow while the stock scheduler has the rows."""

from django_celery_beat.models import PeriodicTask

from steadybeat.ledger import operations
from steadybeat.ledger.bridge import handover
from steadybeat.tasks.bridge import on_save
from tests.support import engine, periodic
from tests.support.api import Api, as_a_host, job_path
from tests.support.console import Page, client_for


def switch_back():
    for name in "live", "held", "off":
        periodic.create(name, **periodic.every(1))
    periodic.switch()
    operations.pause("held", actor="me")
    handover.hand_back(stock_is_alive=True)
    periodic.update("off", enabled=False)


def test_pages_say_who_fires_the_rows_and_refuse_a_pause(db):
    switch_back()
    client = client_for("admin")
    live = engine.job("live")
    listed = Page(client.get("/jobs/")).text
    assert (listed.count("Stock scheduler"), listed.count("Disabled")) == (1, 2)  # One is the filter.
    shown = Page(client.get(f"/jobs/{live.pk}/")).text
    assert ("The stock scheduler fires this job" in shown, "Disabled" in shown) == (True, False)
    answer = Page(client.post("/jobs/act/", {"pause": live.pk}, follow=True)).text
    assert ("cannot be paused here" in answer, engine.job("live").paused) == (True, False)


def test_api_says_who_fires_the_rows_and_refuses_a_pause(db):
    switch_back()
    with as_a_host():
        api = Api("operator")
        for state, name in ("stock", "live"), ("paused", "held"), ("disabled", "off"):
            assert [(job["name"], job["state"]) for job in api.everything("/jobs", state=state)] == [(name, state)]
        assert "the stock scheduler fires" in str(api.post(job_path("live", "/pause"), expect=409))
        assert api.post(job_path("held", "/resume"))["state"] == "stock"


def test_job_of_a_deleted_row_is_listed_in_the_state_that_it_shows(db):
    switch_back()
    with on_save.unmirrored():
        PeriodicTask.objects.filter(name="off").delete()
    with as_a_host():
        api = Api("viewer")
        for state, name in ("stock", "live"), ("disabled", "off"):
            assert [(job["name"], job["state"]) for job in api.everything("/jobs", state=state)] == [(name, state)]


def test_only_jobs_that_someone_paused_count_as_paused(db):
    switch_back()
    engine.define("spent", enabled=False)
    client = client_for("viewer")
    assert "0 failing, 1 paused" in Page(client.get("/")).text
    for state, names in ("paused", {"held"}), ("disabled", {"off", "spent"}):
        shown = Page(client.get("/jobs/", {"state": state})).text.split()
        assert {"live", "held", "off", "spent"}.intersection(shown) == names

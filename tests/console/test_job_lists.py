"""The jobs page, the API and `steadybeat jobs` list the same jobs."""

import json
from typing import get_args

import pytest

from steadybeat.ledger import operations, queries
from steadybeat.ledger.bridge import handover
from steadybeat.ledger.holds import holding
from steadybeat.ledger.models import Job, Status
from tests.support import engine, periodic
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for

IN_STATE = {
    "active": {"Active 100%", "cycling", "failed"},
    "held": {"held"},
    "paused": {"paused", "paused-disabled"},
    "disabled": {"disabled"},
    "invalid": {"invalid", "paused-invalid"},
    "finished": {"finished"},
    "retired": {"retired", "paused-retired"},
    "stock": {"periodic"},
    "failing": {"failed", "invalid", "paused-invalid"},
    "running": {"cycling", "retired"},
}
SEARCHES = [
    ({"search": "aCTIVE"}, {"Active 100%"}),
    ({"search": "%"}, {"Active 100%"}),
    ({"search": "billing"}, {"disabled", "paused-disabled"}),
    ({"search": "MONTHLY  bill"}, {"disabled"}),
    ({"search": "billing paused"}, {"paused-disabled"}),
    ({"search": "billing", "state": "disabled"}, {"disabled"}),
    ({"search": "retired"}, set()),
    ({"search": "paused", "state": "retired"}, {"paused-retired"}),
    ({"search": "\0"}, set()),
]


def define_a_job_in_each_state(clock):
    for name in ("Active 100%", "failed", "paused", "invalid", "paused-invalid", "retired", "paused-retired"):
        engine.define(name)
    engine.define("disabled", enabled=False, description="Billing, monthly")
    engine.define("paused-disabled", enabled=False, description="Billing")
    engine.define("held", tags=["held"])
    holding.hold(actor="test", tag="held")
    engine.define("cycling", "delay 1s")
    engine.define("finished", "at 2026-06-01 00:01")
    engine.execute(operations.run_now("failed", actor="test"), Status.FAILED)
    engine.claim(operations.run_now("retired", actor="test"))
    for name in ("paused", "paused-disabled", "paused-invalid", "paused-retired"):
        operations.pause(name, actor="test")
    clock.advance(minutes=1)
    engine.tick()
    engine.execute(engine.runs("finished")[0])
    Job.objects.filter(name__endswith="invalid").update(problem="unreadable", policy_json="{")
    Job.objects.filter(name__endswith="retired").update(retired_at=clock.now)


@pytest.mark.every_database
def test_page_api_and_command_agree_on_every_state_and_search(clock):
    periodic.create("periodic", **periodic.every(1))
    periodic.switch()
    handover.hand_back(stock_is_alive=True)
    define_a_job_in_each_state(clock)
    client = client_for("operator")
    assert set(IN_STATE) == set(get_args(queries.StateFilter))
    current = set().union(*IN_STATE.values()) - IN_STATE["retired"]
    for filters, expected in [({}, current), *(({"state": s}, names) for s, names in IN_STATE.items()), *SEARCHES]:
        page = Page(client.get("/jobs/", {"q": filters.get("search", ""), "state": filters.get("state", "")}))
        api = client.get("/api/v1/jobs", filters).json()["items"]
        command = json.loads(steadybeat("jobs", "--json", *(f"--{key}={filters[key]}" for key in filters)).stdout)
        assert api == command
        assert [attrs["aria-label"] for _, attrs in page.tags if attrs.get("name") == "job"] == [
            job["name"] for job in api
        ]
        assert {job["name"] for job in api} == expected, filters
        if filters.get("state") not in (None, "failing", "running"):
            assert {job["state"] for job in api} == {filters["state"]}
            assert page.form["state"] == filters["state"]
    assert client.get("/api/v1/jobs/invalid").json()["next_slots"] == []


def test_command_explains_a_filter_that_is_wrong_or_matches_nothing(db):
    assert "is not one of active, held, paused" in steadybeat("jobs", "--state=pasued", status=2).stderr
    assert "either --all or --state" in steadybeat("jobs", "--all", "--state=paused", status=2).stderr
    assert "No job matches" in steadybeat("jobs", "--search=x").stdout

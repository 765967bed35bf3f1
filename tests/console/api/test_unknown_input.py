"""No route ignores a part of its request."""

import uuid
from functools import partial

import pytest
from django.conf import settings

from steadybeat.console.api.urls import api
from steadybeat.ledger.models import Change, Run
from tests.support import engine
from tests.support.api import ROOT, Api, as_a_host
from tests.support.console import account

PERIOD = {"start": "2026-01-01T00:00:00Z", "end": "2026-01-02T00:00:00Z"}
QUERIES = {"search_logs": {"grep": "4711"}}
BODIES = {
    "run_job": {},
    "backfill_job": PERIOD,
    "mute_job": {"duration": "1h"},
    "mute_incident": {"duration": "1h"},
    "mute_everything": {"duration": "1h"},
    "set_policies": {"timeout": "1m"},
    "act_on_jobs": {"action": "run", "jobs": ["job"]},
    "cancel_waiting_runs": {},
    "cancel_backfill": {},
    "run_all_again": {"runs": []},
    "begin_hold": {},
    "release_hold": {},
    "set_team_channels": {"channels": []},
    "send_event": {"name": "file"},
    "approve_step": {"step": "signoff"},
    "mark_step": {"step": "post", "note": "by hand"},
    "create_job": {"name": "new", "executor": "noop", "schedule": "manual"},
    "replace_job": {"version": 1, "executor": "noop", "schedule": "manual"},
    "update_job": {"version": 1},
    "create_user": {"name": "sam"},
    "set_user_role": {"role": "viewer"},
    "set_user_password": {},
    "add_user_to_group": {"group": "finance"},
    "remove_user_from_group": {"group": "finance"},
    "set_group_role": {"role": "viewer"},
    "create_token": {"name": "ci"},
    "preview_schedule": {"schedule": "@daily"},
}


@pytest.fixture
def admin(clock):
    with as_a_host():
        engine.define(schedule="@hourly")
        yield Api("admin")


def refusal(response):
    assert response.status_code == 422, (response.request["PATH_INFO"], response.content)
    return response.json()["detail"]


def test_every_route_refuses_what_it_would_not_read(admin):
    changes = Change.objects.count()
    for template, operations in api.get_openapi_schema(path_prefix=ROOT)["paths"].items():
        path = template.removeprefix(ROOT).format(
            name="job",
            username="sam",
            group_name="finance",
            token_name="ci",
            team="a",
            run_id=uuid.uuid4(),
            incident_id=uuid.uuid4(),
        )
        for method, operation in operations.items():
            method = method.upper()
            body = BODIES[operation["operationId"]] if "requestBody" in operation else None
            send = partial(admin.send, method, path, **QUERIES.get(operation["operationId"], {}))
            assert "zzz: unknown query parameter" in refusal(send(body, zzz="1"))
            for value in (1, None):
                assert "surplus" in refusal(send((body or {}) | {"surplus": value}))
            if body is None:
                for other in (b"wait=1", b"[1]", b"\xff"):
                    assert "takes no body" in refusal(send(other))
            for name in (each["name"] for each in operation["parameters"] if each["in"] == "query"):
                assert f'did you mean "{name}"?' in refusal(send(**{name + "x": "1"}))
                assert refusal(send(**{name: ["1", "1"]})).startswith(f"{name}: ")
    assert (Change.objects.count(), Run.objects.count()) == (changes, 0)


def test_a_refusal_names_the_input_and_suggests_the_nearest_name(admin):
    misspelt = admin.send("POST", "/jobs/job/backfill", PERIOD | {"dryrun": True})
    assert refusal(misspelt) == 'dryrun: unknown key; did you mean "dry_run"?'
    nested = admin.send("POST", "/preview", {"schedule": "@daily", "retry": {"atempts": 2}})
    assert refusal(nested) == 'retry.atempts: unknown key; did you mean "attempts"?'
    assert refusal(admin.send("GET", f"/runs/{uuid.uuid4()}/parts", zzz="1")).endswith(
        "the parameters are: limit, cursor, level, status"
    )
    assert "status: given 2 times" in refusal(admin.send("GET", "/runs", status=["failed", "lost"]))
    twice = admin.send("POST", "/bulk", b'{"action": "pause", "jobs": ["job"], "action": "run"}')
    assert refusal(twice) == "action: this key is given more than once"
    assert "wait: unknown key" in refusal(admin.client.post(f"{ROOT}/jobs/job/run", {"wait": "1"}))


def test_an_empty_body_is_no_body_and_authentication_comes_first(admin):
    for body in (b"", b"{}", b" null\n"):
        admin.post("/jobs/job/pause", body)
        admin.post("/jobs/job/run", body)
    assert admin.client.post(f"{ROOT}/jobs/job/run").status_code == 200
    session = Api(user=account("ann", "operator")).client
    session.cookies[settings.CSRF_COOKIE_NAME] = "a" * 32
    assert session.post(f"{ROOT}/jobs/job/run", headers={"X-CSRFToken": "a" * 32}).status_code == 200
    assert admin.client.post(f"{ROOT}/jobs/job/resume").status_code == 200
    Api().get("/runs", since="1", expect=401)

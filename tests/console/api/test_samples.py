"""Sends what the reference page fills in, for every operation that the OpenAPI document has."""

from datetime import timedelta

import pytest

from steadybeat.access import accounts
from steadybeat.access.roles import Role
from steadybeat.alerts.models import Incident
from steadybeat.ledger.models import Origin, Status
from steadybeat.ledger.slots import backfills
from tests.support import engine
from tests.support.console import account, client_for, quick_hashing


def operations_of(document):
    """In the page's order, but what creates comes first, and what deletes last."""
    found = [
        operation | {"method": method.upper(), "path": path}
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    ]
    return sorted(found, key=lambda each: (not each["operationId"].startswith("create_"), each["method"] == "DELETE"))


def send(client, operation, **ids):
    given = {"path": {}, "query": {}}
    for parameter in operation["parameters"]:
        if parameter["required"]:
            given[parameter["in"]][parameter["name"]] = ids.get(parameter["name"]) or parameter["example"]
    body = ""
    if "requestBody" in operation:
        content = operation["requestBody"]["content"]["application/json"]
        assert "example" in content, f"{operation['operationId']} needs a line in api/reference/samples.py"
        body = content["example"]
    method, path = getattr(client, operation["method"].lower()), operation["path"].format(**given["path"])
    if operation["method"] == "GET":
        return method(path, given["query"])
    return method(path, body, "application/json", query_params=given["query"])


@pytest.fixture
def ids(clock):
    """What a reader must look up first: for most operations (None), and for those that need something special."""
    engine.define("failing")
    engine.execute(failed := engine.run_now("failing"), Status.FAILED)
    engine.define("row", origin=Origin.BRIDGE)
    steps = {"signoff": {"approval": "finance", "timeout": "8h"}, "nap": {"sleep": "1h"}}
    engine.define("flow", executor=None, steps=steps)
    engine.define("hourly", "@hourly")
    slot = clock.now - timedelta(days=1)
    [backfilled] = backfills.backfill("hourly", slot, slot, actor="test").runs
    flow = {"run_id": engine.start_workflow(engine.run_now("flow")).id}
    return {
        None: {"run_id": failed.id, "incident_id": Incident.objects.get().id},
        "approve_step": flow,
        "mark_step": flow,
        "cancel_backfill": {"run_id": backfilled.id},
        "set_policies": {"name": "row"},
    }


def test_every_sample_works_as_it_stands(ids):
    with quick_hashing():
        client = client_for("admin")
        accounts.add_to_group("admin", "finance", actor="test")
        refused = {}
        for operation in operations_of(client.get("/api/v1/openapi.json").json()):
            response = send(client, operation, **ids.get(operation["operationId"], ids[None]))
            # An action without a body has no sample that could be wrong, but may not suit the run, as `cancel` here.
            may_conflict = operation["method"] == "POST" and "requestBody" not in operation
            if response.status_code >= 300 and not (may_conflict and response.status_code == 409):
                refused[operation["operationId"]] = response.status_code, response.json()
    assert not refused


def test_the_samples_name_the_team_of_a_reader_who_has_no_global_role(clock):
    user = account("lee")
    accounts.set_role("lee", Role.ADMIN, team="billing", actor="test")
    client = client_for(user=user)
    operations = {each["operationId"]: each for each in operations_of(client.get("/api/v1/openapi.json").json())}
    for name in ("create_job", "replace_job", "update_job", "begin_hold", "release_hold", "set_team_channels"):
        response = send(client, operations[name])
        assert response.status_code < 300, response.content
    assert engine.job("example").team == "billing"

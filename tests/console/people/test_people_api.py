"""Users, groups and tokens through the API."""

from datetime import timedelta
from urllib.parse import quote

import pytest
from django.contrib.auth.models import Group, User

from steadybeat.access import tokens
from steadybeat.access.models import Token
from steadybeat.access.roles import Role
from steadybeat.ledger.models import Change
from tests.support.access import stop_being_standalone
from tests.support.api import ROOT, Api, as_a_host
from tests.support.console import PASSWORD, account


@pytest.fixture
def admin(clock):
    with as_a_host():
        yield Api("admin")


def trail():
    return list(Change.objects.filter(actor="token:admin").order_by("id").values_list("action", flat=True))


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.mark.every_database
def test_the_samples_of_the_reference_work_as_they_stand(admin):
    schema = admin.get("/openapi.json")
    answers = {}
    for address, methods in schema["paths"].items():
        path = address.removeprefix(ROOT)
        if path.startswith(("/users", "/groups", "/tokens")) and (post := methods.get("post")):
            body = post["requestBody"]["content"]["application/json"]["example"] if "requestBody" in post else None
            if not path.endswith("unlock"):  # These settings have no throttling.
                answer = admin.send("POST", path.format(username="sam", group_name="finance"), body)
                assert answer.status_code in (200, 201), (path, answer.content)
                answers[post["operationId"]] = answer.json()
    assert answers["create_user"]["teams"] == {"support": "operator"}
    assert answers["create_user"]["warnings"] == ['no job has the team "support" yet']
    assert answers["add_user_to_group"]["groups"] == ["finance"]
    assert User.objects.get().check_password(answers["set_user_password"]["password"])
    assert admin.get("/groups/finance") == {
        "name": "finance", "role": None, "teams": {"support": "operator"}, "members": 0
    }  # fmt: skip
    secret = answers["create_token"]["secret"]
    assert Api().get("/me", headers=bearer(secret))["teams"] == {"support": "operator"}
    assert secret not in f"{admin.get('/tokens')}{admin.get('/tokens/ci')}{admin.get('/changes')}"
    Api().get("/users", headers=bearer(secret), expect=403)
    for path in ("/tokens/ci", "/users/sam"):
        admin.call("DELETE", path, expect=204)
        admin.call("DELETE", path, expect=404)
    assert len(trail()) == len(answers) - 1 + 2  # The sample gives sam the role that they were created with.


@pytest.mark.every_database
def test_odd_names_are_paged_and_addressed(admin):
    names = ["sso:ann", "a/role", "100% é?#", ".."]
    for name in names:
        User.objects.create(username=name)
        address = quote(f"{name} " if name == ".." else name, safe="")
        admin.post(f"/groups/{address}/role", {"role": "viewer"})
        admin.post("/tokens", {"name": name}, expect=201)
        assert [admin.get(f"/{kind}/{address}")["name"] for kind in ("users", "groups", "tokens")] == [name] * 3
    for kind in ("users", "groups", "tokens"):
        assert sorted({each["name"] for each in admin.everything(f"/{kind}", limit=1)} - {"admin"}) == sorted(names)
    assert "single sign-on" in admin.post("/users/sso:ann/role", {"role": "admin"}, expect=409)["detail"]
    admin.call("DELETE", "/users/a%2Frole", expect=204)


def test_bad_input_names_its_field_and_changes_nothing(admin):
    account("ann", "admin")
    for path, body, field in [
        ("/users", {"name": "a b"}, "name"),
        ("/users", {"name": "sam", "password": ""}, "password"),
        ("/users", {"name": "sam", "role": "metrics"}, "role"),
        ("/users/ann/role", {"role": "admin", "team": ""}, "team"),
        ("/users/ann/role", {}, "role"),
        ("/users/ann/add-to-group", {"group": " "}, "group"),
        ("/tokens", {"name": "ci", "teams": []}, "teams"),
        ("/tokens", {"name": "ci", "teams": ["a,b"]}, "teams"),
        ("/tokens", {"name": "ci", "role": "metrics", "jobs": ["job"]}, "jobs"),
        ("/tokens", {"name": "ci", "expires_in": "0s"}, "expires_in"),
    ]:
        assert [error["field"] for error in admin.post(path, body, expect=422)["errors"]] == [field]
    admin.post("/users", {"name": "ann"}, expect=409)
    admin.post("/tokens", {"name": "admin"}, expect=409)
    assert "last admin" in admin.post("/users/ann/role", {"role": None}, expect=409)["detail"]
    assert "last admin" in admin.call("DELETE", "/users/ann", expect=409)["detail"]
    assert trail() == []


def test_a_token_that_expires_makes_no_credential_that_outlives_it(admin):
    account("ann", "admin")
    brief = bearer(tokens.create("brief", Role.ADMIN, actor="test", lifetime=timedelta(days=1)))
    for path, body in [
        ("/tokens", {"name": "heir"}),
        ("/tokens", {"name": "heir", "expires_in": "25h"}),
        ("/users", {"name": "heir"}),
        ("/users/ann/password", {}),
    ]:
        assert "expires" in admin.post(path, body, headers=brief, expect=403)["detail"]
    admin.post("/tokens", {"name": "heir", "expires_in": "1h"}, headers=brief, expect=201)
    assert Token.objects.get(name="heir").created_by == "token:brief"


def test_in_a_host_project_only_roles_are_given_and_taken(admin, monkeypatch):
    account("ann", "admin")
    account("customer")
    User.objects.create(username="left", is_active=False)
    Group.objects.create(name="billing")
    stop_being_standalone(monkeypatch)
    assert [user["name"] for user in admin.everything("/users")] == ["ann"]
    assert admin.everything("/groups") == admin.everything("/users", search="cust") == []
    admin.get("/users/customer", expect=404)
    admin.get("/groups/billing", expect=404)
    for path, role in [("users/left", "admin"), ("users/customer", None), ("groups/new", "admin")]:
        admin.post(f"/{path}/role", {"role": role}, expect=404)
    admin.post("/users", {"name": "new"}, expect=403)
    for name in ("ann", "customer", "nobody"):
        admin.post(f"/users/{name}/password", {}, expect=403)
        admin.post(f"/users/{name}/unlock", expect=403)
        admin.post(f"/users/{name}/add-to-group", {"group": "billing"}, expect=403)
        admin.post(f"/users/{name}/remove-from-group", {"group": "billing"}, expect=403)
        admin.call("DELETE", f"/users/{name}", expect=403)
    assert (trail(), User.objects.get(username="ann").check_password(PASSWORD)) == ([], True)
    for path in ("/users/customer", "/groups/billing"):
        admin.post(f"{path}/role", {"role": "viewer", "team": "support"})
        assert admin.get(path)["teams"] == {"support": "viewer"}
        assert admin.post(f"{path}/role", {"role": None, "team": "support"})["teams"] == {}
        admin.get(path, expect=404)

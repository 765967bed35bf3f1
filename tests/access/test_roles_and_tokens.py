"""Roles, users and tokens."""

import base64
import json
import re
import uuid

import pytest
from django.conf import settings
from django.contrib.auth.models import AnonymousUser, Group, Permission, User

from steadybeat.access import accounts
from steadybeat.access.models import Token
from steadybeat.access.roles import USER_ROLES, Role, role_of
from steadybeat.console.api import urls
from steadybeat.ledger.models import Change
from tests.support import engine
from tests.support.access import steadybeat, stop_being_standalone, trail
from tests.support.api import Api, as_a_host
from tests.support.console import PASSWORD

CSRF = "c" * 32
ROUTES = [
    (method.upper(), path, operation["x-role"])
    for path, methods in urls.api.get_openapi_schema(path_prefix="")["paths"].items()
    for method, operation in methods.items()
]


@pytest.fixture(autouse=True)
def _host(clock):
    with as_a_host():
        yield


def session_of(user):
    caller = Api(user=user)
    caller.client.cookies[settings.CSRF_COOKIE_NAME] = CSRF
    return caller


def actions():
    return [action for action, _ in trail()]


def test_the_role_of_each_route_follows_from_what_it_does():
    for method, path, role in ROUTES:
        looks = method == "GET" or path in ("/preview", "/runs/{run_id}/approve")  # There the group decides.
        looks = looks and path != "/bulk/again"  # It plans an action.
        edits = path in ("/jobs", "/jobs/{name}", "/jobs/{name}/policies", "/teams/{team}/channels")
        edits = edits or path.endswith("ping-url")
        is_on_access = path.startswith(("/users", "/groups", "/tokens"))
        expected = "admin" if is_on_access else "viewer" if looks else "admin" if edits else "operator"
        assert role == expected, (method, path)


def test_every_route_as_each_role_and_anonymously():
    callers = [(Api(), None), (session_of(User.objects.create(username="staff", is_staff=True)), 0)]
    for role in USER_ROLES:
        callers += [(Api(role.word), role), (session_of(accounts.create_user(role.word, PASSWORD, role)), role)]
    unlisted = [("GET", path, "viewer") for path in ("/openapi.json", "/docs", "/docs/reference.js")]
    for method, template, needed in ROUTES + unlisted:
        path = re.sub(r"{\w+}", str(uuid.UUID(int=1)), template)
        for caller, role in callers:
            status = caller.send(method, path, {}, {"X-CSRFToken": CSRF}).status_code
            if role is None:
                assert status == (302 if path == "/docs" else 401), (method, template)
            elif role < Role[needed.upper()]:
                assert status == 403, (method, template, role)
            else:
                assert status in (200, 204, 404, 422), (method, template, role)


def test_a_session_needs_the_csrf_token_to_change_anything():
    engine.define()
    caller = session_of(accounts.create_user("ann", PASSWORD, Role.OPERATOR))
    assert caller.get("/me") == {"actor": "console:ann", "role": "operator", "teams": {}, "jobs": {}}
    assert "CSRF" in caller.post("/jobs/job/pause", expect=403)["detail"]
    caller.post("/jobs/job/pause", headers={"X-CSRFToken": CSRF, "Origin": "https://other.test"}, expect=403)
    caller.post("/jobs/job/pause", headers={"X-CSRFToken": CSRF, "Authorization": "Bearer stale"}, expect=401)
    assert not engine.job().paused
    caller.post("/jobs/job/pause", headers={"X-CSRFToken": CSRF})
    assert [change["actor"] for change in caller.everything("/changes")] == ["console:ann", "test"]
    assert "user created" in [change["action"] for change in Api("admin").everything("/changes")]


def test_roles_are_permissions_that_a_group_can_hold(monkeypatch):
    stop_being_standalone(monkeypatch)

    def role(name, *groups, **facts):
        user = User.objects.create(username=name, **facts)
        user.groups.set(groups)
        return role_of(user)

    on_call = Group.objects.create(name="on call")
    on_call.permissions.add(Permission.objects.get(content_type__app_label="steadybeat", codename="operator"))
    assert (role("member", on_call), role("root", is_superuser=True)) == (Role.OPERATOR, Role.ADMIN)
    nothing = [role("customer"), role("staff", is_staff=True), role("left", on_call, is_active=False)]
    assert [*nothing, role_of(AnonymousUser())] == [None] * 4
    listed = json.loads(steadybeat("user", "list", "--json").stdout)
    assert listed == [
        {"name": "member", "role": "operator", "teams": {}, "groups": ["on call"], "locked": False},
        {"name": "root", "role": "admin", "teams": {}, "groups": [], "locked": False},
    ]
    assert "would stay operator" in steadybeat("user", "set-role", "member", "viewer", status=1).stderr
    assert "no role" in steadybeat("user", "delete", "customer", status=1).stderr
    assert actions() == []


@pytest.mark.every_database
def test_the_life_of_a_user():
    create = ("user", "create", "ann", "--role", "admin", "--password-env", "WORD")
    assert "WORD is not set" in steadybeat(*create, status=1).stderr
    assert PASSWORD not in steadybeat(*create, "--if-missing", WORD=f"{PASSWORD}\n").output
    steadybeat(*create, "--if-missing", WORD="another long password")
    assert "exists already" in steadybeat(*create, WORD=PASSWORD, status=1).stderr
    assert "valid username" in steadybeat("user", "create", "a b", status=1).stderr
    ann = User.objects.get()
    assert ann.check_password(PASSWORD)
    assert (role_of(ann), ann.is_staff, ann.is_superuser) == (Role.ADMIN, False, False)
    session = session_of(ann)
    steadybeat("user", "set-role", "ann", "viewer", "--force")
    assert session.get("/me")["role"] == "viewer"
    assert re.search(r"ann +viewer", steadybeat("user", "list").stdout)
    generated = steadybeat("user", "set-password", "ann").stdout.split()[-1]
    assert User.objects.get().check_password(generated)
    session.get("/me", expect=401)
    steadybeat("user", "delete", "ann")
    assert not User.objects.exists()
    assert actions() == ["user created", "user role set", "user password set", "user deleted"]


@pytest.mark.every_database
def test_a_token_is_shown_once_and_works_until_it_expires_or_is_revoked(clock):
    def me(secret, **options):
        return Api().get("/me", headers={"Authorization": f"Bearer {secret}"}, **options)

    secret = steadybeat("token", "create", "ci", "--role", "operator").stdout.strip()
    brief = steadybeat("token", "create", "brief", "--expires-in", "1h").stdout.strip()
    assert "exists already" in steadybeat("token", "create", "ci", status=1).stderr
    assert me(secret) == {"actor": "token:ci", "role": "operator", "teams": {}, "jobs": {}}
    assert me(brief)["role"] == "viewer"
    listed = steadybeat("token", "list", "--json").stdout
    assert json.loads(listed)[1]["last_used_at"] == clock.now.isoformat()
    kept = f"{list(Token.objects.values())}{list(Change.objects.values())}{listed}{steadybeat('token', 'list').stdout}"
    assert secret[4:20] not in kept
    me(Token.objects.get(name="ci").digest, expect=401)
    as_password = "Basic " + base64.b64encode(f":{secret}".encode()).decode()
    Api().get("/me", headers={"Authorization": as_password}, expect=401)  # Only Flower accepts that.
    clock.advance(hours=1)
    me(brief, expect=401)
    me(secret)
    steadybeat("token", "revoke", "ci")
    me(secret, expect=401)
    steadybeat("token", "revoke", "ci", status=1)
    assert actions() == ["token created", "token created", "token revoked"]

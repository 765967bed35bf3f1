"""The pages for users, groups and tokens, without scripts."""

import re

import pytest
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session

from steadybeat.access import accounts, directory, group_roles, tokens
from steadybeat.access.models import Token
from steadybeat.access.roles import Role, Roles
from steadybeat.ledger.models import Change
from tests.support.access import stop_being_standalone
from tests.support.console import PASSWORD, Page, account, client_for, quick_hashing


@pytest.fixture
def admin(db):
    with quick_hashing():
        yield client_for("admin")


def page_of(name):
    return f"/people/{User.objects.get(username=name).pk}/"


def send(client, path, status=200, **form):
    return Page(client.post(path, form, follow=True), status)


@pytest.mark.every_database
def test_the_life_of_a_user(admin):
    form = {"name": "sam", "role": "operator", "team": "support"}
    weak = send(admin, "/people/new/", 400, password="x1y2z", **form)
    assert (weak.marked_fields(), weak.form["team"], "x1y2z" in weak.html) == ({"password"}, "support", False)
    assert 'No job has the team "support" yet' in send(admin, "/people/new/", password=PASSWORD, **form).text
    sam = page_of("sam")
    send(admin, sam, act="role", role="viewer")
    send(admin, sam, act="join", group="finance")
    assert send(admin, sam, 400, act="new-team", team=" ", role="admin").marked_fields() == {"team"}
    send(admin, sam, act="password", password="another long password")
    assert User.objects.get(username="sam").check_password("another long password")
    assert "sam Viewer support · Operator finance Never" in Page(admin.get("/people/", {"group": "finance"})).text
    send(admin, sam, act="team", team="support", role="none")
    assert directory.get_account("sam").roles == Roles(Role.VIEWER)
    for _ in range(5):
        client_for().post("/login/", {"username": "sam", "password": "wrong"})
    assert "sam Locked out" in Page(admin.get("/people/", {"q": "SA"})).text
    assert "Locked out" not in send(admin, sam, act="unlock").text
    assert "sam is deleted" in send(admin, f"{sam}delete/").text
    activity = Page(admin.get("/activity/")).text
    assert "console:admin Role set User sam Role No role Team support" in activity
    assert "console:admin Added to a group User sam Group finance" in activity


def test_stepping_down_is_confirmed_and_leaves_an_admin(admin):
    own = page_of("admin")
    for confirmed in {}, {"confirmed": "yes"}:
        assert "last admin" in send(admin, own, 409, act="role", role="viewer", **confirmed).text
    assert "last admin" in Page(admin.get(f"{own}delete/")).text
    bob = account("bob", "admin")
    records = Change.objects.count()
    assert "Give up your admin role?" in send(admin, own, act="role", role="viewer").text
    assert (directory.get_account("admin").roles, Change.objects.count()) == (Roles(Role.ADMIN), records)
    assert "last admin" not in Page(admin.get(f"{own}delete/")).text
    bob.delete()
    assert "last admin" in send(admin, f"{own}delete/", 409).text
    assert "old one" in send(admin, own, 409, act="password", password="another long password").text
    group_roles.set_role("ops", Role.ADMIN, actor="test")
    accounts.add_to_group("admin", "ops", actor="test")
    Group.objects.get().user_set.get().user_permissions.clear()
    steps_down = [(own, {"act": "leave", "group": "ops"}), ("/groups/new/", {"name": "ops", "role": "viewer"})]
    for path, form in steps_down:
        assert "last admin" in send(admin, path, 409, **form).text
    account("ann", "admin")
    for path, form in steps_down:
        asked = send(admin, path, **form)
        assert "Give up your admin role?" in asked.text
    assert "Tokens" not in send(admin, "/groups/new/", **asked.form).text
    assert directory.get_account("admin").roles == Roles(Role.VIEWER)


def test_a_secret_is_shown_once_and_a_repeat_says_so(admin, caplog):
    form = {"name": "ci", "role": "operator", "jobs": "a, b\r\nc", "groups": "finance", "expires_in": "90d"}
    assert send(admin, "/tokens/new/", 400, **form | {"expires_in": "90"}).marked_fields() == {"expires_in"}
    answer = admin.post("/tokens/new/", form)
    [secret] = re.findall(r"sbt_[\w-]+", Page(answer).html)
    assert (tokens.verify(secret).jobs, "no-store" in answer["Cache-Control"]) == (["a, b", "c"], True)
    assert 'data-every="0"' in Page(answer).html
    again = send(admin, "/tokens/new/", 409, **form)
    assert "You have created ci already" in again.text
    kept = [again.html, admin.get("/tokens/").content, answer.headers, admin.cookies, caplog.text]
    assert secret not in f"{kept}{list(Change.objects.values())}{[s.get_decoded() for s in Session.objects.all()]}"
    assert re.search(r"Token created Token ci .* Groups finance Expires \w+, ", Page(admin.get("/activity/")).text)
    revoke = f"/tokens/{Token.objects.get().pk}/revoke/"
    assert "Revoke this token?" in Page(admin.get(revoke)).text
    send(admin, revoke)
    assert tokens.verify(secret) is None
    send(admin, revoke, 404)


def test_what_a_login_would_undo_is_not_offered(admin, monkeypatch):
    User.objects.create(username="sso:ann")
    accounts.replace_access("sso:ann", Roles(Role.VIEWER), ["staff"], actor="test")
    shown = Page(admin.get(page_of("sso:ann")))
    assert ("Each login sets their roles" in shown.text, "act" in shown.form) == (True, False)
    account("sam", "viewer")
    monkeypatch.setenv("STEADYBEAT_PASSWORD_LOGIN", "false")
    assert "New user" not in Page(admin.get("/people/")).text
    assert "password" not in Page(admin.get(page_of("sam"))).form
    send(admin, page_of("sam"), 403, act="password", password="another long password")
    send(admin, "/people/new/", 403, name="new", password=PASSWORD, role="admin")


def test_a_host_projects_customers_and_accounts_are_out_of_reach(admin, monkeypatch):
    account("customer")
    billing = Group.objects.create(name="billing")
    stop_being_standalone(monkeypatch)
    customer = page_of("customer")
    for path in (customer, f"/groups/{billing.pk}/", "/people/x/", f"/people/{'9' * 40}/"):
        Page(admin.get(path), 404)
    assert "customer" not in Page(admin.get("/people/")).text
    assert "no active user" in send(admin, "/people/new/", 409, name="cust", role="viewer").text
    given = send(admin, "/people/new/", name="customer", role="viewer")
    assert not re.search("password|billing|Delete|Add to group", given.html.partition("<main")[2])
    send(admin, customer, 403, act="password", password="another long password")
    send(admin, customer, 403, act="join", group="billing")
    send(admin, f"{customer}delete/", 403)
    assert "Search users" in send(admin, customer, act="role", role="none").html

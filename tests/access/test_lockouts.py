"""Wrong passwords on the login form, on the change form and in HTTP Basic, and the ways back in."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from axes.models import AccessAttempt
from django import db as django_db
from django.contrib.auth.models import User
from django.test import RequestFactory

from steadybeat.access import accounts
from steadybeat.access.authentication import LockedOutError, PasswordAuthenticator
from steadybeat.access.roles import Role
from steadybeat.ledger.errors import RefusedError
from tests.support.access import steadybeat, trail
from tests.support.console import PASSWORD, Page, account, client_for, quick_hashing

NEW = "another long password"
HERE = "192.0.2.1"
THERE = "192.0.2.2"


@pytest.fixture(autouse=True)
def ann(db):
    with quick_hashing():
        yield accounts.create_user("ann", PASSWORD, Role.OPERATOR, team="support")


def log_in(password, address=HERE, name="ann"):
    return client_for(REMOTE_ADDR=address).post("/login/", {"username": name, "password": password}).status_code


def poll(flower, password, name="ann"):
    header = "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()
    principal = flower.by_password(RequestFactory().get("/", headers={"Authorization": header}, REMOTE_ADDR=HERE))
    return principal and principal.name


def change(client, old):
    return client.post("/password/", {"old_password": old, "new_password1": NEW, "new_password2": NEW})


def locked():
    return [user["name"] for user in json.loads(steadybeat("user", "list", "--json").stdout) if user["locked"]]


@pytest.mark.every_database
@pytest.mark.parametrize("remedy", ["unlock", "set-password"])
def test_unlocking_or_a_new_password_lets_that_user_in_from_every_address(remedy):
    account("bob", "viewer")
    for name, address in ("ann", HERE), ("ann", THERE), ("bob", HERE):
        assert name not in locked() or address == THERE
        assert [log_in("wrong", address, name) for _ in range(5)] == [400, 400, 400, 400, 429]
    assert locked() == ["ann", "bob"]
    assert steadybeat("user", "list").stdout.count("locked out") == 2
    output = steadybeat("user", remedy, "ann").stdout
    password = PASSWORD if remedy == "unlock" else output.split()[-1]
    assert locked() == ["bob"]
    assert [log_in(password), log_in(password, THERE), log_in(PASSWORD, name="bob")] == [302, 302, 429]
    assert trail() == [("user unlocked" if remedy == "unlock" else "user password set", {"user": "ann"})]


@pytest.mark.every_database
@pytest.mark.parametrize("changed_by", ["ann", "an admin"])
def test_pages_that_poll_with_the_old_password_lock_nobody_out(ann, changed_by):
    flower = PasswordAuthenticator()
    assert poll(flower, PASSWORD) == "ann"
    if changed_by == "ann":
        assert change(client_for(user=ann, REMOTE_ADDR=HERE), PASSWORD).status_code == 302
    else:
        accounts.set_password("ann", NEW, actor="test")

    def poll_in_a_thread(process):
        try:
            return poll(process, PASSWORD)
        finally:
            django_db.connections.close_all()

    replicas_and_restarts = [PasswordAuthenticator() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(poll_in_a_thread, [flower] * 6 + replicas_and_restarts)) == [None] * 12
    assert [attempt.failures_since_start for attempt in AccessAttempt.objects.all()] == [1]
    assert (log_in(NEW), poll(flower, NEW), poll(flower, PASSWORD)) == (302, "ann", None)


@pytest.mark.parametrize("name", ["ann", "nobody"])
def test_different_guesses_add_up_across_processes_and_with_the_form(name):
    assert log_in("first", name=name) == 400
    for guess in "second", "third", "second", "fourth", "third":
        assert poll(PasswordAuthenticator(), guess, name) is None
    for guess in "fifth", PASSWORD:
        with pytest.raises(LockedOutError):
            poll(PasswordAuthenticator(), guess, name)
    assert log_in(PASSWORD, name=name) == 429


def test_a_refusal_is_forgotten_when_the_account_changes():
    flower = PasswordAuthenticator()
    assert poll(flower, NEW) is None
    accounts.set_password("ann", NEW, actor="test")
    User.objects.update(is_active=False)
    assert poll(flower, NEW) is None
    User.objects.update(is_active=True)
    assert poll(flower, NEW) == "ann"


def test_no_password_opens_flower_once_passwords_are_switched_off(monkeypatch):
    flower = PasswordAuthenticator()
    assert poll(flower, PASSWORD) == "ann"
    monkeypatch.setenv("STEADYBEAT_PASSWORD_LOGIN", "false")
    assert poll(flower, PASSWORD) is None


def test_wrong_old_passwords_are_throttled_and_not_stored(ann):
    client = client_for(user=ann, REMOTE_ADDR=HERE)
    for _ in range(6):
        assert client.post("/password/", {"old_password": PASSWORD, "new_password1": "x"}).status_code == 400
    assert [change(client, "a typo").status_code for _ in range(5)] == [400, 400, 400, 400, 429]
    assert "Try again in 15 minutes" in Page(change(client, PASSWORD), 429).text
    assert (log_in(PASSWORD), log_in(PASSWORD, THERE)) == (429, 302)
    stored = str(list(AccessAttempt.objects.values()))
    assert ("a typo" in stored, NEW in stored) == (False, False)


def test_a_user_of_single_sign_on_gets_no_password_role_or_group_from_here():
    steadybeat("user", "create", "sso:eve", status=1)
    eve = User.objects.create_user("sso:eve")
    eve.user_permissions.set(User.objects.get(username="ann").user_permissions.all())
    client = client_for(user=eve)
    assert "Change your password at your identity provider" in Page(client.get("/password/")).text
    assert change(client, "").status_code == 403
    with pytest.raises(RefusedError, match="single sign-on"):
        accounts.set_password("sso:eve", NEW, actor="test")
    for command in ("set-role", "sso:eve", "admin"), ("add-to-group", "sso:eve", "finance"):
        assert "single sign-on" in steadybeat("user", *command, status=1).stderr
    assert not User.objects.get(pk=eve.pk).has_usable_password()

"""A secret that is sent back as its placeholder stays with its own item and server, or is asked for again."""

from typing import Any

import pytest
from pydantic import BaseModel, SecretStr

from steadybeat import Executor
from steadybeat.executors.builtin import Http
from steadybeat.executors.jobs.export import WITHHELD, as_yaml
from steadybeat.executors.jobs.files import read_job_files
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.restoring.restorer import restore_secrets
from steadybeat.executors.jobs.restoring.workflows import restore_workflow
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry
from steadybeat.executors.secrets import MASK

UNCLEAR = "cannot be told which of the stored items"


def account(user, password=MASK, **others):
    return {"user": user, "password": password} | others


ALICE = account("alice", "of alice")
BOB = account("bob", "of bob")
CAROL = account("carol", "of carol")


@pytest.mark.parametrize(
    "nested", [lambda items: {"accounts": items}, lambda items: {"sites": [{"name": "a", "logins": {"all": items}}]}]
)
@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        ([account("bob"), CAROL], [BOB, CAROL]),
        ([account("bob"), account("alice")], [BOB, ALICE]),
        ([account("bob")], [BOB]),
        ([CAROL, account("alice"), account("bob")], [CAROL, ALICE, BOB]),
        ([account("bob", role="admin"), CAROL], [BOB | {"role": "admin"}, CAROL]),
    ],
)
def test_secret_follows_its_item(nested, edited, expected):
    assert restore_secrets("noop", nested(edited), nested([ALICE, BOB])) == nested(expected)


@pytest.mark.parametrize(
    ("stored", "edited", "fields"),
    [
        ({"a": [ALICE, BOB]}, {"a": [account("bob"), account("carol")]}, ["a.1.password"]),
        ({"a": [ALICE]}, {"a": [account("carol")]}, ["a.0.password"]),
        ({"a": [ALICE, account("alice", "other")]}, {"a": [account("alice"), CAROL]}, ["a.0.password"]),
        ({"a": [{"shop": 1, "in": "eu", "pwd": "t"}]}, {"a": [{"shop": 2, "in": "eu", "pwd": MASK}]}, ["a.0.pwd"]),
        ({"secrets": ["one", "two"]}, {"secrets": [MASK, "three"]}, ["secrets.0"]),
        (
            {"users": ["alice", "bob"], "passwords": ["a", "b"]},
            {"users": ["bob", "alice"], "passwords": [MASK, MASK]},
            ["passwords.0", "passwords.1"],
        ),
        ({"main": ALICE, "spare": BOB}, {"main": account("bob"), "spare": CAROL}, ["main.password"]),
    ],
)
def test_secret_of_an_item_that_cannot_be_recognized_is_asked_for_again(stored, edited, fields):
    with pytest.raises(InvalidJobError, match=UNCLEAR) as refusal:
        restore_secrets("noop", edited, stored)
    assert [problem.field for problem in refusal.value.problems] == [f"settings.{field}" for field in fields]


def test_secret_cannot_be_moved_to_a_place_where_it_would_be_shown(monkeypatch):
    class Pair(Executor):
        type = "pair"

        class Settings(BaseModel):
            login: tuple[str, SecretStr]

        def execute(self, run): ...

    monkeypatch.setitem(registry.executors, "pair", Pair)
    with pytest.raises(InvalidJobError, match="would be shown in this place"):
        restore_secrets("pair", {"login": [MASK, "x"]}, {"login": ["ann", "hunter2"]})


SERVED = {"url": "https://bank.example/a", "callback": "https://shop.example", "host": "db.example"}


@pytest.mark.parametrize(
    "edit",
    [
        {"note": "https://wiki.example/billing"},
        {"link": "https://wiki.example/billing"},
        {"runbook_url": "https://wiki.example/billing"},
        {"from_address": "ann@mail.example"},
        {"url": "https://bank.example/b?next=https://wiki.example"},
    ],
)
def test_link_in_another_field_keeps_the_secret(edit):
    assert restore_secrets("noop", SERVED | edit | {"token": MASK}, SERVED | {"token": "t"})["token"] == "t"


@pytest.mark.parametrize(
    "edit",
    [
        {"url": "https://wiki.example"},
        {"url": "https://shop.example"},
        {"url": "http://bank.example/a"},
        {"url": "https://bank.example\\@other.example"},
        {"url": "https://bank.example/a,https://other.example"},
        {"url": "other.example/a"},
        {"host": "other"},
        {"target": "https://other.example"},
    ],
)
def test_new_server_is_named_as_the_reason(edit):
    stored = SERVED | {"note": "https://wiki.example", "token": "t"}
    with pytest.raises(InvalidJobError, match=f"settings.{next(iter(edit))} names a new server"):
        restore_secrets("noop", stored | edit | {"token": MASK}, stored)


def test_link_counts_as_a_server_if_the_job_has_no_other():
    with pytest.raises(InvalidJobError, match="new server"):
        restore_secrets("noop", {"link": "https://b.example", "token": MASK}, {"link": "https://a.ex", "token": "t"})


def test_request_goes_where_its_url_and_host_header_say(monkeypatch):
    monkeypatch.setitem(registry.executors, "http", Http)
    stored: dict[str, Any] = {"url": "https://bank.example", "headers": {"Authorization": "t"}}
    shown = stored | {"headers": {"Authorization": MASK}}
    body = {"body": {"url": "https://shop.example"}}
    assert restore_secrets("http", shown | body, stored) == stored | body
    with pytest.raises(InvalidJobError, match=r"headers\.Host names a new server"):
        restore_secrets("http", shown | {"headers": {"Authorization": MASK, "Host": "other"}}, stored)


def test_each_account_has_its_own_server():
    stored = {"a": [ALICE | {"host": "a"}, BOB | {"host": "b"}]}
    added = {"a": [account("bob", host="b"), CAROL | {"host": "c"}]}
    assert restore_secrets("noop", added, stored) == {"a": [BOB | {"host": "b"}, CAROL | {"host": "c"}]}
    with pytest.raises(InvalidJobError, match=r"a\.0\.host names a new server"):
        restore_secrets("noop", {"a": [account("bob", host="a")]}, stored)


def test_secrets_of_a_workflow_stay_with_their_steps_and_servers():
    def flow(settings=None, **steps):
        graph = {name: {"executor": "noop", "settings": own} for name, own in steps.items()}
        return {"name": "flow", "schedule": "manual", "settings": settings, "steps": graph}

    spec = parse_job(flow({"token": "t"}, one=ALICE, two=BOB))

    def restored(*shared, **steps):
        return restore_workflow(flow(*shared, **steps), spec.steps, spec.settings)

    link = {"note": "https://wiki.example"}
    kept = restored({"token": MASK} | link, two=account("bob"), one=account("alice"))
    assert kept == flow({"token": "t"} | link, two=BOB, one=ALICE)
    with pytest.raises(InvalidJobError, match=f"steps.one.settings.password: .*{UNCLEAR}"):
        restored(one=account("bob"), two=CAROL)
    with pytest.raises(InvalidJobError, match=r"^settings\.token: .* steps\.one\.settings\.url names a new server"):
        restored({"token": MASK}, one=ALICE | {"url": "https://other.example"})
    with pytest.raises(InvalidJobError, match=r"password: .* settings\.url names a new server"):
        restored({"url": "https://other.example"}, one=account("alice"))


def test_secret_left_out_of_an_export_follows_its_item(tmp_path):
    def applied(*accounts):
        job = {"name": "job", "executor": "noop", "schedule": "manual", "settings": {"accounts": list(accounts)}}
        (path := tmp_path / "jobs.yaml").write_text(as_yaml({"jobs": [job]}))
        [file] = read_job_files([path], stored_settings=lambda name: {"accounts": [ALICE, BOB]})
        return file.specs[0].settings["accounts"] if file.specs else file.problems[0].message

    assert applied(account("bob", WITHHELD), CAROL) == [BOB, CAROL]
    assert applied(*[account(WITHHELD, WITHHELD)] * 2) == [ALICE, BOB]
    assert UNCLEAR in applied(account("bob", WITHHELD), account("carol", WITHHELD))

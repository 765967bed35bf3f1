"""What is typed into the editor and the Run-now form is what is saved."""

import json

import pytest

from tests.support import engine
from tests.support.console import Page
from tests.support.editor import edit_path, save


@pytest.mark.parametrize(
    ("typed", "saved"),
    [("new\r\n", "new"), ("\r\n", "old"), ("********\r\n", "old"), ("BEGIN\r\nEND\r\n", "BEGIN\nEND\n")],
)
def test_enter_without_scripts_neither_changes_nor_wipes_a_secret(client, typed, saved):
    engine.define(executor="mailing", settings={"key": "old"})
    save(client, edit_path(), {"settings.key": typed})
    assert engine.job().settings == {"key": saved}


def test_text_with_a_default_can_be_emptied_and_reset(client):
    engine.define(executor="mailing")
    assert Page(client.get(edit_path())).form["settings.subject"] == "News"
    for typed, saved in ({}, {}), ({"settings.subject": ""}, {"subject": ""}), ({}, {"subject": ""}):
        save(client, edit_path(), typed | {"description": str(engine.job().version)})
        assert engine.job().settings == saved
    save(client, edit_path(), {"settings.subject": "News"})
    assert engine.job().settings == {}


def test_editor_and_run_now_read_lists_and_durations(client):
    job = engine.define(executor="mailing")
    save(client, edit_path(), {"settings.to": "a@x\r\nb@x", "settings.wait": "30s"})
    assert engine.job().settings == {"to": ["a@x", "b@x"], "wait": "30s"}
    typed = {"settings.to": "- #ops", "settings.wait": "1h", "settings.subject": '""', "settings.key": "k\r\n"}
    assert client.post(f"/jobs/{job.pk}/run/", typed).status_code == 302
    assert engine.runs()[0].parameters == {"to": ["#ops"], "wait": "1h", "subject": "", "key": "k"}


def test_yaml_keeps_a_word_that_starts_with_a_hash(client):
    engine.define()
    save(client, edit_path(), {"settings": "# Où\r\nécho: #fff\r\nto:\r\n  - #ops\r\n  - b # why\r\nnone: # yet"})
    assert engine.job().settings == {"écho": "#fff", "to": ["#ops", "b"], "none": None}


def test_password_stays_with_its_account(client):
    alice, bob, carol = ({"user": user, "password": f"of {user}"} for user in ("alice", "bob", "carol"))
    engine.define(executor="mailing", settings={"accounts": [alice, bob]})
    shown = json.loads(Page(client.get(edit_path())).form["settings.accounts"])
    page = save(client, edit_path(), {"settings.accounts": json.dumps([shown[0] | {"user": "carol"}])}, status=400)
    assert (page.marked_fields(), "cannot be told which" in page.text) == ({"settings.accounts"}, True)
    save(client, edit_path(), {"settings.accounts": json.dumps([shown[1], carol])})
    assert engine.job().settings == {"accounts": [bob, carol]}


def test_item_with_a_comma_and_secret_behind_an_unquoted_mask_survive_an_edit(client):
    settings = {"to": ["Doe, Jo", "b"], "accounts": [{"user": "ann", "password": "old"}]}
    engine.define(executor="mailing", settings=settings)
    for typed in "- user: ann\r\n  password: ********", "[{password: ********, user: ann}]":
        save(client, edit_path(), {"settings.accounts": typed, "settings.subject": "Hi"})
        assert engine.job().settings == settings | {"subject": "Hi"}


@pytest.mark.parametrize(
    ("name", "typed", "message"),
    [
        ("ports", "80, x", "Item 2, “x”: must be a whole number."),
        ("pins", "80, x", "Item 2: must be a whole number."),
        ("accounts", "- user: ann", "Item 1: “password” is required."),
        ("accounts", "- ann:hunter2", "Item 1: must be a mapping"),
        ("accounts", "- {user: [], password: b}", "Item 1, “user”: must be text."),
        ("accounts", "- {user: a, password: b, usr: c}", "Item 1: unknown key “usr”; did you mean"),
    ],
)
def test_error_names_the_item_in_words(client, name, typed, message):
    job = engine.define(executor="mailing")
    given = {f"settings.{name}": typed}
    assert message in save(client, edit_path(), given, status=400).text
    assert message in Page(client.post(f"/jobs/{job.pk}/run/", given), 400).text

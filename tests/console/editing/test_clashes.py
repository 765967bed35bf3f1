"""Two people edit one job. Neither edit is lost unseen."""

import pytest

from tests.support import engine
from tests.support.console import Page
from tests.support.editor import edit_path, save


@pytest.fixture
def mine(client):
    engine.define(executor="mailing", settings={"key": "first", "to": ["a"]})
    return Page(client.get(edit_path())).form


def test_secret_that_both_replaced_is_marked(client, mine):
    save(client, edit_path(), {"settings.key": "hunter2"})
    page = save(client, edit_path(), {"settings.key": "mine"}, form=mine, status=409)
    assert (page.marked_fields(), page.form["settings.key"]) == ({"settings.key"}, "mine")
    assert "saved another secret here" in page.text
    assert "hunter2" not in page.html
    save(client, edit_path(), {}, form=page.form)
    assert engine.job().settings["key"] == "mine"


@pytest.mark.parametrize(("theirs", "typed"), [("settings.key", "description"), ("description", "settings.key")])
def test_secret_that_only_one_replaced_is_merged(client, mine, theirs, typed):
    save(client, edit_path(), {theirs: "new"})
    page = save(client, edit_path(), {typed: "new"}, form=mine, status=409)
    assert not page.marked_fields()
    save(client, edit_path(), {}, form=page.form)
    assert (engine.job().settings["key"], engine.job().description) == ("new", "new")


def test_settings_typed_for_an_executor_that_the_other_replaced_are_kept(client, mine):
    save(client, edit_path(), {"executor": "noop", "timeout": "5m"})
    page = save(client, edit_path(), {"settings.subject": "Mine"}, form=mine, status=409)
    assert page.marked_fields() == {"executor"}
    assert "Meanwhile this was saved as: noop" in page.text
    kept = {"executor": "mailing", "settings.subject": "Mine", "settings.to": '["a"]', "timeout": "5m"}
    assert page.form.items() >= kept.items()


def test_new_executor_is_marked_if_the_other_changed_the_old_ones_settings(client, mine):
    save(client, edit_path(), {"settings.key": "theirs"})
    page = save(client, edit_path(), {"executor": "noop", "settings": "a: 1"}, form=mine, status=409)
    assert (page.marked_fields(), page.form["settings"]) == ({"executor"}, "a: 1")
    assert "changed settings.key for “mailing”" in page.text


def test_old_form_does_not_repeat_a_change_that_was_undone_since(client, mine):
    save(client, edit_path(), {"enabled": "false"}, form=mine)
    save(client, edit_path(), {"enabled": ""})
    page = save(client, edit_path(), {"enabled": "false", "description": "mine"}, form=mine, status=409)
    assert (page.marked_fields(), engine.job().enabled) == ({"enabled"}, True)
    assert "Meanwhile this was saved as: Default (Yes)" in page.text


def test_yaml_that_was_typed_outlives_the_need_for_its_editor(client):
    engine.define(executor="mailing")
    type(engine.job()).objects.update(settings={"gone": 1})
    mine = Page(client.get(edit_path())).form
    save(client, edit_path(), {"settings": "to: [theirs]"})
    page = save(client, edit_path(), {"settings": "to: [mine]"}, form=mine, status=409)
    assert (page.marked_fields(), page.form["settings"]) == ({"settings"}, "to: [mine]")

"""Back, Enter and two editors, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support import engine
from tests.support.browser import browser_page, follow, served_in_process
from tests.support.editor import edit_path


@pytest.fixture
def tabs(client):
    engine.define(executor="mailing", settings={"key": "first"})
    with served_in_process() as address, browser_page(address) as page:
        other = page.context.browser.new_page(base_url=address)
        for tab in (page, other):
            tab.context.add_cookies(
                [{"name": name, "value": each.value, "url": address} for name, each in client.cookies.items()]
            )
            tab.goto(edit_path())
        yield page, other


def save(page):
    follow(page.get_by_role("button", name="Save"))


def test_back_does_not_bring_an_old_choice_into_the_new_version(tabs):
    ann, bob = tabs
    ann.get_by_role("heading", name="Running").click()
    ann.get_by_label("Enabled").select_option("No")
    save(ann)
    assert not engine.job().enabled
    bob.reload()
    bob.get_by_label("Enabled").select_option("Yes")
    save(bob)

    ann.go_back()
    ann.get_by_label("Description").fill("Mine")
    save(ann)
    assert (engine.job().enabled, engine.job().description) == (True, "Mine")


def test_two_editors_see_their_clashes_and_enter_saves_a_secret(tabs):
    ann, bob = tabs
    bob.get_by_label("Key", exact=True).fill("of bob")
    with bob.expect_navigation():
        bob.keyboard.press("Enter")
    assert engine.job().settings == {"key": "of bob"}

    key = ann.get_by_label("Key", exact=True)
    key.fill("BEGIN")
    ann.keyboard.press("Shift+Enter")
    ann.keyboard.type("END")
    save(ann)
    expect(key).to_have_attribute("aria-invalid", "true")
    expect(key).to_have_value("BEGIN\nEND")
    bob.goto(edit_path())
    save(ann)
    assert engine.job().settings == {"key": "BEGIN\nEND"}

    bob.get_by_label("Executor").select_option("noop")
    bob.locator("#field-settings").fill("size: 3")
    save(bob)
    expect(bob.get_by_label("Executor")).to_have_attribute("aria-invalid", "true")
    expect(bob.locator("#field-settings")).to_have_value("size: 3")

    ann.goto(edit_path())
    key.focus()
    with ann.expect_navigation():
        ann.keyboard.press("Enter")
    assert engine.job().settings == {"key": "BEGIN\nEND"}

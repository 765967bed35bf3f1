"""What the scripts of the tokens' pages add."""

from playwright.sync_api import expect

from steadybeat.access import tokens
from tests.support.browser import browser_page, follow, log_in, served_in_process
from tests.support.console import PASSWORD, account, quick_hashing


def test_a_double_click_shows_the_secret_which_can_be_copied(db):
    account("ann", "admin")
    permissions = ["clipboard-read", "clipboard-write"]
    with quick_hashing(), served_in_process() as url, browser_page(url, permissions=permissions) as page:
        page.goto("/tokens/new/")
        log_in(page, "ann", PASSWORD)
        page.get_by_label("Name").fill("ci")
        with page.expect_navigation():
            page.get_by_role("button", name="Create token").dblclick()
        page.get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert tokens.verify(page.evaluate("navigator.clipboard.readText()")).name == "ci"
        follow(page.get_by_role("link", name="Done"))
        assert "sbt_" not in page.content()

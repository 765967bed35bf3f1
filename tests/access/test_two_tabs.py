"""Logging in and out with a form that another tab's login has outdated."""

import pytest
from django.test import override_settings

from tests.support.api import as_a_host
from tests.support.console import PASSWORD, Page, account, client_for, quick_hashing


class Browser:
    def __init__(self, root):
        self.root = root
        self.client = client_for(enforce_csrf_checks=True)

    def open(self, path="login/"):
        return Page(self.client.get(self.root + path)).form

    def log_in(self, form, name="ann", **options):
        return self.client.post(f"{self.root}login/", form | {"username": name, "password": PASSWORD}, **options)

    def log_out(self, form, **options):
        return self.client.post(f"{self.root}logout/", form, **options)

    @property
    def user(self):
        return self.client.get(f"{self.root}api/v1/me").json().get("actor")


@pytest.fixture(params=["standalone", "host", "host with the token in the session"])
def browser(request, db):
    is_standalone = request.param == "standalone"
    with (
        quick_hashing() if is_standalone else as_a_host(),
        override_settings(CSRF_USE_SESSIONS="session" in request.param),
    ):
        account("ann", "viewer")
        yield Browser("/" if is_standalone else "/ops/jobs/")


def test_the_second_tab_goes_on_to_its_own_page(browser):
    first = browser.open()
    second = browser.open(f"login/?next={browser.root}runs/")
    browser.log_in(first)
    assert browser.log_in(second)["Location"] == f"{browser.root}runs/"
    assert browser.log_in(second | {"next": "https://example.test/"})["Location"] == browser.root
    assert browser.user == "console:ann"


def test_an_outdated_form_logs_nobody_in_but_offers_a_new_one(browser):
    account("bob", "viewer")
    old = browser.open()
    browser.log_in(old)
    again = Page(browser.log_in(old, "bob"), 400)
    assert ("log in again" in again.text, browser.user) == (True, "console:ann")
    browser.log_in(again.form, "bob")
    assert browser.user == "console:bob"


def test_logging_out_twice_goes_on_but_an_outdated_form_ends_no_session(browser):
    old = browser.open()
    browser.log_in(old)
    question = Page(browser.log_out(old), 403)
    assert ("still logged in" in question.text, browser.user) == (True, "console:ann")
    for form in question.form, question.form, old:
        assert (browser.log_out(form)["Location"], browser.user) == (f"{browser.root}login/", None)


def test_forms_from_another_site_or_without_a_token_are_still_refused(browser):
    elsewhere = {"headers": {"Origin": "https://example.test"}}
    form = browser.open()
    assert [browser.log_in(form, **elsewhere).status_code, browser.log_in({}).status_code] == [403, 403]
    assert browser.user is None
    browser.log_in(form)
    form = browser.open()
    assert [browser.log_out(form, **elsewhere).status_code, browser.log_out({}).status_code] == [403, 403]
    assert browser.user == "console:ann"


def test_only_a_wrong_origin_gets_advice_on_the_consoles_address(db):
    browser = Browser("/")
    with quick_hashing():
        account("ann", "viewer")
        browser.log_in(old := browser.open())
    assert "before your latest login" in Page(browser.client.post("/password/", old), 403).text
    refused = browser.log_in(browser.open(), headers={"Origin": "https://example.test"})
    assert "STEADYBEAT_CONSOLE_URL" in Page(refused, 403).text

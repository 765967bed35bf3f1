"""Double clicks, Back, failed requests and the end of a session, in Chromium."""

import re
import threading
from contextlib import contextmanager

import pytest
from django.contrib.auth.views import LoginView
from django.contrib.sessions.models import Session
from django.core.signals import request_started
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.test import override_settings
from django.urls import include, path
from playwright.sync_api import expect

from steadybeat.ledger import operations
from steadybeat.ledger.models import Job, Run, Status
from tests.support import engine
from tests.support.browser import browser_page, follow, log_in, served_in_process
from tests.support.console import PASSWORD, account, quick_hashing


class HostLogin(LoginView):
    def get(self, request):
        return HttpResponse(
            f'<form method="post"><input type="hidden" name="csrfmiddlewaretoken" value="{get_token(request)}">'
            '<input name="username" aria-label="Name"><input name="password" aria-label="Password"><button>Go</button>'
        )


urlpatterns = [path("sign-in/", HostLogin.as_view()), path("", include("steadybeat.console.urls"))]


@pytest.fixture
def page(db):
    account("ann", "admin")
    with quick_hashing(), served_in_process() as url, browser_page(url) as page:
        page.goto("/jobs/")
        log_in(page, "ann", PASSWORD)
        yield page


@contextmanager
def slow_posts():
    """Holds each POST in the server until the block ends, and gives their paths."""
    paths, may_go_on = [], threading.Event()

    def hold(environ, **_):
        if environ["REQUEST_METHOD"] == "POST" and "preview" not in environ["PATH_INFO"]:
            paths.append(environ["PATH_INFO"])
            may_go_on.wait(60)

    request_started.connect(hold)
    try:
        yield paths
    finally:
        may_go_on.set()
        request_started.disconnect(hold)


def click_impatiently(page, name):
    """A double click, and another click once the request is under way."""
    button = page.get_by_role("button", name=name, exact=True)
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    with page.expect_navigation(), slow_posts() as paths:
        with page.expect_request(lambda request: request.is_navigation_request()):
            page.mouse.dblclick(box["x"] + 9, box["y"] + 9)
        page.mouse.click(box["x"] + 9, box["y"] + 9)
    assert len(paths) <= 1


def log_in_again(page):
    with page.expect_popup() as opened:
        page.get_by_role("link", name=re.compile("Log in")).click()
    opened.value.wait_for_load_state()
    log_in(opened.value, "ann", PASSWORD)
    opened.value.close()


def test_double_clicks_act_once_with_one_message(page):
    notices = page.locator(".notice")
    page.goto("/jobs/new/?executor=noop")
    page.get_by_label("Name", exact=True).fill("report")
    page.get_by_label("Schedule", exact=True).fill("manual")
    click_impatiently(page, "Create job")
    expect(notices).to_have_text(["Saved “report”."])
    follow(page.get_by_role("link", name="Edit"))
    page.get_by_label("Description").fill("new")
    click_impatiently(page, "Save")
    expect(notices).to_have_text(["Saved “report”."])

    page.goto("/jobs/")
    page.get_by_role("button", name="Pause").click()
    expect(notices).to_have_text(["Paused “report”."])
    page.get_by_role("button", name="Resume").hover()
    with slow_posts() as paths:  # The second half of a double click, on the button that has appeared meanwhile.
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        expect(page.locator(".sending")).to_have_count(0)
    assert (paths, engine.job("report").paused) == ([], True)

    page.goto(f"/jobs/{engine.job('report').pk}/delete/")
    click_impatiently(page, "Delete")
    expect(notices).to_have_text(["Deleted “report”."])


def test_back_and_updates_move_no_tick_to_another_job(page):
    for name in "bdf":
        engine.define(name)
    page.reload()
    page.get_by_label("d", exact=True).check()
    engine.define("c")
    expect(page.locator("tbody tr")).to_have_count(4)
    expect(page.locator("[name=job]:checked")).to_have_attribute("aria-label", "d")
    follow(page.get_by_role("link", name="Workers"))
    engine.define("a")
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(5)
    expect(page.locator("[name=job]:checked:not([aria-label=d])")).to_have_count(0)


def test_button_works_again_after_back_and_after_a_failed_request(page):
    job = engine.define()
    page.goto(f"/jobs/{job.pk}/")
    follow(page.get_by_role("button", name="Run now"))
    page.go_back()
    page.context.set_offline(True)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#notices")).to_contain_text("That was not done")
    page.context.set_offline(False)
    follow(page.get_by_role("button", name="Pause"))
    expect(page.locator(".notice")).to_have_text(["Paused “job”."])

    page.goto("/jobs/")
    page.context.set_offline(True)
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#notices")).to_contain_text("may not have been done")
    page.context.set_offline(False)
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".notice")).to_have_text(["Resumed “job”."])


@pytest.mark.parametrize("site", [{}, {"ROOT_URLCONF": __name__, "LOGIN_URL": "/sign-in/"}], ids=["own", "host"])
def test_typed_form_outlasts_the_session(page, site):
    with override_settings(**site):
        page.goto("/jobs/new/")
        page.get_by_label("Name", exact=True).fill("report")
        Session.objects.all().delete()
        page.get_by_label("Schedule", exact=True).fill("0 2 * * *")
        expect(page.locator("#offline")).to_contain_text("Your session has ended")
        page.get_by_label("Executor").select_option("noop")
        page.get_by_role("button", name="Create job").click()
        expect(page.locator("#notices")).to_contain_text("That was not done")
        log_in_again(page)
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator("#settings")).to_be_visible()
        assert "report" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
        assert not Job.objects.exists()
        follow(page.get_by_role("button", name="Create job"))
    assert engine.job("report").schedule == "0 2 * * *"


def test_late_preview_does_not_take_away_the_link_to_the_login(page):
    page.goto("/jobs/new/?executor=noop")
    page.context.clear_cookies()
    previews = []
    page.route("**/preview/", lambda route: previews.append(route))
    with page.expect_request("**/preview/"):
        page.get_by_label("Name", exact=True).fill("report")
    page.get_by_role("button", name="Create job").click()
    expect(page.locator("#notices")).to_contain_text("your session had ended")
    page.evaluate("() => on('htmx:afterRequest', ({ detail }) => (root.dataset.answer = detail.xhr.status))")
    previews[0].continue_()
    expect(page.locator("html")).to_have_attribute("data-answer", "403")
    assert page.get_by_role("link", name="Log in in a new tab").is_visible()


def test_long_reason_takes_three_lines_of_the_list_of_runs(page):
    engine.define()
    Run.objects.filter(id=operations.run_now("job", actor="test").id).update(reason="a long reason " * 30)
    page.goto("/runs/")
    lines = "reason => reason.clientHeight / parseFloat(getComputedStyle(reason).lineHeight)"
    assert round(page.locator(".reason").evaluate(lines)) == 3


def test_cancel_after_the_session_says_that_it_was_not_done(page):
    engine.define()
    run = operations.run_now("job", actor="test")
    page.clock.install()
    page.goto(f"/runs/{run.id}/")
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))  # Or an update would lead to the login first.
    page.wait_for_load_state("networkidle")
    Session.objects.all().delete()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#notices")).to_contain_text("your session had ended")
    with page.expect_response(lambda response: response.status == 401):
        page.clock.resume()
    log_in_again(page)
    expect(page.locator("#notices")).to_contain_text("That was not done")
    assert engine.runs()[0].status == Status.QUEUED
    follow(page.get_by_role("button", name="Cancel"))
    assert engine.runs()[0].status == Status.CANCELLED


def test_update_leads_to_the_login_only_if_nothing_is_lost(page):
    engine.define()
    page.reload()
    page.get_by_label("job", exact=True).check()
    Session.objects.all().delete()
    expect(page.locator("#offline")).to_contain_text("Your session has ended")
    page.get_by_label("job", exact=True).uncheck()
    expect(page).to_have_url(re.compile("/login/"))


def test_form_that_just_misses_the_session_can_be_sent_again(page):
    page.goto("/jobs/new/?executor=noop")
    page.get_by_label("Name", exact=True).fill("report")
    page.get_by_label("Schedule", exact=True).fill("manual")
    page.get_by_label("Description").fill("typed")
    page.route("**/jobs/new/", lambda route: (Session.objects.all().delete(), route.continue_()), times=1)
    follow(page.get_by_role("button", name="Create job"))
    expect(page.get_by_role("main")).to_contain_text("This was not done")
    log_in_again(page)
    follow(page.get_by_role("button", name="Send again"))
    assert engine.job("report").description == "typed"

"""The console of a real `steadybeat up`, used in Chromium."""

import re
import socket
from contextlib import suppress

from playwright.sync_api import expect

from steadybeat.ledger import operations
from steadybeat.ledger.models import Job
from tests.support import engine
from tests.support.browser import browser_page, follow, log_in
from tests.support.up import start_up, wait_for_line

MODULE = """
from pydantic import BaseModel
from steadybeat import Executor
from tests.support.executors import pass_gate

class Bill(Executor):
    type, name = "bill", "Bill customers"

    class Settings(BaseModel):
        customers: int

    def do_execute(self, run):
        for number in range(run.settings.customers):
            run.note(f"billed <b>{number}</b>")
        run.progress(1, 4, "waiting for the bank")
        pass_gate("bank")
        run.note("the bank has answered")
        raise RuntimeError("the bank said no")
"""


def test_from_the_first_login_to_reading_a_failure(cluster):
    (cluster.folder / "billing.py").write_text(MODULE)
    with socket.socket() as squatter:
        with suppress(OSError):  # Someone else may have the default port already.
            squatter.bind(("127.0.0.1", 8000))
            squatter.listen()
        up = start_up(cluster, "billing.py", "--flower")
        [(console, flower)] = wait_for_line(up, r"(?s)Started console.*?open (\S+).*Started Flower.*?open (\S+)")
    assert ":8000" not in console
    [password] = wait_for_line(up, r"as admin with the password (\S+)")
    wait_for_line(up, "The console is ready")

    with browser_page(console, timezone_id="Asia/Tokyo") as page:
        page.goto("/jobs/")
        log_in(page, "admin", password)
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        create_job(page)
        run_it_and_watch_it_fail(page, cluster)
        wait_for_line(up, "Flower is ready")
        link = page.get_by_role("main").get_by_role("link", name="Flower").get_attribute("href")
        assert (link.startswith(f"{flower}task/"), page.request.get(flower).status) == (True, 200)
        use_the_list_while_it_updates(page)
        look_on_a_phone(page)

        up.terminate()
        expect(page.get_by_text("this page is out of date")).to_be_visible()
    assert up.wait() == 0


def create_job(page):
    follow(page.get_by_role("link", name="New job"))
    page.get_by_label("Name", exact=True).fill("billing")
    page.get_by_label("Executor").select_option(label="Bill customers")
    page.get_by_label("Customers").fill("lots")
    page.get_by_label("Schedule", exact=True).fill("0 25 1 1 *")
    expect(page.locator("#preview")).to_contain_text("Hour 25 is outside 0-23")
    page.get_by_label("Schedule", exact=True).fill("0 2 29 2 *")
    expect(page.locator("#preview li").first).to_contain_text(re.compile("Feb 29.*11:00:00.*02:00:00 UTC"))
    follow(page.get_by_role("button", name="Create job"))
    expect(page.get_by_label("Customers")).to_be_focused()
    expect(page.get_by_label("Customers")).to_have_accessible_description(re.compile("whole number"))
    page.get_by_label("Customers").fill("600")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Saved “billing”")


def run_it_and_watch_it_fail(page, cluster):
    follow(page.get_by_role("button", name="Run now"))
    expect(page.get_by_label("Customers")).to_be_empty()
    follow(page.get_by_role("button", name="Run now"))
    log = page.get_by_role("log")
    expect(page.locator("#progress")).to_contain_text("waiting for the bank")
    expect(log.locator(".line")).to_have_count(600)
    page.wait_for_function("log => log.scrollTop > 0", arg=log.element_handle())
    log.get_by_text("billed <b>3</b>").select_text()
    log.evaluate("log => log.scrollTop = 40")
    cluster.open_gate("bank")
    expect(log).to_contain_text("the bank has answered")
    expect(page.locator("#status")).to_have_text("Failed")
    expect(page.locator("#traceback")).to_contain_text('raise RuntimeError("the bank said no")')
    expect(log.locator(".tail")).to_have_count(0)
    assert page.evaluate("getSelection().toString()") == "billed <b>3</b>"
    assert log.evaluate("log => log.scrollTop") == 40


def use_the_list_while_it_updates(page):
    for number in range(20):
        engine.define(f"report-{number:02}")
    follow(page.get_by_role("link", name="Jobs").first)
    page.keyboard.press("/")
    page.keyboard.type("REPORT")
    expect(page.locator("tbody tr")).to_have_count(20)
    expect(page).to_have_url(re.compile("q=REPORT"))
    expect(page.get_by_role("searchbox")).to_be_focused()

    for name in ("report-17", "report-19"):
        page.get_by_label(name).check()
    page.keyboard.press("Enter")  # In a checkbox, it must press no button.
    position = page.evaluate("scrollY")
    operations.pause("report-18", actor="someone else")
    expect(page.get_by_role("row", name="report-18")).to_contain_text("Paused")
    assert page.evaluate("scrollY") == position > 0
    engine.define("report-00a")
    expect(page.locator("tbody tr")).to_have_count(21)
    expect(page.get_by_label("report-19")).to_be_focused()
    expect(page.locator("#bulk")).to_contain_text("2 selected")
    expect(page.locator("#notices")).to_be_empty()

    page.locator("#bulk").get_by_role("button", name="Pause").click()
    expect(page.locator("#notices")).to_contain_text("Paused 2 jobs")
    expect(page.locator("#bulk")).to_be_hidden()
    assert sorted(job.name for job in Job.objects.filter(paused=True)) == ["report-17", "report-18", "report-19"]
    page.get_by_role("row", name="report-19").get_by_role("button", name="Run now").click()
    expect(page.get_by_role("row", name="report-19")).to_contain_text("Succeeded")
    assert len(engine.runs("report-19") + engine.runs("report-17")) == 1


def look_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    job = engine.job("billing").pk
    [run] = engine.runs("billing")
    for path in ("jobs/", f"jobs/{job}/", f"jobs/{job}/edit/", f"runs/{run.id}/", "runs/", "workers/", ""):
        page.goto(f"/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    expect(page.locator("#open-incidents")).to_contain_text("the bank said no")

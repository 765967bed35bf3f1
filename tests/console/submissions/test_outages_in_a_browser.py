"""Open pages while a real Redis and a real PostgreSQL stop and return."""

from contextlib import closing

import pytest
from django.db import connections
from playwright.sync_api import expect

from steadybeat.access import accounts
from steadybeat.access.roles import Role
from tests.support import databases, engine, servers
from tests.support.browser import PATIENCE_MS, browser_page, follow, log_in
from tests.support.cluster import Cluster
from tests.support.console import PASSWORD
from tests.support.own_servers import OwnPostgres, OwnRedis
from tests.support.up import wait_for_line


@pytest.fixture
def platform(db, tmp_path):
    with OwnPostgres() as postgres, OwnRedis() as redis, closing(Cluster(tmp_path, postgres.url)) as cluster:
        cluster.env |= {"STEADYBEAT_BROKER_URL": redis.url, "STEADYBEAT_ALERT_RECOVER_AFTER": "1s"}
        databases.migrate(postgres.url)
        port = servers.free_port()
        web = cluster.spawn("-m", "steadybeat", "web", f"--port={port}", "--workers=1", label="web")
        cluster.start(concurrency=1)
        wait_for_line(web, "The console is ready")
        yield f"http://127.0.0.1:{port}", postgres, redis
        connections.close_all()
        print(cluster.logs()[-20_000:])  # Shown if the test failed.


def test_pages_tell_of_outages_and_recover_without_a_reload(platform):
    url, postgres, redis = platform
    accounts.create_user("ann", PASSWORD, Role.ADMIN)
    with browser_page(url) as overview:
        overview.goto("/")
        log_in(overview, "ann", PASSWORD)
        editor = open_tab(overview, "/jobs/new/?executor=noop")
        editor.get_by_label("Name", exact=True).fill("report")
        editor.get_by_label("Schedule", exact=True).fill("manual")
        engine.define("other", "manual", "noop")
        lose_the_database(overview, editor, postgres)
        lose_the_broker(overview, editor, redis)


def open_tab(page, path):
    with page.expect_popup() as opened:
        page.evaluate("path => { open(path) }", path)
    # Until this very page has loaded: its controls show before its scripts have run.
    opened.value.wait_for_url(lambda url: url.endswith(path))
    opened.value.set_default_timeout(PATIENCE_MS)
    return opened.value


def lose_the_database(overview, editor, postgres):
    jobs = open_tab(overview, "/jobs/")
    expect(jobs.get_by_role("button", name="Pause")).to_be_visible()
    expect(overview.get_by_text("All clear")).to_be_visible()
    connections.close_all()
    postgres.stop()
    expect(overview.locator("#offline")).to_contain_text("The database does not answer")
    expect(overview.locator("#offline")).to_contain_text("this page is out of date")
    expect(overview.get_by_text("All clear")).to_be_hidden()
    editor.get_by_role("button", name="Create job").click()
    jobs.get_by_role("button", name="Pause").click()
    for page in editor, jobs:
        expect(page.locator("#notices")).to_contain_text("That was not done: the database did not answer")
    late = open_tab(overview, "/workers/")
    expect(late.get_by_role("heading", level=1)).to_have_text("The database does not answer")

    postgres.start()
    expect(late.get_by_role("heading", level=1)).to_have_text("Workers")
    for page in overview, editor, jobs:
        expect(page.locator("#offline")).to_be_hidden()
    expect(overview.get_by_text("All clear")).to_be_visible()
    assert not engine.job("other").paused
    follow(editor.get_by_role("button", name="Create job"))
    expect(editor.locator(".notice")).to_have_text(["Saved “report”."])
    late.close()
    jobs.close()


def lose_the_broker(overview, job_page, redis):
    redis.kill()
    for page in overview, job_page:
        expect(page.locator("#outages")).to_contain_text("The broker is unreachable")
    expect(overview.get_by_text("All clear")).to_be_hidden()
    follow(job_page.get_by_role("button", name="Run now"))
    expect(job_page.locator("#status")).to_have_text("Queued")

    redis.start()
    expect(job_page.locator("#status")).to_have_text("Succeeded")
    expect(overview.get_by_text("All clear")).to_be_visible()

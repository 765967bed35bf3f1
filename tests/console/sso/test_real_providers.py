"""A browser, the console and Flower, and two providers by other authors. `make test-sso` runs these."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from django.contrib.sessions.models import Session
from django.utils import timezone
from playwright.sync_api import expect

from steadybeat.access import accounts
from steadybeat.access.roles import Role
from steadybeat.ledger.models import Job
from tests.support import identity_provider, servers
from tests.support.browser import PATIENCE_MS, browser_page, follow
from tests.support.cluster import ROOT
from tests.support.console import PASSWORD
from tests.support.up import start_up, wait_for_line
from tests.support.waiting import wait_for

MOCK = ROOT / ".tools/oidc-mock/bin/oidc-provider-mock"
NODE_TOOLS = ROOT / ".tools/oidc-provider"


@pytest.fixture
def ports():
    return {name: servers.free_port() for name in ("provider", "console", "flower")}


@pytest.fixture
def issuer(ports):
    """On another site than the console, as in production, so that the cookies' SameSite rules apply."""
    return f"http://localhost:{ports['provider']}"


@pytest.fixture
def console(cluster, ports, issuer):
    url = f"http://127.0.0.1:{ports['console']}/ops"
    cluster.env |= identity_provider.options_for(issuer, url)
    cluster.env["STEADYBEAT_FLOWER_URL"] = f"http://127.0.0.1:{ports['flower']}"
    return url


def serve(cluster, ports, *names):
    commands = {"console": ["web", "--workers=2"], "flower": ["flower"]}
    for process in [cluster.spawn("-m", "steadybeat", *commands[name], f"--port={ports[name]}") for name in names]:
        wait_for_line(process, "is ready")


@contextmanager
def browser(console):
    """A page that can have further tabs beside it."""
    with browser_page(console) as first:
        context = first.context.browser.new_context()
        # The providers' pages ask for fonts and styles from elsewhere.
        context.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"), lambda route: route.abort())
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


def end_sessions():
    assert Session.objects.update(expire_date=timezone.now())


def expect_console(page, url, name="sso:ann"):
    expect(page.locator(".who")).to_contain_text(name)
    assert page.url == url


@pytest.fixture
def start_provider(ports):
    with ExitStack() as cleanup:

        def start(*command):
            process = cleanup.enter_context(subprocess.Popen(command))
            cleanup.callback(process.kill)
            wait_for(lambda: process.poll() is not None or servers.is_listening(ports["provider"]))

        yield start


def test_oidc_provider_mock(cluster, ports, issuer, console, start_provider):
    if not MOCK.exists():
        servers.missing("oidc-provider-mock, which `make test-sso` installs")

    def log_in(tab):
        tab.get_by_placeholder("sub").fill("1")
        follow(tab.get_by_role("button", name="Authorize"))

    def set_groups(*groups):
        requests.put(f"{issuer}/users/1", json={"preferred_username": "ann", "groups": groups}).raise_for_status()

    accounts.create_user("bob", PASSWORD, Role.VIEWER)
    serve(cluster, ports, "console", "flower")
    flower = f"{cluster.env['STEADYBEAT_FLOWER_URL']}/tasks"
    with browser(console) as page:
        page.goto(f"{console}/runs/")
        follow(page.get_by_role("link", name="Log in with single sign-on"))
        expect(page.get_by_role("alert")).to_contain_text("The identity provider is not available")

        start_provider(MOCK, f"--port={ports['provider']}", "--require-nonce=true")
        set_groups("platform")
        other = page.context.new_page()
        other.goto(flower)
        for tab in (page, other):
            follow(tab.get_by_role("link", name="Log in with single sign-on"))
        for tab in (page, other):
            log_in(tab)
        expect_console(page, f"{console}/runs/")
        expect(other).to_have_title(re.compile("Flower"))
        assert other.url == flower
        other.close()

        set_groups("alumni")
        end_sessions()
        log_in(page)  # The page's own update has led there.
        expect(page.get_by_role("alert")).to_contain_text("none of your groups has a role")

        page.goto(flower)
        page.get_by_label("Name").fill("bob")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_url(flower)


@pytest.fixture
def node_provider(cluster, issuer, console, start_provider):
    if not (shutil.which("node") and (NODE_TOOLS / "node_modules").exists()):
        servers.missing("node and oidc-provider, which `make test-sso` installs")
    (cluster.folder / "node_modules").symlink_to(NODE_TOOLS / "node_modules")
    script = shutil.copy(Path(__file__).with_name("oidc_provider.mjs"), cluster.folder)
    client = {
        "client_id": identity_provider.CLIENT_ID,
        "client_secret": identity_provider.CLIENT_SECRET,
        "redirect_uris": [f"{console}/login/sso/callback/"],
    }
    start_provider("node", script, issuer, json.dumps(client))


def test_node_oidc_provider_without_passwords(cluster, ports, console, node_provider):
    cluster.env |= {"STEADYBEAT_SSO_SCOPES": "profile groups", "STEADYBEAT_PASSWORD_LOGIN": "false"}
    serve(cluster, ports, "console", "flower")
    flower = f"{cluster.env['STEADYBEAT_FLOWER_URL']}/tasks"
    accounts.create_user("bob", PASSWORD, Role.ADMIN)
    assert requests.get(flower, auth=("bob", PASSWORD)).status_code == 401
    with browser(console) as page:
        page.goto(f"{console}/jobs/?q=job")
        expect(page.get_by_label("Password")).to_have_count(0)
        follow(page.get_by_role("link", name="Log in with single sign-on"))
        page.locator("[name=login]").fill("ann")
        page.locator("[name=password]").fill("any")
        follow(page.get_by_role("button", name="Sign-in"))
        follow(page.get_by_role("button", name="Continue"))
        expect_console(page, f"{console}/jobs/?q=job")

        # The provider still knows the browser, so the page comes back without a click.
        with page.expect_response(lambda response: "/callback/" in response.url):
            end_sessions()
        page.wait_for_url(f"{console}/jobs/?q=job")
        expect_console(page, f"{console}/jobs/?q=job")

        page.goto("about:blank")
        end_sessions()
        page.goto(flower, wait_until="commit")
        page.wait_for_url(flower)
        expect(page).to_have_title(re.compile("Flower"))

        # What is typed into a form outlasts the session.
        page.goto(f"{console}/jobs/new/?executor=noop")
        end_sessions()
        with page.expect_response(lambda response: response.status == 401):
            page.locator("[name=name]").fill("typed-late")
        page.locator("[name=schedule]").fill("@daily")
        page.get_by_role("button", name="Create").click()
        expect(page.locator("#notices")).to_contain_text("That was not done")
        with page.expect_popup() as opened:
            page.get_by_role("link", name="Log in in a new tab").click()
        expect_console(other := opened.value, f"{console}/")
        follow(page.get_by_role("button", name="Create"))
        expect(page.get_by_role("heading", level=1)).to_contain_text("typed-late")
        assert Job.objects.filter(name="typed-late").exists()

        page.locator(".account summary").click()
        follow(page.get_by_role("button", name="Log out"))
        for tab in (page, other):
            expect(tab.get_by_role("link", name="Log in with single sign-on")).to_be_visible()
        assert not Session.objects.exists()


def test_up_creates_no_first_admin_when_passwords_are_off(cluster, console):
    wait_for_line(start_up(cluster, env={"STEADYBEAT_PASSWORD_LOGIN": "false"}), "The console is ready")
    assert not accounts.users().exists()

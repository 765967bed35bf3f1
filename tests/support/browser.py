"""Headless Chromium, driven by Playwright."""

import shutil
import threading
from contextlib import contextmanager

import pytest
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.db import connections
from playwright.sync_api import expect, sync_playwright

from tests.support import servers

PATIENCE_MS = 60_000
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def browser_page(base_url, **options):
    """A page that accepts confirmations. An error in a script, or a breach of the page's policy, fails the test."""
    executable = shutil.which("chromium") or servers.missing("chromium on PATH")
    faults = []
    connection = connections["default"]
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Playwright keeps an event loop running in this thread, which Django takes for async code.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        # Async code has connections of its own, and that of an earlier test may lead to another database.
        connections["default"] = connection
        browser = playwright.chromium.launch(executable_path=executable, args=_QUIET)
        page = browser.new_page(base_url=base_url, reduced_motion="reduce", **options)
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
        browser.close()
    assert not faults


@contextmanager
def served_in_process():
    """The address of the console, on a thread of this process."""
    with ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as server:
        server.set_app(get_wsgi_application())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def follow(control):
    """Click, and wait for the next page's scripts. Its controls show before they work."""
    with control.page.expect_navigation():
        control.click()


def log_in(page, name, password):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_role("navigation", name="Main")).to_be_visible()

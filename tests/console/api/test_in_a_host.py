"""The API in a process of a host project with its own user model, and its reference page in a browser."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from playwright.sync_api import expect

from steadybeat.access import accounts, roles
from tests.support import engine
from tests.support.api import ROOT, Api, as_a_host
from tests.support.browser import browser_page, served_in_process
from tests.support.console import PASSWORD

HOST = {
    "__init__.py": """
        from celery import Celery

        app = Celery("shop")

        @app.task
        def bill(): ...
    """,
    "settings.py": """
        SECRET_KEY = "only for tests"
        USE_TZ = True
        ALLOWED_HOSTS = ["*"]
        INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "steadybeat", "shop"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db", "ATOMIC_REQUESTS": True}}
        AUTH_USER_MODEL = "shop.Member"
        ROOT_URLCONF = "tests.support.api"
    """,
    "models.py": """
        import uuid

        from django.contrib.auth.models import AbstractBaseUser, PermissionsMixin
        from django.db import models

        class Member(AbstractBaseUser, PermissionsMixin):
            USERNAME_FIELD = "email"
            id = models.UUIDField(primary_key=True, default=uuid.uuid4)
            email = models.EmailField(unique=True)
    """,
    "jobs.py": """
        from steadybeat import Executor

        class Restock(Executor):
            type = "restock"

            def do_execute(self, run): ...
    """,
    "__main__.py": """
        from concurrent.futures import ThreadPoolExecutor

        import django
        from django.core.management import call_command

        django.setup()
        from steadybeat.access import accounts, directory, roles
        from tests.support.api import Api

        call_command("makemigrations", "shop", verbosity=0)
        call_command("migrate", verbosity=0)
        accounts.create_user("ann@shop.test", "password", roles.Role.OPERATOR)
        print(*[f"{user.name} {user.roles.everywhere.word}" for user in directory.describe(directory.listed())])

        def create(executor, api=Api("admin")):
            return api.post("/jobs", {"name": executor, "executor": executor, "schedule": "manual"}, expect=201)

        print(*[job["executor"] for job in ThreadPoolExecutor(1).map(create, ["restock", "shop.bill"])])
    """,
}


def test_a_host_has_its_own_users_executors_and_tasks(tmp_path):
    (tmp_path / "shop").mkdir()
    for name, source in HOST.items():
        (tmp_path / "shop" / name).write_text(textwrap.dedent(source))
    variables = os.environ | {"DJANGO_SETTINGS_MODULE": "shop.settings", "PYTHONPATH": str(Path(__file__).parents[3])}
    host = subprocess.run([sys.executable, "-m", "shop"], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert host.stdout.splitlines() == ["ann@shop.test operator", "restock celery:shop.bill"], host.stderr


@pytest.fixture
def address(db):
    with as_a_host(), served_in_process() as address:
        yield address


def test_the_reference_page_works_with_a_session_and_loads_only_from_its_own_site(address):
    engine.define()
    cookies = Api(user=accounts.create_user("ann", PASSWORD, roles.Role.OPERATOR)).client.cookies
    requested = []
    errors = []
    with browser_page(address) as page:
        page.context.add_cookies(
            [{"name": name, "value": each.value, "url": address} for name, each in cookies.items()]
        )
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(f"{ROOT}/docs")
        page.get_by_text("Pause job").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_placeholder("name").fill("job")
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"paused": true')
    assert errors == [url for url in requested if not url.startswith((address, "data:"))] == []

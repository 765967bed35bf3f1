"""Calls the API in process, as a host project would mount it: under a prefix, without ninja among its apps."""

import json
from urllib.parse import quote

from django.conf import settings
from django.test import Client, override_settings
from django.urls import include, path

from steadybeat.access import tokens
from steadybeat.access.roles import Role

ROOT = "/ops/jobs/api/v1"
urlpatterns = [path("ops/jobs/", include("steadybeat.console.urls"))]


def as_a_host():
    return override_settings(
        SETTINGS_MODULE=settings.SETTINGS_MODULE,
        ROOT_URLCONF=__name__,
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["*"],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        AUTHENTICATION_BACKENDS=["django.contrib.auth.backends.ModelBackend"],
        AXES_ENABLED=False,
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.auth.middleware.LoginRequiredMiddleware",
        ],
    )


def job_path(name, action=""):
    return f"/jobs/{quote(name, safe='')}{action}"


class Api:
    def __init__(self, role=None, *, user=None):
        self.token = role and tokens.create(role, Role[role.upper()], actor="test")
        headers = {"Authorization": f"Bearer {self.token}"} if role else {}
        self.client = Client(enforce_csrf_checks=True, headers=headers)
        if user:
            self.client.force_login(user)

    def send(self, method, path, body=None, headers=None, **query):
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body)
        return self.client.generic(method, ROOT + path, data, "application/json", headers=headers, query_params=query)

    def call(self, method, path, body=None, *, expect=200, headers=None, **query):
        response = self.send(method, path, body, headers, **query)
        assert response.status_code == expect, response.content
        return response.json() if response.content else None

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)

    def everything(self, path, **query):
        """The items of all pages."""
        items, cursor = [], ""
        while cursor is not None:
            page = self.get(path, cursor=cursor, **query)
            items, cursor = items + page["items"], page["next_cursor"]
        return items

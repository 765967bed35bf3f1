"""Logging in, on its own and inside a host project, and the options that secure it."""

import stat

import pytest
from django.http import HttpResponse
from django.test import override_settings
from django.urls import include, path

from steadybeat.config import ConfigError, web
from tests.support import engine
from tests.support.console import PASSWORD, Page, account, client_for, quick_hashing

urlpatterns = [
    path("ops/jobs/", include("steadybeat.console.urls")),
    path("sign-in/", lambda request: HttpResponse(), name="sign-in"),
]


@pytest.fixture
def ann(db):
    with quick_hashing():
        yield account("ann", "operator")


@pytest.fixture
def bare_host(ann):
    with override_settings(
        ROOT_URLCONF=__name__,
        MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
        AUTHENTICATION_BACKENDS=["django.contrib.auth.backends.ModelBackend"],
        CSRF_FAILURE_VIEW="django.views.csrf.csrf_failure",
        AXES_ENABLED=False,
        USE_THOUSAND_SEPARATOR=True,
        STATIC_URL="https://files.example.test/",
    ):
        yield


def attempt(name="ann", password="wrong", through="", **data):
    form = {"username": name, "password": password, **data}
    return client_for().post("/login/", form, headers={"X-Forwarded-For": through})


def test_login_leads_back_but_never_to_another_site(ann):
    assert "name or the password is wrong" in Page(attempt(), 400).text
    assert attempt(password=PASSWORD, next="/jobs/?q=a")["Location"] == "/jobs/?q=a"
    for elsewhere in ("https://example.test/", "//example.test/", "/\\example.test", "/a\nb"):
        assert attempt(password=PASSWORD, next=elsewhere)["Location"] == "/"


def test_throttling_locks_out_one_name_from_one_client(ann, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_CONSOLE_URL", "https://jobs.example.test")
    account("bob", "viewer")
    # The client may put what it likes before the address that the proxy adds.
    statuses = [attempt(through=f"192.0.2.{number}, 198.51.100.1").status_code for number in range(5)]
    assert statuses == [400, 400, 400, 400, 429]
    assert "Try again in 15 minutes" in Page(attempt("ann", PASSWORD, "198.51.100.1"), 429).text
    assert attempt("ann", PASSWORD, "198.51.100.2").status_code == 302
    assert attempt("bob", PASSWORD, "198.51.100.1").status_code == 302


def test_forwarded_address_counts_for_nothing_without_a_proxy(ann):
    assert [attempt(through=f"192.0.2.{number}").status_code for number in range(5)][-1] == 429


def test_changing_the_password_ends_the_other_sessions(ann):
    here = client_for(user=ann)
    there = client_for(user=ann)
    change = {"old_password": PASSWORD, "new_password1": "short", "new_password2": "short"}
    assert "too short" in Page(here.post("/password/", change), 400).text
    here.post("/password/", change | dict.fromkeys(("new_password1", "new_password2"), "another long one"))
    assert (here.get("/").status_code, there.get("/").status_code) == (200, 302)
    here.post("/logout/")
    assert here.get("/").status_code == 302


def test_unknown_host_gets_advice_and_the_probes(db):
    client = client_for()
    pod = {"Host": "10.1.2.3:8000"}
    assert "STEADYBEAT_ALLOWED_HOSTS" in Page(client.get("/login/", headers=pod), 400).text
    assert [client.get(probe, headers=pod).status_code for probe in ("/healthz", "/readyz")] == [200, 200]
    assert client.get("/metrics", headers=pod | {"Authorization": "Bearer unknown"}).status_code == 401


def test_host_needs_nothing_but_sessions(bare_host):
    job = engine.define(schedule="@daily")
    client = client_for(enforce_csrf_checks=True)
    login = Page(client.get(f"/ops/jobs/jobs/{job.pk}/", follow=True))
    response = client.post("/ops/jobs/login/", login.form | {"username": "ann", "password": PASSWORD}, follow=True)
    assert "script-src 'self' files.example.test;" in response["Content-Security-Policy"]
    assert client.post("/ops/jobs/jobs/act/", {"pause": job.pk}).status_code == 403
    page = Page(client.post("/ops/jobs/jobs/act/", Page(response).form | {"pause": job.pk}, follow=True))
    assert "Paused “job”" in page.text
    assert "Change password" not in page.text
    assert b"htmx" in client.get("/ops/jobs/htmx.js").content


@pytest.mark.parametrize("login_url", ["sign-in", "/sign-in/"])
def test_hosts_own_login_is_the_only_way_in(bare_host, login_url):
    client = client_for()
    with override_settings(LOGIN_URL=login_url):
        assert client.get("/ops/jobs/runs/")["Location"] == "/sign-in/?next=/ops/jobs/runs/"
        client.post("/ops/jobs/login/", {"username": "ann", "password": PASSWORD})
        assert client.get("/ops/jobs/").status_code == 302


def test_secret_key_is_random_lasting_and_private(tmp_path, monkeypatch):
    def key_in(home):
        monkeypatch.setenv("STEADYBEAT_HOME", str(tmp_path / home))
        return web.secret_key.__wrapped__()

    assert key_in("a") == key_in("a") != key_in("b")
    assert [stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "a").iterdir()] == [0o600]
    monkeypatch.setenv("STEADYBEAT_SECRET_KEY", "change-me")
    with pytest.raises(ConfigError, match="too short"):
        key_in("a")

"""The options of single sign-on, and real processes that have them."""

import re
import sys

import pytest
import requests
from django.conf import settings

from steadybeat.access import tokens
from steadybeat.access.roles import Role
from steadybeat.access.sso import setup
from steadybeat.cli.checks import sign_on
from steadybeat.config import ConfigError, mode, sso
from tests.support import engine, identity_provider, servers
from tests.support.commands import steadybeat
from tests.support.console import PASSWORD, account, client_for
from tests.support.up import wait_for_line


@pytest.fixture
def configured(monkeypatch):
    for name, value in identity_provider.options_for("https://login.example.test").items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        ("SSO_ISSUER", "", "also needs STEADYBEAT_SSO_ISSUER"),
        ("SSO_CLIENT_SECRET", "", "also needs STEADYBEAT_SSO_CLIENT_SECRET"),
        ("CONSOLE_URL", "", "also needs STEADYBEAT_CONSOLE_URL"),
        ("CONSOLE_URL", "http://jobs.example.test", "CONSOLE_URL must be https"),
        ("SSO_ISSUER", "http://login.example.test", "http is only for localhost"),
        ("SSO_ISSUER", "http://127.0.0.1.example.test", "http is only for localhost"),
        ("SSO_ISSUER", "http://example.test\\@localhost", "must be like"),
        ("SSO_ISSUER", "https://example.test/.well-known/openid-configuration", "must be like"),
        ("SSO_ISSUER", "login.example.test", "must be like"),
        ("SSO_SESSION_MINUTES", "0", "at least 1"),
        ("SSO_SESSION_MINUTES", "1e9", "at most 1440"),
        ("PASSWORD_LOGIN", "maybe", "use true or false"),
        ("SSO_GROUPS", "ops=admin", "is not JSON"),
        ("SSO_GROUPS", "{}", "at least one group"),
        ("SSO_GROUPS", '{"ops": {"role": "admin"}}', "a text or a list of texts"),
        ("SSO_GROUPS", '{"ops": "metrics"}', 'group "ops", entry "metrics": use viewer, operator, admin, ROLE:TEAM'),
        ("SSO_GROUPS", '{"ops": "admin:"}', 'entry "admin:": must have 1 to'),
        ("SSO_GROUPS", '{"ops": "group:"}', "a group's name must have"),
        ("SSO_GROUPS", '{"ops": "viewer", "ops": "admin"}', 'the group "ops" twice'),
    ],
)
def test_bad_option_is_named(configured, monkeypatch, option, value, error):
    setup.check()
    monkeypatch.setenv(f"STEADYBEAT_{option}", value)
    with pytest.raises(ConfigError, match=re.escape(error)):
        setup.check()


def test_missing_extra_is_named(configured, monkeypatch):
    monkeypatch.setitem(sys.modules, "authlib.integrations.requests_client", None)
    with pytest.raises(ConfigError, match=re.escape('pip install "steadybeat[sso]"')):
        setup.check()


def test_flower_needs_only_the_addresses(monkeypatch):
    monkeypatch.setenv("STEADYBEAT_SSO_ISSUER", "https://login.example.test")
    with pytest.raises(ConfigError, match="CONSOLE_URL must be https"):
        setup.check_for_flower()
    monkeypatch.setenv("STEADYBEAT_CONSOLE_URL", "https://jobs.example.test")
    setup.check_for_flower()


def test_passwords_cannot_be_off_without_single_sign_on(monkeypatch):
    monkeypatch.setenv("STEADYBEAT_PASSWORD_LOGIN", "false")
    with pytest.raises(ConfigError, match="nobody could log in"):
        setup.check()


def test_host_project_ignores_the_options_and_check_says_so(monkeypatch):
    monkeypatch.setattr(mode, "settings_module", lambda: "shop.settings")
    monkeypatch.setenv("STEADYBEAT_SSO_ISSUER", "nonsense")
    monkeypatch.setenv("STEADYBEAT_PASSWORD_LOGIN", "false")
    setup.check()
    assert (sso.is_enabled(), sso.allows_passwords()) == (False, True)
    [finding] = sign_on.findings()
    assert finding.text.endswith("these do nothing: STEADYBEAT_SSO_ISSUER, STEADYBEAT_PASSWORD_LOGIN")


def test_check_asks_the_provider_and_only_warns(provider, monkeypatch):
    assert "must allow the redirect URI http://localhost/login/sso/callback/" in steadybeat("check").output
    provider.keys = []
    monkeypatch.setenv("STEADYBEAT_FLOWER_URL", "http://flower.localhost")
    assert re.search("warning +sso .*has no keys\nwarning +sso .*does not reach Flower", steadybeat("check").output)


def test_check_warns_of_a_mapped_team_that_no_job_has(provider, monkeypatch):
    engine.define(team="support")
    monkeypatch.setenv("STEADYBEAT_SSO_GROUPS", '{"desk": ["viewer", "operator:suport"], "leads": "admin:support"}')
    assert re.findall("warning +teams +(.*)", steadybeat("check").output) == [
        'STEADYBEAT_SSO_GROUPS, group "desk": no job has the team "suport" yet; did you mean "support"?'
    ]


def test_beat_and_workers_need_neither_the_secret_nor_authlib(cluster):
    cluster.env |= identity_provider.options_for(f"http://127.0.0.1:{servers.free_port()}")
    cluster.env |= {"STEADYBEAT_SSO_CLIENT_SECRET": "", "STEADYBEAT_PASSWORD_LOGIN": "false"}
    (cluster.folder / "authlib.py").write_text("raise ImportError")
    for command, lack in [("web", "also needs STEADYBEAT_SSO_CLIENT_SECRET"), ("flower", "needs an extra")]:
        refused = cluster.command(command, "--port", servers.free_port(), check=False)
        assert refused.stderr.startswith(f"steadybeat: single sign-on {lack}")
    cluster.start(concurrency=1)


def test_web_without_passwords_behind_a_proxy_that_ends_tls_under_a_prefix(cluster, provider, caplog):
    caplog.set_level("INFO", "urllib3")  # This process is the browser, and would log its addresses.
    public, port = "https://jobs.example.test", servers.free_port()
    cluster.env |= identity_provider.options_for(provider.issuer, f"{public}/ops") | {"STEADYBEAT_LOG_LEVEL": "debug"}
    cluster.env |= {"STEADYBEAT_PASSWORD_LOGIN": "false", "STEADYBEAT_SECRET_KEY": str(settings.SECRET_KEY)}
    provider.answers["/.well-known/openid-configuration"] = 503, b""
    wait_for_line(cluster.spawn("-m", "steadybeat", "web", f"--port={port}", "--workers=2"), "The console is ready")

    def send(method, path, headers=(), **options):
        proxy = {"Host": "jobs.example.test", "X-Forwarded-Proto": "https", "Origin": public, **dict(headers)}
        url = f"http://127.0.0.1:{port}/ops{path}"
        return requests.request(method, url, headers=proxy, allow_redirects=False, **options)

    bearer = {"Authorization": f"Bearer {tokens.create('ci', Role.VIEWER, actor='test')}"}
    assert (send("GET", "/login/sso/").status_code, send("GET", "/api/v1/jobs", bearer).status_code) == (503, 200)
    provider.answers.clear()

    login = send("GET", "/login/")
    assert f'href="{public}/ops/login/sso/?next=%2Fops%2F"' in login.text
    assert 'type="password"' not in login.text
    by_password = {"steadybeat_session": client_for(user=account("bob", "admin")).session.session_key}
    assert send("GET", "/", cookies=by_password).status_code == 302
    csrf = login.cookies["steadybeat_csrf"]
    form = {"username": "bob", "password": PASSWORD, "csrfmiddlewaretoken": csrf}
    assert "Passwords are switched off" in send("POST", "/login/", data=form, cookies=login.cookies.get_dict()).text

    start = send("GET", "/login/sso/?next=/ops/runs/")
    assert "redirect_uri=https%3A%2F%2Fjobs.example.test%2Fops%2Flogin%2Fsso%2Fcallback%2F" in start.headers["Location"]
    assert [(cookie.path, cookie.secure) for cookie in start.cookies] == [("/ops/login/sso/", True)]
    answer = provider.authorize(start.headers["Location"])
    back = send("GET", "/login/sso/callback/", params=answer, cookies=start.cookies.get_dict())
    assert back.headers["Location"] == "/ops/runs/"
    assert all(cookie.secure for cookie in back.cookies)
    page = send("GET", "/runs/", cookies=back.cookies.get_dict())
    assert ("sso:ann" in page.text, "Change password" in page.text) == (True, False)
    assert "at your identity provider" in send("GET", "/password/", cookies=back.cookies.get_dict()).text
    assert not [secret for secret in provider.secrets if secret in cluster.logs()]

"""Parsing channels, keeping their URLs secret, and detecting failed sends. Every service here is a local server."""

import logging
import re
from importlib.metadata import version

import pytest
import requests
from django.core import checks
from django.test import override_settings
from packaging.version import Version

from steadybeat.alerts.delivery import channels, messages
from steadybeat.alerts.models import Alert
from steadybeat.config import ConfigError
from tests.support import servers
from tests.support.alerting import setting_options
from tests.support.cluster import ROOT
from tests.support.receivers import HttpReceiver, SmtpReceiver

options = pytest.fixture(setting_options)

SECRET = "PlantedSecret0123456789"
DOCUMENTED_URLS = sorted(set(re.findall(r"(?<=[`=])\w+://[^`\s\"]+", (ROOT / "docs/how-to/alerts.md").read_text())))
DOCUMENTED_URLS.remove("https://jobs.example.com")  # That is the console's URL.


@pytest.fixture
def hook():
    with HttpReceiver() as receiver:
        yield receiver


@pytest.fixture
def channel_at(options, monkeypatch):
    """The channel of a hosted service, whose requests all go to the same path on a local port instead."""
    request = requests.Session.request

    def build(channel_url, port):
        def local(session, method, url, **arguments):
            return request(session, method, f"http://127.0.0.1:{port}/{url.split('/', 3)[3]}", **arguments)

        monkeypatch.setattr(requests.Session, "request", local)
        options(ALERT_URLS=channel_url)
        return channels.configured()[0]

    return build


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ("json://localhost/a,json://localhost/b", ["json", "json-2"]),
        (
            "ops=json://localhost/a,\n mailto://localhost?from=a@example.com&to=b@example.com,c@example.com,",
            ["ops", "mailto"],
        ),
        (["ops=json://localhost/a", "json://localhost/b"], ["ops", "json"]),
        ({"ops": ["json://localhost/a", "json://localhost/b"], "dev": "json://localhost/c"}, ["ops", "ops-2", "dev"]),
    ],
)
def test_channels_are_read_from_text_lists_and_mappings(value, names):
    with override_settings(STEADYBEAT_ALERT_URLS=value):
        assert [channel.name for channel in channels.configured()] == names


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (SECRET, "entry 2: not a URL"),
        (f"slak://{SECRET}", 'no service slak://; did you mean "slack"?'),
        (f"https://localhost/{SECRET}", "for a plain webhook use json://"),
        (f"ops=feishu://{SECRET}!", 'entry 2 ("ops"): not a usable feishu:// URL'),
        (f"mailto://me:{SECRET}@localhost?from=a@example.com&to=nobody", "not a usable mailto:// URL"),
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(options, caplog, url, expected):
    caplog.set_level(logging.DEBUG)
    options(ALERT_URLS=f"json://localhost/a {url}")
    with pytest.raises(ConfigError) as refusal:
        channels.configured()
    assert expected in str(refusal.value)
    assert SECRET.lower() not in f"{refusal.value}{caplog.text}".lower()
    assert [error.id for error in checks.run_checks(tags=["steadybeat"])] == ["steadybeat.E100"]


@pytest.mark.parametrize("url", ["pagerduty://{0}@{0}", "lark://{0}", "json://me:{0}@localhost/{0}?token={0}"])
def test_no_secret_reaches_the_log_or_the_error(channel_at, hook, caplog, url):
    if url.startswith("lark"):
        pytest.importorskip("apprise.plugins.lark", reason="Apprise has Lark from 1.9.4")
    caplog.set_level(1)
    caplog.set_level(1, "apprise")
    caplog.set_level(1, "urllib3")
    hook.status = 500
    hook.answer = SECRET.encode()
    for port in (hook.port, servers.free_port()):
        channel = channel_at(url.format(SECRET), port)
        error = channel.send(channels.TEST_MESSAGE).result()
        assert error
        assert SECRET.lower() not in f"{error}{channel}{caplog.text}".lower()
    assert len(hook.refused) == 1


@pytest.mark.parametrize("scheme", ["dingtalk", "wecombot"])
def test_an_error_code_inside_http_200_is_a_failure(channel_at, hook, monkeypatch, scheme):
    channel = channel_at(f"{scheme}://{SECRET}", hook.port)
    monkeypatch.setattr("apprise.NotifyBase.throttle", lambda *_, **__: None)
    hook.answer = b'{"errcode": 310000, "errmsg": "keywords not in content"}'
    assert "310000, keywords not in content" in channel.send(channels.TEST_MESSAGE).result()
    hook.answer = b'{"errcode": 0, "errmsg": "ok"}'
    assert channel.send(channels.TEST_MESSAGE).result() == ""


@pytest.mark.parametrize("url", ["slack://T1/B1/token", "feishu://token", "discord://1234567890/token"])
def test_an_error_mentions_nobody(channel_at, hook, url):
    mentions = ["<!channel>", "<@U123>", '<at user_id="all">', "<users/all>", "@everyone", "@here"]
    summary = " ".join([*mentions, "!channel>", "x@U123>", "me@example.com"])
    alert = Alert(job_id=1, subject="<!here> job", rule="failed", summary=summary)
    channel_at(url, hook.port).send(messages.compose([alert])).result()
    sent = str(hook.payloads[0])
    assert "example" in sent
    assert not [mention for mention in [*mentions, "<!here>"] if mention in sent]
    assert "me@example.com" in messages.compose([alert]).body


@pytest.mark.parametrize("url", DOCUMENTED_URLS)
def test_every_documented_url_is_accepted_and_delivers(channel_at, hook, url):
    is_teams = "powerplatform" in url
    if is_teams and Version(version("apprise")) < Version("1.9.5"):
        with pytest.raises(ConfigError, match="Apprise does not know this address"):
            channel_at(url, hook.port)
        return
    channel = channel_at(url, hook.port)
    if url.startswith("mailto"):
        return  # It does not go through `requests`, and so cannot be redirected to the local server.
    hook.answer = b"ok" if url.startswith("slack") else b"{}"
    assert channel.send(channels.TEST_MESSAGE).result() == ""
    if is_teams:
        path, _, query = hook.requests[0].path.partition("?")
        assert f".com{path}?" in url
        assert {"api-version=1", "sig=SIGNATURE"} <= set(query.split("&"))


def test_an_errors_markup_is_text_in_a_mail(options):
    with SmtpReceiver() as mail:
        options(ALERT_URLS=f"{mail.url}&format=html")
        assert channels.configured()[0].send(messages.Message("title", "<b>one</b>\ntwo")).result() == ""
    html = mail.mails[0].get_body(["html"]).get_content()
    assert "&lt;b&gt;one&lt;/b&gt;<br" in html

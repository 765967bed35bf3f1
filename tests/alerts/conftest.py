import pytest

from tests.support.alerting import setting_options
from tests.support.receivers import HttpReceiver

options = pytest.fixture(setting_options)


@pytest.fixture
def hook(options):
    with HttpReceiver() as receiver:
        options(ALERT_URLS=receiver.url)
        yield receiver


@pytest.fixture
def pager(hook, options, monkeypatch):
    from apprise.plugins import pagerduty

    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://127.0.0.1:{hook.port}/")
    monkeypatch.setattr(pagerduty.NotifyPagerDuty, "request_rate_per_sec", 0)
    options(ALERT_URLS="pagerduty://routing-key@api-key")
    return lambda: [(payload["event_action"], payload["dedup_key"]) for payload in hook.payloads]

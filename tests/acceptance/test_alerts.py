"""Alerts from real beats and workers to real HTTP and SMTP servers."""

import pytest

from tests.support import engine
from tests.support.receivers import HttpReceiver
from tests.support.waiting import wait_for


@pytest.mark.stacks("redis")
def test_first(cluster):
    with HttpReceiver() as hook:
        cluster.env["STEADYBEAT_ALERT_URLS"] = hook.url
        engine.define("bad", "delay 0.1s", "probe", settings={"fail": True})
        cluster.start()
        wait_for(lambda: len(hook.titles) == 2)
        print(hook.payloads)
        assert hook.titles == ["[failed] bad", "[failing] bad"]
